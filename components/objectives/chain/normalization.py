"""Giving a chunk's numerator the phone language model's weights, so that the objective cannot pass 0."""

from components.fst.fst import Fst
from components.fst.intersection import LazyDeterminisation, determinise_lazily, intersect
from components.objectives.chain.numerator import Trellis
from components.supervision.unrolling import has_path

MAX_CHUNK_STATES = 1 << 18

_USUAL_STATES_PER_FRAME = 4
_MAX_SUBSETS = 1 << 17  # about 100 MB, if they are all used


class ChunkWeighter:
    """Intersects chunks of supervision with normalization.fst."""

    def __init__(self, normalization: Fst, constrained: bool) -> None:
        """As in Kaldi, a pdf sequence gets its best path through the model if `constrained`, else all."""
        self._normalization = normalization
        self._constrained = constrained
        self._model = self._fresh_model()

    def _fresh_model(self) -> LazyDeterminisation:
        return determinise_lazily(
            self._normalization, adds_paths=not self._constrained, capacity=_MAX_SUBSETS
        )

    def _intersect(self, chunk: Fst, *, determinise: bool, max_states: int) -> Fst | None:
        for _ in range(2):  # a second time if what was learnt of the model has filled its tables
            fst = intersect(chunk, self._model, determinise_large=determinise, max_states=max_states)
            if not self._model.is_full:
                break
            self._model = self._fresh_model()
        return fst

    def numerator(self, chunk: Fst, frames: int, weight: float = 1) -> Trellis | Fst | None:
        """Return a chunk's numerator: a trellis, or if unconstrained, a graph that keeps its loops.

        Returns None if the model allows none of the chunk's paths, or if they take too many states.
        """
        if self._constrained:
            fst = self._intersect(chunk, determinise=True, max_states=MAX_CHUNK_STATES)
            return Trellis.unrolled(fst, frames, weight) if fst else None
        # A chunk may start after any phones, so many paths run side by side. Adding them up now saves doing
        # it at each step. Where their self-loops differ in cost that never ends, and they are left apart.
        fst = self._intersect(chunk, determinise=True, max_states=_USUAL_STATES_PER_FRAME * frames)
        fst = fst or self._intersect(chunk, determinise=False, max_states=MAX_CHUNK_STATES)
        return fst if fst and has_path(fst, frames) else None
