"""Columns that hold many values in little memory."""

from array import array
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

_NONE = b"\xff"  # no UTF-8 text has this byte


class TextColumn:
    """Strings, or None, end to end in one buffer."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._starts = array("q", [0])

    def extend(self, texts: Iterable[str | None]) -> None:
        encoded = [_NONE if text is None else text.encode("utf-8", "surrogatepass") for text in texts]
        self._starts.extend(accumulate(map(len, encoded), initial=self._starts.pop()))
        self._data += b"".join(encoded)

    def __getitem__(self, row: int) -> Any:
        data = self._data[self._starts[row] : self._starts[row + 1]]
        return None if data == _NONE else data.decode("utf-8", "surrogatepass")

    def argsort(self, rows: Iterable[int], count: int) -> np.ndarray:
        """Return the positions that sort these rows. NumPy's strings take half the memory of Python's."""
        # UTF-8 sorts as its text does, and Latin-1 passes any bytes on in that order.
        texts = (self._data[self._starts[row] : self._starts[row + 1]].decode("latin-1") for row in rows)
        return np.fromiter(texts, np.dtypes.StringDType(), count).argsort(kind="stable")


class RepeatingColumn:
    """Values that repeat, each of which is held once."""

    def __init__(self) -> None:
        self._distinct: dict[Any, Any] = {}
        self.values: list[Any] = []

    def extend(self, values: Iterable[Any]) -> None:
        self.values += [self._distinct.setdefault(value, value) for value in values]
