"""One vector for each utterance, from a speaker model."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from components.backends.reference import Backend
from components.network.embedding import Lengths, embedder
from components.network.network import Network
from components.objectives.outputs import KeepOutput, Kept
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from runner.data.features import check_features
from storage.errors import require
from storage.ingest.utterances import UtteranceFeatures

_FEWEST_FRAMES = 25  # as in Kaldi's recipes
_LENGTHS_AN_EXECUTOR = 1000  # it keeps some tables for each length that it has seen


class Embedder:
    """An utterance beyond the pooling's window is cut up, and the parts are averaged, as in Kaldi."""

    def __init__(self, network: Network, ops: Backend, node: str | None = None) -> None:
        self.network, self._ops, self._objective = embedder(network, node), ops, KeepOutput()
        require(
            "ivector" not in self.network.inputs, "a speaker model with an ivector input is not supported"
        )
        self._lengths, self._seen = Lengths.of(self.network), set[int]()
        self._executor: Executor | None = None

    def _pool(self, features: np.ndarray) -> np.ndarray:
        missing = max(0, max(_FEWEST_FRAMES, self._lengths.shortest) - len(features))
        features = np.pad(features, ((missing // 2, missing - missing // 2), (0, 0)), "edge")
        batch = Minibatch(
            1, 1, 1, {"input": features[:, None]}, extra_context=self._lengths.extra_context(len(features))
        )
        self._seen.add(len(features))
        with self._ops.active():
            if not self._executor or len(self._seen) > _LENGTHS_AN_EXECUTOR:
                self._executor, self._seen = Executor(self.network, self._ops), set()
            kept = self._executor.run(batch, self._objective)
            assert isinstance(kept, Kept)
            return kept.fetch()[0, 0]

    def vectors(
        self, utterances: Iterable[UtteranceFeatures], note: Callable[[str], None]
    ) -> Iterator[tuple[str, np.ndarray]]:
        longest = self._lengths.longest
        for key, features, *_ in utterances:
            if not len(features):
                note(f"{key} has no voiced frames, and so no embedding")
                continue
            check_features(self.network, f"key {key}", features.shape[1], None)
            parts = np.split(features, range(longest, len(features), longest))
            vector = np.average([self._pool(part) for part in parts], axis=0, weights=list(map(len, parts)))
            require(np.isfinite(vector).all(), f"the embedding of {key} is not finite")
            yield key, vector.astype(np.float32)
