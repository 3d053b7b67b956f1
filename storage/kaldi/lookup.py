"""Looking keys up in a text table, such as utt2spk, without holding it."""

from array import array
from itertools import chain

import numpy as np

from storage.errors import InputError
from storage.kaldi.tables import read_lines


class Lookup:
    """A text table whose keys are each looked up once.

    It reads only as far as the key that is wanted. If keys come in the table's order, it keeps 8 bytes a
    key.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._lines = read_lines(name)
        self._ahead: dict[str, tuple[int, str]] = {}
        self._taken = array("q")  # the hashes of the keys that were looked up

    def _advance(self) -> bool:
        """Read one more line ahead. Returns False at the end of the table."""
        if not (line := next(self._lines, None)):
            return False
        number, key, rest = line
        if key in self._ahead:
            raise self._duplicate_error(number, key)
        self._ahead[key] = number, rest
        return True

    def _duplicate_error(self, number: int, key: str) -> InputError:
        return InputError(f"{self.name} line {number}: the key {key} appears twice")

    def pop(self, key: str) -> tuple[int, str] | None:
        """Take the key's line: its number, and the text after the key. None if there is no such line."""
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
            position = taken.searchsorted(hash(key))
            if position < len(taken) and taken[position] == hash(key):
                raise self._duplicate_error(number, key)
