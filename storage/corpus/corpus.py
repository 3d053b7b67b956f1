"""A corpus: many utterances in little memory. As objects, a million would take most of a gigabyte."""

import copy
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import overload

import numpy as np

from storage.corpus.columns import RepeatingColumn, TextColumn
from storage.corpus.utterance import Utterance

NO_TEXT = -1  # in `text_lengths`

_TEACHER_PLACE = Utterance._fields.index("teacher") - Utterance._fields.index("channel")  # in the details
_UTTERANCES_PER_BLOCK = 100  # more would keep Python's garbage collector busy


class Corpus(Sequence[Utterance]):
    """It is stored by columns, and makes an utterance when asked for one. A selection shares the columns."""

    def __init__(self, utterances: Iterable[Utterance] = (), name: str = "the audio") -> None:
        """`name` is how messages speak of it. Each utterance's `audio` must be a string."""
        self.name = name
        self._keys = TextColumn()
        self._paths = TextColumn()
        self._texts = TextColumn()
        self._text_lengths = array("i")
        self._speakers = RepeatingColumn()
        self._starts = array("d")
        self._ends = array("d")
        self._details = RepeatingColumn()  # the seven fields that seldom differ
        self._lines = array("q")
        self._rewrite: Callable[[str], str] | None = None
        key_hashes = array("q")
        recording_hashes = array("q")
        remaining = iter(utterances)
        while block := list(islice(remaining, _UTTERANCES_PER_BLOCK)):
            keys, paths, texts, speakers, starts, ends, *details, lines = zip(*block, strict=True)
            offsets = details[1]
            self._keys.extend(keys)
            self._paths.extend(paths)
            self._texts.extend(texts)
            self._text_lengths.extend([NO_TEXT if text is None else len(text.strip()) for text in texts])
            self._speakers.extend(speakers)
            self._starts.extend(starts)
            self._ends.extend(ends)
            self._details.extend(zip(*details, strict=True))
            self._lines.extend(lines)
            key_hashes.extend(map(hash, keys))
            recording_hashes.extend(map(hash, zip(paths, offsets, strict=True)))
        self._key_hashes = np.asarray(key_hashes)
        self._recording_hashes = np.asarray(recording_hashes)
        self._rows = np.arange(len(self._lines))

    def _text(self, row: int) -> str | None:
        text = self._texts[row]
        return self._rewrite(text) if self._rewrite and text is not None else text

    def _utterance(self, row: int) -> Utterance:
        channel, offset, speed, gain, cues, teacher, origin = self._details.values[row]
        return Utterance(
            key=self._keys[row],
            audio=self._paths[row],
            text=self._text(row),
            speaker=self._speakers.values[row],
            start=self._starts[row],
            end=self._ends[row],
            channel=channel,
            offset=offset,
            speed=speed,
            gain=gain,
            cues=cues,
            teacher=teacher,
            origin=origin,
            line=self._lines[row],
        )

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Utterance: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> "Corpus": ...

    def __getitem__(self, index: int | slice | np.ndarray) -> "Utterance | Corpus":
        """Return one utterance; or as in NumPy, those that a slice, a list of positions or a mask selects."""
        if isinstance(index, int | np.integer):
            return self._utterance(int(self._rows[index]))
        selection = copy.copy(self)
        selection._rows = self._rows[index]  # noqa: SLF001
        return selection

    def _row_numbers(self) -> Iterable[int]:
        return np.ascontiguousarray(self._rows).data

    def __iter__(self) -> Iterator[Utterance]:
        return map(self._utterance, self._row_numbers())

    def keys(self) -> Iterator[str]:
        return map(self._keys.__getitem__, self._row_numbers())

    def texts(self) -> Iterator[str | None]:
        return map(self._text, self._row_numbers())

    def text_lengths(self) -> np.ndarray:
        """Return the length of each transcript as it was read, without outer spaces, or NO_TEXT."""
        return np.asarray(self._text_lengths)[self._rows]

    def is_model_labelled(self) -> np.ndarray:
        """Tell, for each utterance, whether a teacher wrote its text."""
        details = self._details.values
        teachers = (details[row][_TEACHER_PLACE] for row in self._row_numbers())
        return np.fromiter(map(bool, teachers), bool, len(self))

    def where(self, is_wanted: Callable[[Utterance], object]) -> "Corpus":
        """Select the utterances that pass a test."""
        return self[np.fromiter((bool(is_wanted(utterance)) for utterance in self), bool, len(self))]

    def with_texts(self, rewrite: Callable[[str], str]) -> "Corpus":
        """Return the same utterances, whose original transcripts go through `rewrite` when asked for."""
        corpus = copy.copy(self)
        corpus._rewrite = rewrite  # noqa: SLF001
        return corpus

    def repeated_key(self) -> tuple[Utterance, Utterance] | None:
        """Find the first two utterances that share a key, if any do."""
        hashes = self._key_hashes[self._rows]
        ordered = np.sort(hashes)
        repeated_hashes = ordered[1:][ordered[1:] == ordered[:-1]]
        first_with_key: dict[str, Utterance] = {}
        for utterance in self[np.isin(hashes, repeated_hashes)]:
            if utterance.key in first_with_key:
                return first_with_key[utterance.key], utterance
            first_with_key[utterance.key] = utterance
        return None

    def _key_order(self) -> np.ndarray:
        return self._keys.argsort(self._row_numbers(), len(self))

    def by_key(self) -> "Corpus":
        return self[self._key_order()]

    def recording_order(self) -> np.ndarray:
        """Return the positions that put each recording's utterances together, in the order of their starts.

        Recordings come by their first keys. So neither the rows' order nor the files' paths play a part.
        """
        key_ranks = np.argsort(self._key_order())
        _, recordings = np.unique(self._recording_hashes[self._rows], return_inverse=True)
        first_ranks = np.full(len(self), len(self))
        np.minimum.at(first_ranks, recordings, key_ranks)
        return np.lexsort((key_ranks, np.asarray(self._starts)[self._rows], first_ranks[recordings]))

    def by_recording(self) -> "Corpus":
        """Sort so that each recording is decoded once."""
        return self[self.recording_order()]
