"""Where in a word each phone stands.

Kaldi gives a sound four numbers in a row, for the start, end and inside of a word and for a whole word.
Silences come first, and have one more before those, for between words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from storage.errors import require
from storage.kaldi.tables import read_lines

BEGIN, END, INTERNAL, SINGLETON, NONWORD = range(5)
NAMES = ("begin", "end", "internal", "singleton", "nonword")
SUFFIXES = ("_B", "_E", "_I", "_S")  # of phones' names

_MAX_SILENCES = 64


@dataclass(frozen=True)
class WordEdges:
    kinds: np.ndarray  # of each phone. Phone 0, the edge of an utterance, is NONWORD.

    @classmethod
    def read(cls, path: str, phone_count: int) -> "WordEdges":
        kinds = {0: NONWORD}
        for line, phone, name in read_lines(path):
            is_sound = phone.isascii() and phone.isdecimal() and len(phone) < 10 and name in NAMES
            require(is_sound, f"{path} line {line}: expected a phone's number and one of {', '.join(NAMES)}")
            kinds[int(phone)] = NAMES.index(name)
        require(
            sorted(kinds) == list(range(phone_count + 1)),
            f"{path} lists {len(kinds) - 1} phones, and the model has {phone_count}:"
            " the graph does not fit the model",
        )
        return cls(np.array([kinds[phone] for phone in sorted(kinds)]))

    @classmethod
    def infer(cls, pairs: np.ndarray, phone_count: int) -> "WordEdges | None":
        """From the rows of neighbouring phones that a graph has. None if they are not numbered so."""

        def numberings() -> Iterator[WordEdges]:
            for silences in range(min(_MAX_SILENCES, phone_count // 5) + 1):
                sounds, rest = divmod(phone_count - 5 * silences, 4)
                if not rest:
                    yield cls(np.array([NONWORD, *[NONWORD, *range(4)] * silences, *[*range(4)] * sounds]))

        return next((edges for edges in numberings() if edges.allow(pairs)), None)

    def allow(self, pairs: np.ndarray) -> bool:
        left, right = self.kinds[pairs].T
        return np.array_equal(np.isin(left, (BEGIN, INTERNAL)), np.isin(right, (INTERNAL, END)))

    @cached_property
    def silences(self) -> list[int]:
        """All the phones of the sounds that may stand between words."""
        between = np.flatnonzero(self.kinds[1:] == NONWORD) + 1
        return [
            phone
            for phone in range(1, len(self.kinds))
            if phone in between or self.sound(phone) - 1 in between
        ]

    def sound(self, phone: int) -> int:
        """The first of its four numbers."""
        return phone - int(self.kinds[phone]) % 4

    def placed(self, sounds: Sequence[int]) -> tuple[int, ...]:
        """The phones of a word that has these sounds."""
        kinds = [BEGIN, *[INTERNAL] * (len(sounds) - 2), END] if len(sounds) > 1 else [SINGLETON]
        phones = tuple(sound + kind for sound, kind in zip(sounds, kinds, strict=True))
        is_regular = max(phones) < len(self.kinds) and self.kinds[list(phones)].tolist() == kinds
        require(is_regular, "the model has no form of some phone for its place in this word")
        return phones

    def text(self) -> str:
        """As word_boundary.int."""
        return "".join(f"{phone} {NAMES[kind]}\n" for phone, kind in enumerate(self.kinds.tolist()) if phone)
