"""Giving a chunk's numerator the phone language model's weights, so that the objective cannot pass 0."""

from components.fst.files import Fst
from components.fst.intersection import intersect, is_full, subsets
from components.objectives.chain.numerator import Trellis
from components.supervision.unrolling import has_path

MAX_CHUNK_STATES = 1 << 18

_USUAL_STATES_A_FRAME = 4
_MODEL_SETS = 1 << 17  # about 100 MB, if they are all used


class Normalizer:
    """It gives None if the model allows none of a chunk's paths, or if the chunk has too many states."""

    def __init__(self, normalization: Fst, constrained: bool) -> None:
        """As in Kaldi, a pdf sequence gets its best path through the model if `constrained`, else all."""
        self._normalization, self._constrained = normalization, constrained
        self._forget()

    def _forget(self) -> None:
        self._model = subsets(self._normalization, not self._constrained, _MODEL_SETS)

    def _intersect(self, chunk: Fst, merges: bool, most_states: int) -> Fst | None:
        for _ in range(2):
            fst = intersect(chunk, self._model, merges, most_states)
            if not is_full(self._model):
                break
            self._forget()
        return fst

    def numerator(self, chunk: Fst, frames: int, weight: float = 1) -> Trellis | Fst | None:
        """Unconstrained, it keeps its loops."""
        if self._constrained:
            fst = self._intersect(chunk, True, MAX_CHUNK_STATES)
            return Trellis.unrolled(fst, frames, weight) if fst else None
        # A chunk may start after any phones, so many paths run side by side. Adding them up now saves doing
        # it at each step. Where their self-loops differ in cost that never ends, and they are left apart.
        fst = self._intersect(chunk, True, _USUAL_STATES_A_FRAME * frames)
        fst = fst or self._intersect(chunk, False, MAX_CHUNK_STATES)
        return fst if fst and has_path(fst, frames) else None
