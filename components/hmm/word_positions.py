"""Word-position-dependent phones: where in a word each phone stands.

Kaldi gives a base phone four numbers in a row, for the start, end and inside of a word and for a whole word.
Silence phones come first, and have one more number before those, for standing between words.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from storage.errors import require
from storage.kaldi.tables import read_lines

BEGIN, END, INTERNAL, SINGLETON, NONWORD = range(5)
IN_WORD = (BEGIN, END, INTERNAL, SINGLETON)
POSITION_NAMES = ("begin", "end", "internal", "singleton", "nonword")
SUFFIXES = ("_B", "_E", "_I", "_S", "")  # of phones' names

_MAX_SILENCE_PHONES = 64


def positions_in_word(length: int) -> list[int]:
    """Return the position of each phone of a word that has so many."""
    if length == 1:
        return [SINGLETON]
    return [BEGIN, *[INTERNAL] * (length - 2), END]


@dataclass(frozen=True)
class WordPositions:
    """What Kaldi's word_boundary.int says."""

    of_phone: np.ndarray  # phone 0, the edge of an utterance, is NONWORD

    @classmethod
    def numbered_as_kaldi(cls, silence_count: int, nonsilence_count: int) -> "WordPositions":
        """Return the positions that prepare_lang.sh gives to so many base phones of each kind."""
        silences = [NONWORD, *IN_WORD] * silence_count
        return cls(np.array([NONWORD, *silences, *IN_WORD * nonsilence_count]))

    @classmethod
    def read(cls, path: str, phone_count: int) -> "WordPositions":
        positions = {0: NONWORD}
        for line, phone, name in read_lines(path):
            is_number = phone.isascii() and phone.isdecimal() and len(phone) < 10
            require(
                is_number and name in POSITION_NAMES,
                f"{path} line {line}: expected a phone's number and one of {', '.join(POSITION_NAMES)}",
            )
            positions[int(phone)] = POSITION_NAMES.index(name)
        require(
            sorted(positions) == list(range(phone_count + 1)),
            f"{path} lists {len(positions) - 1} phones, and the model has {phone_count}:"
            " the graph does not fit the model",
        )
        return cls(np.array([positions[phone] for phone in sorted(positions)]))

    @classmethod
    def infer(cls, biphones: np.ndarray, phone_count: int) -> "WordPositions | None":
        """Find the Kaldi numbering that a graph's pairs of neighbouring phones fit, if any does."""
        for silence_count in range(min(_MAX_SILENCE_PHONES, phone_count // 5) + 1):
            nonsilence_count, remainder = divmod(phone_count - 5 * silence_count, 4)
            positions = cls.numbered_as_kaldi(silence_count, nonsilence_count)
            if not remainder and positions.allow(biphones):
                return positions
        return None

    def allow(self, biphones: np.ndarray) -> bool:
        """Tell whether, in every pair, the second phone continues a word only if the first leaves it open."""
        left, right = self.of_phone[biphones].T
        return np.array_equal(np.isin(left, (BEGIN, INTERNAL)), np.isin(right, (INTERNAL, END)))

    @cached_property
    def silence_phones(self) -> list[int]:
        """Every form of the base phones that may stand between words."""
        between_words = np.flatnonzero(self.of_phone[1:] == NONWORD) + 1
        return [
            phone
            for phone in range(1, len(self.of_phone))
            if phone in between_words or self.base_phone(phone) - 1 in between_words
        ]

    def base_phone(self, phone: int) -> int:
        """Return the first of the four numbers of this phone's base, or the phone itself if it is NONWORD."""
        position = int(self.of_phone[phone])
        return phone if position == NONWORD else phone - position

    def word_phones(self, base_phones: Sequence[int]) -> tuple[int, ...]:
        """Give each base phone of a word the form for its position."""
        positions = positions_in_word(len(base_phones))
        phones = tuple(base + position for base, position in zip(base_phones, positions, strict=True))
        exist = max(phones) < len(self.of_phone) and self.of_phone[list(phones)].tolist() == positions
        require(exist, "the model has no form of some phone for its place in this word")
        return phones

    def word_boundary_file(self) -> bytes:
        positions = enumerate(self.of_phone.tolist()[1:], 1)
        return "".join(f"{phone} {POSITION_NAMES[position]}\n" for phone, position in positions).encode()
