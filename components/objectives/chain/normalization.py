"""Giving a chunk's numerator the phone language model's weights, so that the objective cannot pass 0."""

from typing import Any

from components.hmm.fst import Fst
from components.hmm.openfst import OpenFst

MAX_CHUNK_STATES = 200_000

_EXACT = 1e-5  # costs this close are the same. A self-loop's error adds up over its frames.


class Normalizer:
    """Both methods give None if the model allows none of a chunk's paths, or if it has too many states."""

    def __init__(self, normalization: Fst, openfst: OpenFst) -> None:
        self._openfst, self._library = openfst, openfst.library
        self._normalization = openfst.give(normalization)
        self._library.arcsort(self._normalization, "ilabel")

    def _determinize(self, fst: Any, most_states: int, **options: Any) -> bool:
        """Leave one path for each pdf sequence: by default, the best. False if that takes more states."""
        try:
            self._library.determinize_star(fst, max_states=most_states, **options)
        except RuntimeError as error:
            if "Determinization aborted" not in str(error):
                raise
            return False
        return True

    def _simplify(self, fst: Any) -> bool:
        if is_done := self._determinize(fst, MAX_CHUNK_STATES):
            self._library.minimize_encoded(fst)
        return is_done

    def _weigh(self, chunk: Fst) -> Any:
        if not self._simplify(fst := self._openfst.give(chunk)):
            return None
        fst = self._library.compose(fst, self._normalization, match_side="right")
        return fst if fst.num_states else None

    def constrained(self, chunk: Fst) -> Fst | None:
        """A pdf sequence gets the weight of its best path through the model."""
        fst = self._weigh(chunk)
        return self._openfst.take(fst) if fst and self._simplify(fst) else None

    def unconstrained(self, chunk: Fst) -> Fst | None:
        """A pdf sequence gets the sum of its paths through the model."""
        if not (fst := self._weigh(chunk)):
            return None
        # A chunk may start after any phones, so many paths run side by side. Adding them up now saves doing
        # it at each step. Where their self-loops differ in cost that never ends, and they are left apart.
        summed = self._library.StdVectorFst(fst)
        if self._determinize(summed, fst.num_states, delta=_EXACT, use_log=True):
            fst = summed
        self._library.minimize_encoded(fst, _EXACT)
        return self._openfst.take(fst)
