"""The whole stage: hear, match, align, and judge each word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from components.features.front_end import FrontEnd
from components.language.lexicon import Lexicon
from runner.pipeline.cutting import hearing, trust
from runner.pipeline.cutting.matches import MAX_SECONDS, Match, Matches, find_matches
from runner.pipeline.cutting.scripts import Script, features_of_pieces
from runner.pipeline.cutting.timing import ForcingTask, Timing, force, refine
from runner.pipeline.features import compute_features
from runner.pipeline.network_tasks import AlignmentModel, choose_device
from runner.pipeline.workspace import Workspace
from runner.sections import WorkerSettings
from storage.annotations.timed_text import Passage, Phone, Word
from storage.corpus.corpus import Corpus
from storage.corpus.lists.writing import Trusted
from storage.corpus.utterance import Utterance
from storage.text.typed_words import TypedWord

_MAX_ALIGNED_SECONDS = 3 * MAX_SECONDS  # a longer match had no two agreeing words to be cut between
_MIN_ALIGNED_SECONDS = 0.1
_MIN_AGREEING_SHARE = 0.3  # of a match's words, like the next
_MIN_TRUSTED_SHARE = 0.5


class Aligned(NamedTuple):
    match: Match
    passage: Passage  # with a word for each of the match's
    doubts: np.ndarray  # the log-odds that each is wrong
    is_checked: np.ndarray  # whether each has a pronunciation


class Cut(NamedTuple):
    """What became of a script."""

    script: Script
    aligned: list[Aligned]
    unmatched: list[Match]

    def kept(self) -> list[Trusted]:
        """Return the utterances that have only trusted words."""
        parts: list[Trusted] = []
        for match, passage, doubts, _ in self.aligned:
            parts += trust.parts_with(doubts <= 0, self.script, match, passage.words)
        return parts

    def trainable(self) -> list[Utterance]:
        """Return utterances that may have lone words in doubt, which are often just hard to recognise."""
        parts: list[Trusted] = []
        for match, passage, doubts, is_checked in self.aligned:
            parts += trust.parts_with(
                is_checked & ~trust.runs_in_doubt(doubts), self.script, match, passage.words
            )
        return [part.utterance for part in parts]

    @property
    def fault(self) -> str | None:
        """Why nothing was aligned."""
        if self.aligned:
            return None
        if not self.script.words:
            return "its text has no words"
        if self.unmatched and not any(match.heard for match in self.unmatched):
            return "it has no speech"
        if self.script.overlaps:
            return "two speakers talk at once in it"
        return "its text is not what is heard: it may be another recording's, or this may have no speech"


@dataclass(frozen=True, kw_only=True)
class Cutter:
    model: AlignmentModel
    front_end: FrontEnd
    lexicon: Lexicon
    phone_names: Mapping[int, str]  # of the base phones
    common_words: Mapping[str, float]
    machines: WorkerSettings
    name: str  # of the audio, for messages
    work: Workspace
    features_work: Workspace | None = None  # for the recordings' features, if several cutters share them

    def _find(self, scripts: Sequence[Script]) -> list[Matches]:
        """Recognise each script, and match it with its text."""
        audible = [script for script in scripts if script.has_sound and script.words]
        by_key = {}
        if audible and self.common_words:
            store = features_of_pieces(audible, self.name, self.front_end, self.features_work or self.work)
            device, runner = choose_device(self.model, store, self.machines, self.work)
            task = hearing.HearingTask(self.model, store, device, self.front_end.mel.options)
            heard = hearing.hear(audible, self.lexicon, self.common_words, task, runner, self.work)
            by_key = {script.source.key: find_matches(script, words) for script, words in heard}
        return [by_key.get(script.source.key) or find_matches(script, []) for script in scripts]

    def _base_phones(self) -> np.ndarray:
        positions = self.lexicon.positions
        return np.array([positions.base_phone(phone) for phone in range(len(positions.of_phone))])

    def _timings(self, matches: Sequence[Match]) -> dict[str, Timing]:
        if not matches:
            return {}
        work = replace(self.work, folder=self.work.folder / "matches")
        corpus = Corpus((match.utterance._replace(speaker=None) for match in matches), "what was found")
        store = compute_features(corpus, self.front_end, work)
        device, runner = choose_device(self.model, store, self.machines, work)
        task = ForcingTask(self.model, store, device, self.lexicon.optional_silence, self._base_phones())
        timings = force(matches, self.lexicon, task, runner, work)
        return refine(timings, store, self.front_end.mel.options.kind, work) if timings else {}

    def _seconds(self, frames: np.ndarray, utterance: Utterance) -> list[float]:
        """Turn boundaries between an utterance's frames into times in its recording."""
        times = utterance.start + frames * self.front_end.mel.options.frame_shift / 1000
        return times.round(2).clip(utterance.start, utterance.end).tolist()

    def _can_say(self, word: TypedWord) -> bool:
        return any(self.lexicon.say_in_a_row(reading.split()) for reading in word.readings)

    def _aligned(self, script: Script, match: Match, timing: Timing, usual_misfit: float) -> Aligned:
        utterance = match.utterance
        spans = timing.spans
        starts = self._seconds(spans.word_starts, utterance)
        ends = self._seconds(spans.word_ends, utterance)
        doubts = trust.doubts(match, timing, usual_misfit)
        is_checked = np.array(list(map(self._can_say, match.words)))
        doubts[~is_checked] = trust.UNCHECKED_DOUBT
        for place in range(len(doubts)):
            if script.is_overlapped(starts[place], ends[place]):
                doubts[place] = max(doubts[place], trust.OVERLAP_DOUBT)

        typed = (word.typed for word in match.words)
        words = list(map(Word, typed, starts, ends, trust.confidences(doubts)))
        names = (self.phone_names.get(phone, "sil") for phone in spans.phones.tolist())
        phones = map(
            Phone, names, self._seconds(spans.starts, utterance), self._seconds(spans.ends, utterance)
        )
        speaker = None if utterance.speaker == script.source.key else utterance.speaker  # Kaldi's unknown one
        if not speaker and utterance.channel is not None:
            speaker = f"ch{utterance.channel}"
        return Aligned(match, Passage(words, speaker, list(phones), utterance.channel), doubts, is_checked)

    def _align(self, scripts: Sequence[Script], all_matches: Sequence[Matches]) -> list[Cut]:
        """Time and judge the words of what was found. A match that is mostly wrong gets no times."""
        matches = [match for found, _ in all_matches for match in found if _is_worth_aligning(match)]
        timings = self._timings(matches)
        pairs = ((match, timings.get(match.utterance.key)) for match in matches)
        usual_misfit = trust.usual_misfit((match, timing) for match, timing in pairs if timing)
        cuts = []
        for script, (found, unmatched) in zip(scripts, all_matches, strict=True):
            cut = Cut(script, [], list(unmatched))
            for match in found:
                timing = timings.get(match.utterance.key)
                aligned = self._aligned(script, match, timing, usual_misfit) if timing else None
                if aligned and _is_mostly_right(aligned):
                    cut.aligned.append(aligned)
                else:
                    cut.unmatched.append(match)
            cuts.append(cut)
        return cuts

    def cut(self, scripts: Sequence[Script]) -> list[Cut]:
        return self._align(scripts, self._find(scripts))


def _is_worth_aligning(match: Match) -> bool:
    seconds = match.utterance.end - match.utterance.start
    return bool(match.words) and _MIN_ALIGNED_SECONDS <= seconds <= _MAX_ALIGNED_SECONDS


def _is_mostly_right(aligned: Aligned) -> bool:
    agreeing_share = float(np.mean(aligned.match.agrees))
    trusted_share = float(np.mean(aligned.doubts <= trust.UNCHECKED_DOUBT))
    return agreeing_share >= _MIN_AGREEING_SHARE and trusted_share >= _MIN_TRUSTED_SHARE
