"""The whole stage: hear, match, align, and judge each word."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from components.features.front_end import FrontEnd
from components.language.lexicon import Lexicon
from runner.pipeline.cutting import hearing, timing, trust
from runner.pipeline.cutting.matches import MAX_SECONDS, Match, Matches, find_matches
from runner.pipeline.cutting.scripts import Script, features_of_pieces
from runner.pipeline.cutting.timing import Timing
from runner.pipeline.features import compute_features
from runner.pipeline.network_tasks import AlignmentModel, choose_device
from runner.pipeline.workspace import Workspace
from runner.sections import WorkerSettings
from storage.annotations.timed_text import Passage, Phone, Word
from storage.corpus.corpus import Corpus

_MAX_ALIGNED_SECONDS = 3 * MAX_SECONDS  # a longer match had no two agreeing words to be cut between
_MIN_ALIGNED_SECONDS = 0.1
_MIN_AGREEING_SHARE = 0.3  # of a match's words, like the next
_MIN_TRUSTED_SHARE = 0.5


class Aligned(NamedTuple):
    match: Match
    passage: Passage  # with a word for each of the match's
    doubts: np.ndarray  # the log-odds that each is wrong


class Cut(NamedTuple):
    """What became of a script."""

    script: Script
    aligned: list[Aligned]
    unmatched: list[Match]

    def kept(self) -> list[trust.Kept]:
        parts = (trust.trusted_parts(self.script, own.match, own.passage.words) for own in self.aligned)
        return [part for own_parts in parts for part in own_parts]

    @property
    def fault(self) -> str | None:
        """Why nothing was aligned."""
        if self.aligned:
            return None
        if not self.script.words:
            return "its text has no words"
        if not any(match.heard for match in self.unmatched):
            return "it has no speech"
        return "its text is not what is heard: it is another recording's, or this has no speech"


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

    def find(self, scripts: Sequence[Script]) -> list[Matches]:
        """Recognise each script, and match it with its text."""
        audible = [script for script in scripts if script.has_sound and script.words]
        by_key = {}
        if audible and self.common_words:
            store = features_of_pieces(audible, self.name, self.front_end, self.work)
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
        task = timing.ForcingTask(self.model, store, device, self.lexicon.optional_silence, self._base_phones())
        timings = timing.force(matches, self.lexicon, task, runner, work)
        return timing.refine(timings, store, self.front_end.mel.options.kind, work) if timings else {}

    def _aligned(self, match: Match, own: Timing, usual_misfit: float) -> Aligned:
        doubts = trust.doubts(match, own, usual_misfit)
        for place, word in enumerate(match.words):
            if not any(timing.say_in_a_row(reading.split(), self.lexicon) for reading in word.readings):
                doubts[place] = 1.0  # it is not known to be right, nor to be wrong

        def seconds(frames: np.ndarray) -> list[float]:
            options = self.front_end.mel.options
            lead = (options.frame_length - options.frame_shift) / 2 if options.snip_edges else 0
            times = match.utterance.start + (frames * options.frame_shift + lead) / 1000
            return np.minimum(times, match.utterance.end).round(2).tolist()

        spans = own.spans
        typed = (word.typed for word in match.words)
        words = map(Word, typed, seconds(spans.word_starts), seconds(spans.word_ends), trust.confidences(doubts))
        names = (self.phone_names.get(phone, "sil") for phone in spans.phones.tolist())
        phones = map(Phone, names, seconds(spans.starts), seconds(spans.ends))
        return Aligned(match, Passage(list(words), match.utterance.speaker, list(phones)), doubts)

    def align(self, scripts: Sequence[Script], all_matches: Sequence[Matches]) -> Iterator[Cut]:
        """Time and judge the words of what `find` gave. A match that is mostly wrong gets no times."""
        matches = [match for own in all_matches for match in own.found if _is_worth_aligning(match)]
        timings = self._timings(matches)
        pairs = ((match, timings.get(match.utterance.key)) for match in matches)
        usual_misfit = trust.usual_misfit((match, own) for match, own in pairs if own)
        for script, (found, unmatched) in zip(scripts, all_matches, strict=True):
            cut = Cut(script, [], list(unmatched))
            for match in found:
                own = timings.get(match.utterance.key)
                aligned = self._aligned(match, own, usual_misfit) if own else None
                if aligned and _is_mostly_right(aligned):
                    cut.aligned.append(aligned)
                else:
                    cut.unmatched.append(match)
            yield cut


def _is_worth_aligning(match: Match) -> bool:
    seconds = match.utterance.end - match.utterance.start
    return bool(match.words) and _MIN_ALIGNED_SECONDS <= seconds <= _MAX_ALIGNED_SECONDS


def _is_mostly_right(aligned: Aligned) -> bool:
    return np.mean(aligned.match.agrees) >= _MIN_AGREEING_SHARE and np.mean(aligned.doubts <= 1) >= _MIN_TRUSTED_SHARE
