"""Cutting a recording where it follows its text, into stretches that are short enough to align."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from components.aligning.matching import Pair, agreeing_words, matching_stretches
from runner.pipeline.cutting.hearing import HeardWord
from runner.pipeline.cutting.scripts import Script
from storage.corpus.utterance import Utterance
from storage.text.typed_words import TypedWord, as_typed

MAX_SECONDS = 20.0

_LONG_PAUSE = 1.5  # seconds, at which a match always ends
_SENTENCE_END_SECONDS = 0.3  # that a full stop adds to its pause, in the choice of a cut
_OFF_CENTRE_SECONDS = 0.2  # that is taken from a pause at the very edge
_MIN_FOUND_SHARE = 0.2  # of what is heard or of what is written. Less agrees by chance


class Match(NamedTuple):
    """A stretch of a recording, and the text that belongs to it, right or wrong."""

    utterance: Utterance  # with its text as it was typed
    words: list[TypedWord]
    written: list[str]  # the normalised words, with the readings that were heard
    heard: list[str]
    heard_instead: dict[int, list[str]]  # by the place of each word that was not heard as it is written

    @property
    def agrees(self) -> list[bool]:
        return [place not in self.heard_instead for place in range(len(self.words))]


class Matches(NamedTuple):
    found: list[Match]
    unmatched: list[Match]  # speech that the text lacks, or text that is not spoken


def pause_score(pause: float, before: TypedWord, share_before: float) -> float:
    """Rate a place for a cut, which has so much of the stretch before it."""
    return (
        pause + _SENTENCE_END_SECONDS * before.ends_sentence - _OFF_CENTRE_SECONDS * abs(2 * share_before - 1)
    )


def _other_reading(word: TypedWord, heard: Sequence[str]) -> list[str] | None:
    """Return the words of a less likely reading, such as a year's, if those were heard."""
    found = (reading for reading in word.readings[1:] if f" {reading} " in f" {' '.join(heard)} ")
    return next(map(str.split, found), None)


