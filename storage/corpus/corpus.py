"""Many clips in little memory. As objects, a million would take most of a gigabyte."""

import copy
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, overload

import numpy as np

from storage.audio.spans import Clip, Span
from storage.kaldi.specifiers import Place

_BLOCK = 100  # clips at a time. More would keep Python's garbage collector busy
_ABSENT = b"\xff"  # for None. No UTF-8 text has this byte


class _TextColumn:
    """Strings end to end in one buffer."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._starts = array("q", [0])

    def extend(self, texts: Iterable[str | None]) -> None:
        encoded = [_ABSENT if text is None else text.encode("utf-8", "surrogatepass") for text in texts]
        self._starts.extend(accumulate(map(len, encoded), initial=self._starts.pop()))
        self._data += b"".join(encoded)

    def __getitem__(self, row: int) -> Any:
        data = self._data[self._starts[row] : self._starts[row + 1]]
        return None if data == _ABSENT else data.decode("utf-8", "surrogatepass")

    def order(self, rows: Iterable[int], count: int) -> np.ndarray:
        """The positions that sort these rows. NumPy's strings take half the memory of Python's."""
        # UTF-8 sorts as its text does, and Latin-1 passes any bytes on in that order.
        texts = (self._data[self._starts[row] : self._starts[row + 1]].decode("latin-1") for row in rows)
        return np.fromiter(texts, np.dtypes.StringDType(), count).argsort(kind="stable")


class _SharedColumn:
    """For values that repeat."""

    def __init__(self) -> None:
        self._values: dict[Any, Any] = {}
        self.rows: list[Any] = []

    def extend(self, values: Iterable[Any]) -> None:
        self.rows += [self._values.setdefault(value, value) for value in values]


class ClipTable(Sequence[Clip]):
    """It is stored by columns, and a clip is made when it is asked for. A selection shares the columns."""

    def __init__(self, clips: Iterable[Clip] = ()) -> None:
        self._keys = _TextColumn()
        self._paths = _TextColumn()
        self._texts = _TextColumn()
        self._text_lengths = array("i")
        self._lines = array("q")
        self._starts = array("d")
        self._ends = array("d")
        self._speakers = _SharedColumn()
        self._details = _SharedColumn()
        self._rewrite: Callable[[str], str] | None = None
        key_hashes = array("q")
        recording_hashes = array("q")
        remaining = iter(clips)
        while block := list(islice(remaining, _BLOCK)):
            keys, origins, lines, spans, texts, speakers = zip(*block, strict=True)
            recordings, starts, ends, channels, speeds, gains = zip(*spans, strict=True)
            paths, offsets, parts = zip(*recordings, strict=True)
            self._keys.extend(keys)
            self._paths.extend(paths)
            self._texts.extend(texts)
            self._text_lengths.extend([-1 if text is None else len(text.strip()) for text in texts])
            self._lines.extend(lines)
            self._starts.extend(starts)
            self._ends.extend(ends)
            self._speakers.extend(speakers)
            self._details.extend(zip(origins, offsets, parts, channels, speeds, gains, strict=True))
            key_hashes.extend(map(hash, keys))
            recording_hashes.extend(map(hash, recordings))
        self._key_hashes = np.asarray(key_hashes)
        self._recording_hashes = np.asarray(recording_hashes)
        self._rows = np.arange(len(self._lines))

    def _text(self, row: int) -> str | None:
        text = self._texts[row]
        return self._rewrite(text) if self._rewrite and text is not None else text

    def _clip(self, row: int) -> Clip:
        origin, offset, part, channel, speed, gain = self._details.rows[row]
        recording = Place(self._paths[row], offset, part)
        span = Span(recording, self._starts[row], self._ends[row], channel, speed, gain)
        return Clip(
            self._keys[row], origin, self._lines[row], span, self._text(row), self._speakers.rows[row]
        )

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Clip: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> "ClipTable": ...

    def __getitem__(self, index: int | slice | np.ndarray) -> "Clip | ClipTable":
        """As in NumPy, an array of positions or a mask selects some."""
        if isinstance(index, int | np.integer):
            return self._clip(int(self._rows[index]))
        selection = copy.copy(self)
        selection._rows = self._rows[index]  # noqa: SLF001
        return selection

    def _row_numbers(self) -> Iterable[int]:
        return np.ascontiguousarray(self._rows).data

    def __iter__(self) -> Iterator[Clip]:
        return map(self._clip, self._row_numbers())

    def keys(self) -> Iterator[str]:
        return map(self._keys.__getitem__, self._row_numbers())

    def texts(self) -> Iterator[str | None]:
        return map(self._text, self._row_numbers())

    def text_lengths(self) -> np.ndarray:
        """Of the texts as they were read, without outer spaces. -1 where a clip has none."""
        return np.asarray(self._text_lengths)[self._rows]

    def rewritten(self, rewrite: Callable[[str], str]) -> "ClipTable":
        """The same clips, whose texts as they were read go through `rewrite` each time they are asked for."""
        table = copy.copy(self)
        table._rewrite = rewrite  # noqa: SLF001
        return table

    def repeated_key(self) -> tuple[Clip, Clip] | None:
        """The first two clips that share a key, if any do."""
        hashes = self._key_hashes[self._rows]
        ordered = np.sort(hashes)
        suspects = np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])
        seen: dict[str, Clip] = {}
        for clip in self[suspects]:
            if seen.setdefault(clip.key, clip) is not clip:
                return seen[clip.key], clip
        return None

    def key_order(self) -> np.ndarray:
        """The positions that sort the clips by key."""
        return self._keys.order(self._row_numbers(), len(self))

    def recording_order(self) -> np.ndarray:
        """The positions that put each recording's clips together, in the order of their starts.

        Recordings come by their first keys. So neither the rows' order nor the files' paths play a part.
        """
        key_ranks = np.argsort(self.key_order())
        _, recordings = np.unique(self._recording_hashes[self._rows], return_inverse=True)
        first_ranks = np.full(len(self), len(self))
        np.minimum.at(first_ranks, recordings, key_ranks)
        return np.lexsort((key_ranks, np.asarray(self._starts)[self._rows], first_ranks[recordings]))
