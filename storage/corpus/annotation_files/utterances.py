"""The utterances that annotation files give a folder's recordings."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator

from storage.corpus.annotation_files.ctm import read_ctm
from storage.corpus.annotation_files.elan import read_elan
from storage.corpus.annotation_files.finding import CTM_SUFFIX, TIER_SUFFIXES, AnnotationIndex, suffix_of
from storage.corpus.annotation_files.pauses import split_at_pauses
from storage.corpus.annotation_files.subtitles import read_subtitles
from storage.corpus.annotation_files.textgrid import read_textgrid
from storage.corpus.annotation_files.tier_choice import choose_tiers, is_called
from storage.corpus.annotation_files.tiers import Interval, Tier, TierKind
from storage.corpus.corpus_format import ReadOptions
from storage.corpus.file_names import stem_of
from storage.corpus.utterance import Utterance, as_key
from storage.errors import InputError, error_context, require
from storage.io.folder import Folder

_MAX_WARNINGS = 10
_MAX_TIERS_TO_LIST = 30
_MIN_SECONDS = 0.01  # of an utterance whose words have no length

log = logging.getLogger(__name__)


def _grouped(words: list[Interval]) -> Iterator[Interval]:
    for group in split_at_pauses(words):
        start = group[0].start
        end = max(word.end for word in group)
        text = " ".join(word.text for word in group)
        yield Interval(start, end if end > start else start + _MIN_SECONDS, text)


def _spoken_intervals(tier: Tier) -> Iterable[Interval]:
    has_words = tier.kind is TierKind.WORDS
    for start, end, text in tier.intervals:
        is_valid = 0 <= start <= end < math.inf and (has_words or start < end)
        require(
            is_valid, f"tier {tier.name!r}: {text[:40]!r} cannot start at {start:g} s and end at {end:g} s"
        )
    return _grouped(tier.intervals) if has_words else tier.intervals


def _part(whole: Utterance, interval: Interval) -> Utterance:
    key = f"{whole.key}-{interval.start:.10g}" if interval.start else whole.key  # as in a manifest
    return whole._replace(key=key, text=interval.text, start=interval.start, end=interval.end)


def _in_order(parts: list[Utterance]) -> list[Utterance]:
    """Sort a recording's utterances, and number the keys of those that start together."""
    counts: Counter[str] = Counter()
    ordered = []
    for part in sorted(parts, key=lambda part: part.start):
        counts[part.key] += 1
        key = f"{part.key}+{counts[part.key]}" if counts[part.key] > 1 else part.key
        ordered.append(part._replace(key=key))
    return ordered


class AnnotationFiles:
    """Reads the annotation files among a folder's `names`. Call `finish` after the last recording."""

    def __init__(self, folder: Folder, names: Iterable[str], options: ReadOptions) -> None:
        self._folder = folder
        self._index = AnnotationIndex(names)
        self._options = options
        self._warnings: list[str] = []
        self._empty_files: list[str] = []  # a message about each
        self._tiers_seen: dict[str, Tier] = {}  # without their intervals

    def has_chosen_tiers(self, name: str) -> bool:
        """Tell whether the user asked for tiers, and this recording has a file of them."""
        if not self._options.tiers:
            return False
        return any(suffix_of(file) in TIER_SUFFIXES for file in self._index.files_of(name))

    def _from_tiers(self, whole: Utterance) -> list[Utterance]:
        path = whole.origin
        tiers = read_elan(path, str(whole.audio)) if suffix_of(path) == ".eaf" else read_textgrid(path)
        self._tiers_seen |= {tier.name: tier._replace(intervals=[]) for tier in tiers}
        parts = []
        with error_context(path):
            chosen = choose_tiers(
                tiers, self._options.tiers, lambda warning: self._warnings.append(f"{path}: {warning}")
            )
            for tier in chosen:
                speaker = tier.speaker
                if not speaker and len(chosen) > 1 and not tier.aligner_voice:
                    speaker = tier.name.rpartition("@")[2]
                spoken = whole._replace(speaker=as_key(speaker) if speaker else None)
                parts += [_part(spoken, interval) for interval in _spoken_intervals(tier)]
        if empty_names := [repr(tier.name) for tier in chosen if not tier.intervals]:
            messages = self._warnings if parts else self._empty_files
            messages.append(f"{path}: there is no text in the tier {' or '.join(empty_names)}")
        return _in_order(parts)

    def _from_ctm(self, whole: Utterance) -> list[Utterance]:
        parts = []
        for channel, words in read_ctm(whole.origin, str(whole.audio)).items():
            side = (
                whole if channel is None else whole._replace(key=f"{whole.key}-ch{channel}", channel=channel)
            )
            parts += [_part(side, interval) for interval in _grouped(words)]
        if not parts:
            self._empty_files.append(f"{whole.origin} has no words")
        return _in_order(parts)

    def _from_subtitles(self, whole: Utterance) -> list[Utterance]:
        cues = tuple(read_subtitles(whole.origin))
        if not cues:
            self._empty_files.append(f"{whole.origin} has no speech in its cues")
            return []
        speakers = {cue.speaker for cue in cues}
        speaker = speakers.pop() if len(speakers) == 1 else None
        text = " ".join(cue.text for cue in cues)
        return [whole._replace(text=text, speaker=as_key(speaker) if speaker else None, cues=cues)]

    def _read(self, name: str, file: str) -> list[Utterance]:
        whole = Utterance(as_key(stem_of(name)), self._folder.url_of(name), origin=self._folder.url_of(file))
        if suffix_of(file) in TIER_SUFFIXES:
            return self._from_tiers(whole)
        return self._from_ctm(whole) if suffix_of(file) == CTM_SUFFIX else self._from_subtitles(whole)

    def utterances(self, name: str) -> list[Utterance] | None:
        """Return a recording's utterances, or None if it is to be taken as if it had no annotation file."""
        files = self._index.files_of(name)
        needs_transcripts = self._options.is_for_training
        if len(files) > 1 and needs_transcripts:
            raise InputError(
                f"{self._folder.url_of(name)} has subtitles in several languages: {', '.join(files)}."
                f" Copy the one that is spoken to {stem_of(name)}{suffix_of(files[0])}"
            )
        if len(files) != 1:
            return None
        try:
            utterances = self._read(name, files[0])
        except InputError as error:
            if needs_transcripts or self.has_chosen_tiers(name):
                raise
            self._warnings.append(f"{error}. The file is not used")
            return None
        return utterances if utterances or needs_transcripts else None

    def finish(self, has_utterances: bool) -> None:
        """Give the warnings, or the error if there is nothing to work on."""
        if self._empty_files and not has_utterances:
            raise InputError(self._empty_files[0])
        tiers = self._tiers_seen.values()
        for name in self._options.tiers:
            if tiers and not any(is_called(tier, name) for tier in tiers):
                names = ", ".join(map(repr, sorted(self._tiers_seen)[:_MAX_TIERS_TO_LIST]))
                raise InputError(f"{self._folder}: no file has the tier {name!r}. Their tiers are {names}")
        if self._options.tiers and not tiers:
            log.warning("%s: --tier is not used, since no TextGrid or ELAN file is read", self._folder)
        outcome = "Its recording is left out" if self._options.is_for_training else "The file is not used"
        messages = [f"{message}. {outcome}" for message in self._empty_files] + self._warnings
        for message in messages[:_MAX_WARNINGS]:
            log.warning("%s", message)
        if len(messages) > _MAX_WARNINGS:
            log.warning(
                "%s: %d more warnings about annotation files", self._folder, len(messages) - _MAX_WARNINGS
            )
