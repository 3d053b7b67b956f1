"""Looking keys up in a text table, such as utt2spk, without holding it."""

from array import array
from itertools import chain

import numpy as np

from storage.errors import InputError
from storage.kaldi.tables import read_lines


class Lookup:
    """It reads only as far as the key that is wanted. In the table's own order, it keeps 8 bytes a key."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._lines = read_lines(name)
        self._ahead: dict[str, tuple[int, str]] = {}
        self._taken = array("q")  # hashes

    def _advance(self) -> bool:
        if not (line := next(self._lines, None)):
            return False
        number, key, rest = line
        if key in self._ahead:
            raise self._repeat(number, key)
        self._ahead[key] = number, rest
        return True

    def _repeat(self, number: int, key: str) -> InputError:
        return InputError(f"{self.name} line {number}: the key {key} appears twice")

    def pop(self, key: str) -> tuple[int, str] | None:
        """The line's number, and what follows the key."""
        # Reading one line past the key shows whether that line repeats it.
        while (key not in self._ahead or len(self._ahead) == 1) and self._advance():
            pass
        self._taken.append(hash(key))
        return self._ahead.pop(key, None)

    def check_rest(self) -> None:
        """Refuse any line left over that gives a second answer for a key that was looked up."""
        taken = np.sort(self._taken)
        passed = ((number, key, rest) for key, (number, rest) in self._ahead.items())
        for number, key, _ in chain(passed, self._lines):
            if (at := taken.searchsorted(hash(key))) < len(taken) and taken[at] == hash(key):
                raise self._repeat(number, key)
