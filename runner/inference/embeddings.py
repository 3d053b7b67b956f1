"""One vector for each utterance, from a speaker model."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from components.backends.reference import Backend
from components.network.embedding import PoolingLengths, embedder
from components.network.network import Network
from components.objectives.outputs import KeepOutput, KeptOutput
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from runner.data.features import check_features
from storage.errors import require
from storage.ingest.utterances import UtteranceFeatures

_FEWEST_FRAMES = 25  # as in Kaldi's recipes
_LENGTHS_PER_EXECUTOR = 1000  # an executor keeps some tables for each length that it has seen


class Embedder:
    """Computes embeddings: the output of `node`, or by default of the layer that `embedder` picks.

    An utterance longer than the pooling's window is cut up, and the parts are averaged, as in Kaldi.
    """

    def __init__(self, network: Network, ops: Backend, node: str | None = None) -> None:
        self.network = embedder(network, node)
        self._ops = ops
        self._objective = KeepOutput()
        require(
            "ivector" not in self.network.inputs, "a speaker model with an ivector input is not supported"
        )
        self._lengths = PoolingLengths.of(self.network)
        self._seen_lengths = set[int]()
        self._executor: Executor | None = None

    def _embed_part(self, features: np.ndarray) -> np.ndarray:
        """Return the embedding of features that fit in the pooling's window. Short ones are padded."""
        missing = max(0, max(_FEWEST_FRAMES, self._lengths.shortest) - len(features))
        features = np.pad(features, ((missing // 2, missing - missing // 2), (0, 0)), "edge")
        batch = Minibatch(
            size=1,
            frames=1,
            stride=1,
            inputs={"input": features[:, None]},
            extra_context=self._lengths.extra_context(len(features)),
        )
        self._seen_lengths.add(len(features))
        with self._ops.active():
            if not self._executor or len(self._seen_lengths) > _LENGTHS_PER_EXECUTOR:
                self._executor = Executor(self.network, self._ops)
                self._seen_lengths = set()
            kept = self._executor.run(batch, self._objective)
            assert isinstance(kept, KeptOutput)
            return kept.fetch()[0, 0]

    def vectors(
        self, utterances: Iterable[UtteranceFeatures], note: Callable[[str], None]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each utterance's key and embedding. An empty utterance is skipped, with a note."""
        longest = self._lengths.longest
        for key, features, *_ in utterances:
            if not len(features):
                note(f"{key} has no voiced frames, and so no embedding")
                continue
            check_features(self.network, f"key {key}", features.shape[1], None)
            parts = np.split(features, range(longest, len(features), longest))
            part_vectors = [self._embed_part(part) for part in parts]
            vector = np.average(part_vectors, axis=0, weights=[len(part) for part in parts])
            require(np.isfinite(vector).all(), f"the embedding of {key} is not finite")
            yield key, vector.astype(np.float32)
