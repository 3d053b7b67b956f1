"""Giving a chunk's numerator the phone language model's weights, so that the objective cannot pass 0."""

from pathlib import Path
from typing import Any

from components.formats.supervision import Supervision
from components.hmm.fst import Fst, fst_bytes, load_fst
from components.objectives.chain.numerator import Trellis
from storage.errors import name_full_disk

MAX_CHUNK_STATES = 200_000


class Normalizer:
    """kaldifst exchanges whole FSTs by file name alone, so this needs a `scratch` file of its own."""

    def __init__(self, normalization: Fst, scratch: Path) -> None:
        import kaldifst

        self._library, self._scratch = kaldifst, scratch
        self._normalization = self._to_library(normalization)
        kaldifst.arcsort(self._normalization, "ilabel")

    def _to_library(self, fst: Fst) -> Any:
        self._scratch.unlink(missing_ok=True)  # overwriting makes some file systems flush to the disk
        with name_full_disk(self._scratch.parent):
            self._scratch.write_bytes(fst_bytes(fst))
        return self._library.StdVectorFst.read(str(self._scratch))

    def _from_library(self, fst: Any) -> Fst:
        self._scratch.unlink()
        if not fst.write(str(self._scratch)):
            raise OSError(f"cannot write {self._scratch}")
        return load_fst(self._scratch)

    def _determinize(self, fst: Any) -> bool:
        """Leave one path for each pdf sequence: the best. False if that takes too many states."""
        if self._library.determinize_star(fst, max_states=MAX_CHUNK_STATES):
            return False
        self._library.minimize_encoded(fst)
        return True

    def chunk(self, utterance: Trellis, first: int, frames: int) -> Trellis | None:
        """None if the language model allows none of the chunk's paths, or if it has too many states."""
        fst = self._to_library(utterance.excerpt(first, frames))
        if not self._determinize(fst):
            return None
        fst = self._library.compose(fst, self._normalization, match_side="right")
        if not fst.num_states or not self._determinize(fst):
            return None
        result = self._from_library(fst)
        return Trellis.from_supervision(Supervision(utterance.weight, frames, result.labels.max(), result))
