"""Running a model over utterances, in windows of one shape, so that memory does not follow their length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from components.backends.reference import Backend
from components.network.embedding import pools_utterances
from components.network.network import Network
from components.objectives.outputs import KeepOutput, Kept
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch, input_span
from components.rounding import ceil_div, round_up
from runner.data.context import ExtraContext
from runner.data.features import check_features
from storage.errors import require
from storage.ingest.utterances import UtteranceFeatures

IVECTOR_CHUNK = 50  # input frames that share an i-vector, as in Kaldi's decoders
_REACHING_CHUNK = 150  # for a network that reads beyond its context, as its training chunks would be
_WINDOW_FRAMES = {"cpu": 1536, "cuda": 16384}
_SHORTEST_WINDOW = 64


@dataclass(frozen=True)
class Block:
    """The output rows from `first` of an utterance that has `frames` in all."""

    key: str
    frames: int
    first: int
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class _Stretch:
    """`count` output frames of an utterance, from `first`, which lie at `position` in a lane."""

    utterance: UtteranceFeatures
    first: int
    count: int
    position: int


class WindowedInference:
    """Where they can, utterances lie end to end in one long lane, each with its own context.

    Otherwise each lane is one short chunk: it has one i-vector, and nothing else that it could read.
    """

    def __init__(
        self,
        network: Network,
        ops: Backend,
        stride: int = 1,
        output: str = "output",
        chunk: int | None = None,
        extra: ExtraContext | None = None,
    ) -> None:
        require(
            not pools_utterances(network, output), "this model pools a whole utterance: use `descant embed`"
        )
        self.network, self.ops, self.stride = network, ops, stride
        self._context, self._objective = network.context((output,)), KeepOutput(output)
        reach, self._extra = network.optional_reach((output,)), extra or ExtraContext.choose(network)
        self._ivectors, self._reads_on = "ivector" in network.inputs, reach[1]
        self._apart, chunk = (
            self._ivectors or any(reach),
            chunk or (_REACHING_CHUNK if any(reach) else IVECTOR_CHUNK),
        )
        self._step = int(np.lcm(stride, network.modulus)) // stride  # stretches start at multiples of this
        self._gap = ceil_div(sum(self._context), stride)  # output frames that two neighbours' context takes
        window = max(_WINDOW_FRAMES["cpu" if ops.xp is np else "cuda"], 4 * sum(self._context))
        self._frames = round_up(ceil_div(chunk if self._apart else window, stride), self._step)
        self._lanes = max(1, window // chunk) if self._apart else 1
        with ops.active():
            self._executor = Executor(network, ops)

    def output_frames(self, utterance: UtteranceFeatures) -> int:
        return ceil_div(len(utterance.features), self.stride)

    def blocks(self, utterances: Iterable[UtteranceFeatures]) -> Iterator[Block]:
        """In order. An empty utterance gives one empty block."""
        stretches: list[_Stretch] = []
        lane = position = 0
        for utterance in utterances:
            if len(utterance.features):
                ivector_dim = None if utterance.ivectors is None else utterance.ivectors.shape[1]
                check_features(self.network, f"key {utterance.key}", utterance.features.shape[1], ivector_dim)
            first, frames = 0, self.output_frames(utterance)
            while True:
                count = min(frames - first, self._frames - position)
                stretches.append(_Stretch(utterance, first, count, position))
                first, position = first + count, round_up(position + count + self._gap, self._step)
                if self._apart or position >= self._frames:
                    lane, position = lane + 1, 0
                if lane == self._lanes:
                    yield from self._run(stretches)
                    stretches, lane = [], 0
                if first == frames:
                    break
        if stretches:
            yield from self._run(stretches)

    def _shape(self, stretch: _Stretch) -> tuple[int, tuple[int, int]]:
        """Its lane's output frames and extra context. Padding would be read by a network that reads on."""
        is_last = stretch.first + stretch.count == self.output_frames(stretch.utterance)
        return stretch.count if self._reads_on else self._frames, self._extra.of_chunk(
            not stretch.first, is_last
        )

    def _run(self, stretches: list[_Stretch]) -> Iterator[Block]:
        alike: dict[tuple[int, tuple[int, int]], list[_Stretch]] = {}
        for stretch in (stretch for stretch in stretches if stretch.count):
            alike.setdefault(self._shape(stretch), []).append(stretch)
        outputs = {own: rows for shape, group in alike.items() for own, rows in self._compute(group, *shape)}
        nothing = np.zeros((0, self.network.dims[self._objective.outputs[0]]), np.float32)
        for stretch in stretches:
            utterance = stretch.utterance
            yield Block(
                utterance.key, self.output_frames(utterance), stretch.first, outputs.get(stretch, nothing)
            )

    def _compute(
        self, stretches: list[_Stretch], frames: int, extra: tuple[int, int]
    ) -> Iterator[tuple[_Stretch, np.ndarray]]:
        # A window that is not full shrinks by halves, which keeps the number of plans small.
        lanes, last = self._lanes, stretches[-1]
        while not self._apart and frames // 2 >= max(_SHORTEST_WINDOW, last.position + last.count):
            frames //= 2
        while lanes // 2 >= len(stretches):
            lanes //= 2
        span = input_span(self._context, frames, self.stride, extra)
        inputs = {"input": np.zeros((len(span), lanes, self.network.dims["input"]), np.float32)}
        if self._ivectors:
            inputs["ivector"] = np.zeros((1, lanes, self.network.dims["ivector"]), np.float32)
        for index, stretch in enumerate(stretches):
            utterance, own = stretch.utterance, input_span(self._context, stretch.count, self.stride, extra)
            rows = np.arange(own.start, own.stop) + stretch.first * self.stride
            at = slice(stretch.position * self.stride, stretch.position * self.stride + len(own))
            inputs["input"][at, index * self._apart] = utterance.features.take(rows, axis=0, mode="clip")
            if self._ivectors:
                assert utterance.ivectors is not None and utterance.ivector_period
                middle = stretch.first * self.stride + (stretch.count - 1) * self.stride // 2
                row = min(middle // utterance.ivector_period, len(utterance.ivectors) - 1)
                inputs["ivector"][0, index] = utterance.ivectors[row]
        with self.ops.active():
            kept = self._executor.run(
                Minibatch(lanes, frames, self.stride, inputs, extra_context=extra), self._objective
            )
            assert isinstance(kept, Kept)
            output = kept.fetch()
        for index, stretch in enumerate(stretches):
            yield stretch, output[stretch.position : stretch.position + stretch.count, index * self._apart]
