"""Cutting a recording where it follows its text, into stretches that are short enough to align."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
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


class _Span(NamedTuple):
    """Some written words and some heard ones, from `first` up to `stop`."""

    first: Pair
    stop: Pair
    pairs: Sequence[Pair] = ()  # of its words that agree


class _Matcher:
    """A typed word, such as 21, is one or more written words, such as twenty one. Those are matched."""

    def __init__(self, script: Script, heard: Sequence[HeardWord]) -> None:
        self._script = script
        self._heard = heard
        self._heard_words = [word.word for word in heard]
        self._written = [word for typed in script.words for word in typed.words]
        lengths = [len(typed.words) for typed in script.words]
        self._firsts = np.cumsum([0, *lengths]).tolist()  # of each typed word, among the written ones
        self._typed_places = np.repeat(np.arange(len(lengths) + 1), [*lengths, 1]).tolist()
        self._end = Pair(len(self._written), len(heard))

    def _starts_typed_word(self, written_place: int) -> bool:
        return self._firsts[self._typed_places[written_place]] == written_place

    def _times(self, span: _Span) -> tuple[float, float]:
        return self._heard[span.first.heard].cut_before, self._heard[span.stop.heard - 1].cut_after

    def _disagreements(self, bounded: Sequence[Pair]) -> dict[int, list[str]]:
        """Return what was heard for each typed word that does not agree. The outer pairs are only bounds."""
        heard_instead = defaultdict[int, list[str]](list)
        for before, after in pairwise(bounded):
            written_places = range(before.written + 1, after.written)
            heard = self._heard_words[before.heard + 1 : after.heard]
            for number, written_place in enumerate(written_places):
                low = number * len(heard) // len(written_places)
                high = (number + 1) * len(heard) // len(written_places)
                heard_instead[self._typed_places[written_place]] += heard[low:high]
            if heard and not written_places:  # the text lacks words, which may lie in either neighbour's time
                if before != bounded[0]:
                    with_word = self._heard_words[before.heard : after.heard]
                    heard_instead[self._typed_places[before.written]] += with_word
                if after != bounded[-1]:
                    heard_instead[self._typed_places[after.written]].append(self._heard_words[after.heard])
        return heard_instead

    def _other_reading(self, place: int, bounded: Sequence[Pair]) -> list[str] | None:
        """Return a less likely reading of a typed word, such as a year's, if just that was heard there."""
        before = bounded[bisect_left(bounded, (self._firsts[place],)) - 1]
        after = bounded[bisect_left(bounded, (self._firsts[place + 1],))]
        for reading in map(str.split, self._script.words[place].readings[1:]):
            is_as_long = len(reading) == after.heard - before.heard - 1
            if is_as_long and reading == self._heard_words[before.heard + 1 : after.heard]:
                return reading
        return None

    def _match(self, span: _Span, times: tuple[float, float]) -> Match:
        first, stop, pairs = span
        first_place = self._typed_places[first.written]
        words = self._script.words[first_place : self._typed_places[stop.written]]
        bounded = [Pair(first.written - 1, first.heard - 1), *pairs, stop]
        disagreements = self._disagreements(bounded)
        heard_instead = {}
        written = []
        for place, word in enumerate(words, first_place):
            other = self._other_reading(place, bounded) if place in disagreements else None
            if place in disagreements and not other:
                heard_instead[place - first_place] = disagreements[place]
            written += other or word.words
        speaker = self._script.speaker_of(first_place) if words else None
        utterance = self._script.part(*times, as_typed(words), speaker)
        return Match(utterance, words, written, self._heard_words[first.heard : stop.heard], heard_instead)

    def whole(self) -> Match:
        script = self._script
        span = _Span(Pair(0, 0), self._end, agreeing_words(self._written, self._heard_words))
        match = self._match(span, (script.source.start, script.end))
        return match._replace(utterance=script.source._replace(end=script.end, cues=()))

    def _pauses(self, pairs: Sequence[Pair]) -> dict[int, float]:
        """Return the pause between each two neighbours that agree, by the number of the second one's pair."""
        return {
            number: self._heard[after.heard].start - self._heard[before.heard].end
            for number, (before, after) in enumerate(pairwise(pairs), 1)
            if after == (before.written + 1, before.heard + 1) and self._starts_typed_word(after.written)
        }

    def _parts(self, span: _Span) -> Iterator[_Span]:
        """Cut a span at its long pauses, and then until the parts are short."""
        pairs = span.pairs
        pauses = self._pauses(pairs)
        long_pauses = [number for number, pause in pauses.items() if pause >= _LONG_PAUSE]
        pending = list(pairwise([0, *long_pauses, len(pairs)]))[::-1]
        while pending:
            low, high = pending.pop()
            first = pairs[low] if low else span.first
            stop = pairs[high] if high < len(pairs) else span.stop
            part = _Span(first, stop, pairs[low:high])
            start, end = self._times(part)
            scores = {}
            for number in filter(pauses.__contains__, range(low + 1, high)):
                word_before = self._script.words[self._typed_places[pairs[number].written] - 1]
                scores[number] = pause_score(pauses[number], word_before, (number - low) / (high - low))
            if scores and end - start > MAX_SECONDS:
                best = max(scores, key=scores.__getitem__)
                pending += [(best, high), (low, best)]
            else:
                yield part

    def _turns(self) -> Iterator[list[Pair]]:
        """Yield the matching stretches, cut wherever the speaker changes."""

        def speaker_at(pair: Pair) -> str | None:
            written_place = min(max(pair.written, 0), len(self._written) - 1)
            return self._script.speaker_of(self._typed_places[written_place])

        for stretch in matching_stretches(self._written, self._heard_words):
            yield from (list(turn) for _, turn in groupby(stretch, speaker_at))

    def _whole_words(self, stretch: list[Pair]) -> _Span | None:
        """Trim a stretch of `matching_stretches` to whole typed words."""
        end = self._end
        reaches_start = stretch[0].written < 0
        reaches_end = stretch[-1] == end
        pairs = [pair for pair in stretch if pair.written >= 0 and pair != end]
        while pairs and not (reaches_start or self._starts_typed_word(pairs[0].written)):
            del pairs[0]
        while pairs and not (reaches_end or self._starts_typed_word(pairs[-1].written + 1)):
            pairs.pop()
        if not pairs:
            return None
        # Words at an edge of the text may have been misheard. But where none was heard, they are not there.
        first = pairs[0]
        stop = Pair(pairs[-1].written + 1, pairs[-1].heard + 1)
        if reaches_start and first.written and first.heard:
            first = Pair(0, 0)
        if reaches_end and stop.written < end.written and stop.heard < end.heard:
            stop = end
        return _Span(first, stop, pairs)

    def _unmatched(self, span: _Span) -> Match:
        if span.first.heard < span.stop.heard:
            return self._match(span, self._times(span))
        moment = self._heard[span.first.heard - 1].end if span.first.heard else self._script.source.start
        match = self._match(span, (moment, moment))
        return match._replace(utterance=match.utterance._replace(key=f"{match.utterance.key}-unspoken"))

    def matches(self) -> Matches:
        spans = list(filter(None, map(self._whole_words, self._turns())))
        if sum(len(span.pairs) for span in spans) < _MIN_FOUND_SHARE * min(self._end):
            spans = []
        matches = Matches([], [])
        reached = Pair(0, 0)
        for span in spans:
            if span.first != reached:
                matches.unmatched.append(self._unmatched(_Span(reached, span.first)))
            for part in self._parts(span):
                match = self._match(part, self._times(part))
                is_found = match.words and match.utterance.end > match.utterance.start
                (matches.found if is_found else matches.unmatched).append(match)
            reached = span.stop
        if reached != self._end:
            matches.unmatched.append(self._unmatched(_Span(reached, self._end)))
        return matches


def find_matches(script: Script, heard: Sequence[HeardWord]) -> Matches:
    matcher = _Matcher(script, heard)
    if script.is_clip:
        return Matches([matcher.whole()], []) if heard else Matches([], [matcher.whole()])
    return matcher.matches()
