"""Recognising the pieces of recordings, each with a language model that is biased to its own text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from threadpoolctl import threadpool_limits

from components.aligning.biased import BiasedRecogniser, Expected
from components.aligning.gaussians import cepstra
from components.features.mel_options import MelOptions
from components.language.lexicon import Lexicon
from components.language.ngram.text import Text
from runner.cluster.digests import digest_of
from runner.cluster.stage import Outputs, Stage, map_stages
from runner.cluster.tasks import TaskRunner
from runner.pipeline.cutting.scripts import PIECE_SECONDS, Piece, Script
from runner.pipeline.network_tasks import NetworkTask
from runner.pipeline.workspace import Workspace

COMMON_WORDS = 2000

_PIECES_PER_JOB = 5
_MAX_QUIET_SECONDS = 0.5  # that a cut leaves beside a word
_SMOOTHING_FRAMES = 7


class HeardWord(NamedTuple):
    word: str
    start: float  # seconds into the recording, like the others
    end: float
    cut_before: float  # a quiet moment, like the next
    cut_after: float


class _Job(NamedTuple):
    number: int
    expected: Expected
    graph_digest: str
    pieces: list[Piece]


_recognisers: dict[str, BiasedRecogniser] = {}  # the last one, which a long recording's next job needs too


@dataclass(frozen=True)
class HearingTask(NetworkTask):
    mel: MelOptions

    def __call__(self, job: _Job) -> Outputs:
        """Its notes are each piece's words."""
        if job.graph_digest not in _recognisers:
            _recognisers.clear()
            _recognisers[job.graph_digest] = BiasedRecogniser(job.expected, self.model.hmms)
        recogniser = _recognisers[job.graph_digest]
        pieces = {piece.utterance.key: piece for piece in job.pieces}
        with threadpool_limits(1):
            notes = {key: self._hear(pieces[key], recogniser, scores) for key, scores in self.scores(pieces)}
        return Outputs(notes=notes)

    def _hear(self, piece: Piece, recogniser: BiasedRecogniser, scores: np.ndarray) -> list[HeardWord]:
        words, spans = recogniser.recognise(scores)
        loudness = cepstra(self.store[piece.utterance.key], self.mel.kind)[:, 0]
        loudness = uniform_filter1d(loudness, _SMOOTHING_FRAMES)
        frame_seconds = self.mel.frame_shift / 1000
        max_quiet = round(_MAX_QUIET_SECONDS / frame_seconds)
        starts = spans.word_starts * self.model.stride
        ends = spans.word_ends * self.model.stride

        # A chain model may call the edge of a word silence, so a short pause is cut where it is quietest.
        cuts_before = np.maximum(starts - max_quiet, 0)
        cuts_after = np.minimum(ends + max_quiet, len(loudness))
        for place in np.flatnonzero(cuts_after[:-1] > cuts_before[1:]):
            quietest = ends[place] + loudness[ends[place] : starts[place + 1] + 1].argmin()
            cuts_after[place] = quietest
            cuts_before[place + 1] = quietest
        frames = np.column_stack([starts, ends, cuts_before, cuts_after])
        times = np.round(piece.utterance.start + frame_seconds * frames, 2).tolist()
        heard = (HeardWord(word, *own) for word, own in zip(words, times, strict=True))
        return [word for word in heard if piece.own_start <= (word.start + word.end) / 2 < piece.own_end]


def _sharing_a_graph(scripts: Iterable[Script]) -> Iterator[list[Script]]:
    """Group short recordings, since a graph takes longer to make than one of them to hear."""
    group: list[Script] = []
    seconds = 0.0
    for script in scripts:
        seconds += script.seconds
        if group and seconds > _PIECES_PER_JOB * PIECE_SECONDS:
            yield group
            group = []
            seconds = script.seconds
        group.append(script)
    if group:
        yield group


def _sentences(script: Script, lexicon: Lexicon) -> Iterator[list[str]]:
    """Yield the text, broken at the words that have no pronunciation, and then its other readings."""
    known = lexicon.pronunciations
    words = [word for typed in script.words for word in typed.words]
    breaks = [-1, *(place for place, word in enumerate(words) if word not in known), len(words)]
    yield from (words[before + 1 : after] for before, after in pairwise(breaks))
    others = sorted({reading for typed in script.words for reading in typed.readings[1:]})
    yield from (reading for reading in map(str.split, others) if known.keys() >= set(reading))


def _jobs(
    scripts: Sequence[Script], lexicon: Lexicon, common_words: Mapping[str, float], model_digest: str
) -> Iterator[_Job]:
    number = 0
    for group in _sharing_a_graph(scripts):
        text = Text.of(sentence for script in group for sentence in _sentences(script, lexicon))
        pronunciations = {word: lexicon.pronunciations[word] for word in chain(text.words, common_words)}
        expected = Expected(text, common_words, pronunciations, lexicon.optional_silence)
        digest = digest_of(model_digest, text.tokens.tobytes(), pronunciations, common_words)
        pieces = (piece for script in group for piece in script.pieces())
        while some := list(islice(pieces, max(_PIECES_PER_JOB, 2 * len(group)))):
            number += 1
            yield _Job(number, expected, digest, some)


def commonest_words(frequencies: Mapping[str, float], lexicon: Lexicon) -> dict[str, float]:
    known = {word: value for word, value in frequencies.items() if value and word in lexicon.pronunciations}
    return dict(Counter(known).most_common(COMMON_WORDS))


def hear(
    scripts: Sequence[Script],
    lexicon: Lexicon,
    common_words: Mapping[str, float],
    task: HearingTask,
    runner: TaskRunner,
    work: Workspace,
) -> Iterator[tuple[Script, list[HeardWord]]]:
    """Yield each script with the words that are heard in it."""
    piece_counts = [len(list(script.pieces())) for script in scripts]
    meter = work.start("listening for the text", sum(piece_counts))
    folder = work.folder / "heard"

    def stage_of(job: _Job) -> Stage:
        return Stage(folder, str(job.number), digest_of(job.graph_digest, task.store.digest, job.pieces))

    with map_stages(
        runner, task, _jobs(scripts, lexicon, common_words, task.model.digest()), stage_of
    ) as done:

        def words_of_pieces() -> Iterator[list[HeardWord]]:
            pieces = (notes[piece.utterance.key] for job, notes in done for piece in job.pieces)
            for count, rows in enumerate(pieces, 1):
                meter(count)
                yield [HeardWord(*row) for row in rows]

        remaining = words_of_pieces()
        for script, piece_count in zip(scripts, piece_counts, strict=True):
            yield script, list(chain.from_iterable(islice(remaining, piece_count)))