class _Matcher:
    def __init__(self, script: Script, heard: Sequence[HeardWord]) -> None:
        self._script = script
        self._heard = heard
        self._heard_words = [word.word for word in heard]
        self._written = [word for typed in script.words for word in typed.words]
        lengths = [len(typed.words) for typed in script.words]
        self._firsts = np.cumsum([0, *lengths]).tolist()  # of each typed word, among the written ones
        self._typed_places = np.repeat(np.arange(len(lengths) + 1), [*lengths, 1]).tolist()

    def _starts_typed_word(self, written_place: int) -> bool:
        return self._firsts[self._typed_places[written_place]] == written_place

    def _times(self, first: Pair, stop: Pair) -> tuple[float, float]:
        return self._heard[first.heard].cut_before, self._heard[stop.heard - 1].cut_after

    def _disagreements(self, first: Pair, stop: Pair, pairs: Sequence[Pair]) -> dict[int, list[str]]:
        """Return what was heard in place of each typed word that does not agree, by its place in the text."""
        heard_instead = defaultdict[int, list[str]](list)
        for before, after in pairwise([Pair(first.written - 1, first.heard - 1), *pairs, stop]):
            written_places = range(before.written + 1, after.written)
            heard = self._heard_words[before.heard + 1 : after.heard]
            for number, written_place in enumerate(written_places):
                low = number * len(heard) // len(written_places)
                high = (number + 1) * len(heard) // len(written_places)
                heard_instead[self._typed_places[written_place]] += heard[low:high]
            if heard and not written_places:  # the text lacks words, which may lie in either neighbour's time
                if before.written >= first.written:
                    heard_instead[self._typed_places[before.written]] += [
                        self._written[before.written],
                        *heard,
                    ]
                if after.written < stop.written:
                    heard_instead[self._typed_places[after.written]] += [self._written[after.written]]
        return heard_instead

    def _match(self, first: Pair, stop: Pair, pairs: Sequence[Pair], times: tuple[float, float]) -> Match:
        first_place = self._typed_places[first.written]
        words = self._script.words[first_place : self._typed_places[stop.written]]
        heard = self._heard_words[first.heard : stop.heard]
        disagreements = self._disagreements(first, stop, pairs)
        heard_instead = {}
        written = []
        for place, word in enumerate(words):
            instead = disagreements.get(first_place + place)
            other = None if instead is None else _other_reading(word, heard)
            if instead is not None and not other:
                heard_instead[place] = instead
            written += other or word.words
        speaker = self._script.speaker_of(first_place) if words else None
        utterance = self._script.part(*times, as_typed(words), speaker)
        return Match(utterance, words, written, heard, heard_instead)

    def whole(self) -> Match:
        pairs = agreeing_words(self._written, self._heard_words)
        stop = Pair(len(self._written), len(self._heard))
        script = self._script
        match = self._match(Pair(0, 0), stop, pairs, (script.source.start, script.end))
        return match._replace(utterance=script.source._replace(end=script.end, cues=()))

    def _parts(
        self, first: Pair, stop: Pair, pairs: Sequence[Pair]
    ) -> Iterator[tuple[Pair, Pair, Sequence[Pair]]]:
        """Cut a stretch at its long pauses and its changes of speaker, and then until the parts are short."""
        cuts = []  # the number of the pair after each, its pause, and whether it must be made
        for number, (before, after) in enumerate(pairwise(pairs), 1):
            if after == (before.written + 1, before.heard + 1) and self._starts_typed_word(after.written):
                pause = self._heard[after.heard].start - self._heard[before.heard].end
                place = self._typed_places[after.written]
                has_new_speaker = self._script.speaker_of(place) != self._script.speaker_of(place - 1)
                cuts.append((number, pause, pause >= _LONG_PAUSE or has_new_speaker))
        numbers = [0, *(number for number, _, is_needed in cuts if is_needed), len(pairs)]
        pauses = {number: pause for number, pause, _ in cuts}
        pending = list(pairwise(numbers))[::-1]
        while pending:
            low, high = pending.pop()
            own_first = pairs[low] if low else first
            own_stop = pairs[high] if high < len(pairs) else stop
            start, end = self._times(own_first, own_stop)
            scores = {
                number: pause_score(
                    pauses[number],
                    self._script.words[self._typed_places[pairs[number].written] - 1],
                    (number - low) / (high - low),
                )
                for number in (range(low + 1, high) if end - start > MAX_SECONDS else ())
                if number in pauses
            }
            if scores:
                best = max(scores, key=scores.__getitem__)
                pending += [(best, high), (low, best)]
            else:
                yield own_first, own_stop, pairs[low:high]

    def _bounds(self, stretch: list[Pair]) -> tuple[Pair, Pair, list[Pair]] | None:
        """Return a stretch's first places, those after its last, and its pairs. It has whole typed words."""
        end = Pair(len(self._written), len(self._heard))
        pairs = [pair for pair in stretch if pair.written >= 0 and pair != end]
        reaches_start = stretch[0].written < 0
        while pairs and not (reaches_start or self._starts_typed_word(pairs[0].written)):
            del pairs[0]
        while pairs and not (stretch[-1] == end or self._starts_typed_word(pairs[-1].written + 1)):
            pairs.pop()
        if not pairs:
            return None
        # Words at an edge of the text may have been misheard. But where none was heard, they are not there.
        has_misheard_start = reaches_start and pairs[0].written and pairs[0].heard
        has_misheard_end = (
            stretch[-1] == end and pairs[-1].written < end.written - 1 and pairs[-1].heard < end.heard - 1
        )
        first = Pair(0, 0) if has_misheard_start else pairs[0]
        stop = end if has_misheard_end else Pair(pairs[-1].written + 1, pairs[-1].heard + 1)
        return first, stop, pairs

    def _unmatched(self, first: Pair, stop: Pair) -> Match:
        if first.heard < stop.heard:
            return self._match(first, stop, (), self._times(first, stop))
        moment = self._heard[first.heard - 1].end if first.heard else self._script.source.start
        return self._match(first, stop, (), (moment, moment))

    def matches(self) -> Matches:
        stretches = list(
            filter(None, map(self._bounds, matching_stretches(self._written, self._heard_words)))
        )
        agreeing_count = sum(len(pairs) for _, _, pairs in stretches)
        if agreeing_count < _MIN_FOUND_SHARE * min(len(self._written), len(self._heard)):
            stretches = []
        matches = Matches([], [])
        reached = Pair(0, 0)
        for first, stop, pairs in stretches:
            if first != reached:
                matches.unmatched.append(self._unmatched(reached, first))
            for own_first, own_stop, own_pairs in self._parts(first, stop, pairs):
                match = self._match(own_first, own_stop, own_pairs, self._times(own_first, own_stop))
                is_found = match.words and match.utterance.end > match.utterance.start
                (matches.found if is_found else matches.unmatched).append(match)
            reached = stop
        end = Pair(len(self._written), len(self._heard))
        if reached != end:
            matches.unmatched.append(self._unmatched(reached, end))
        return matches


def find_matches(script: Script, heard: Sequence[HeardWord]) -> Matches:
    matcher = _Matcher(script, heard)
    if script.is_clip:
        return Matches([matcher.whole()], []) if heard else Matches([], [matcher.whole()])
    return matcher.matches()
