"""Kaldi's wire format, binary and text: tokens, numbers, vectors and matrices."""

from __future__ import annotations

import builtins
import io
import re
import struct
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from storage.codec.compressed import EMPTY, HEADER, TOKENS, CompressedMatrix, payload_size
from storage.errors import InputError, error_context
from storage.io.streams import open_input

BINARY_MARKER = b"\0B"
MAX_TOKEN_BYTES = 1 << 16
MAX_OBJECT_BYTES = 2_000_000_000

_READ_AHEAD = 1 << 12
_PIPE_READ_BYTES = 1 << 26
_SPACE = re.compile(rb"\s")
_NOT_SPACE = re.compile(rb"\S")
_WORD = re.compile(rb"\s*+(\S{1,1000}+) ")
_TOKEN_END = re.compile(rb"[\s\]]")
_NEWLINE = re.compile(rb"\n")
_CLOSE = re.compile(rb"\]")
_INTEGERS = {1: "<b", 2: "<h", 4: "<i", 8: "<q", 255: "<B", 254: "<H", 252: "<I", 248: "<Q"}
_FLOATS = {4: "<f", 8: "<d"}
_MATRICES: dict[bytes, np.dtype] = {b"FM ": np.dtype("<f4"), b"DM ": np.dtype("<f8")}
_VECTORS: dict[bytes, np.dtype] = {b"FV ": np.dtype("<f4"), b"DV ": np.dtype("<f8")}
_SHAPE = struct.Struct("<bibi")


def _quoted(data: bytes | str) -> str:
    """The start of `data`, quoted for an error message."""
    return repr(data[:40]).removeprefix("b") if data else "the end of the file"


def _decode_utf8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise InputError(f"expected UTF-8 text, found {_quoted(data)}") from None


def _stream_size(stream: BinaryIO) -> int | None:
    """The stream's length, or None where finding it is not cheap."""
    if not isinstance(stream, io.BufferedReader | io.FileIO | io.BytesIO) or not stream.seekable():
        return None
    here = stream.tell()
    size = stream.seek(0, io.SEEK_END)
    stream.seek(here)
    return size


def parse_numbers(text: bytes, dtype: DTypeLike) -> np.ndarray:
    """Parse numbers that are separated by white space. The InputError names the first bad one."""
    words = text.split()
    try:
        with np.errstate(over="ignore"):
            return np.array(words, dtype)
    except (ValueError, OverflowError):
        if len(words) == 1:
            kind = "a 32-bit integer" if np.dtype(dtype).kind == "i" else "a number"
            raise InputError(f"expected {kind}, found {_quoted(words[0])}") from None
        return np.concatenate([parse_numbers(word, dtype) for word in words])


def _parse_matrix(text: bytes, dtype: DTypeLike) -> np.ndarray:
    """Parse the text between a matrix's brackets."""
    lines = [line for line in text.replace(b";", b"\n").splitlines() if line and not line.isspace()]
    if not lines:
        return np.zeros((0, 0), dtype)
    try:
        return np.loadtxt(lines, dtype, comments=None, ndmin=2)
    except ValueError as error:
        width = len(lines[0].split())
        for number, line in enumerate(lines, 1):
            try:
                count = len(parse_numbers(line, dtype))
            except InputError as row_error:
                raise BadRow(f"row {number}: {row_error}") from None
            if count != width:
                raise BadRow(f"row {number} has {count} numbers, but row 1 has {width}") from None
        raise BadRow(str(error)) from None


class BadRow(InputError):
    """A text matrix was read to its closing bracket and then refused, so the next object can be read."""


class Reader:
    """Reads Kaldi objects. It reads ahead, so use one Reader for the life of a stream."""

    def __init__(self, stream: BinaryIO, binary: builtins.bool) -> None:
        self.binary = binary
        self._stream = stream
        self._size = _stream_size(stream)
        self._buffer = b""
        self._position = 0
        self._buffer_end = 0 if self._size is None else stream.tell()

    @classmethod
    def open(cls, stream: BinaryIO) -> Reader:
        """Make a Reader for a whole file, in the mode that its first bytes announce."""
        reader = cls(stream, False)
        reader.skip(BOM_UTF8)
        reader.detect_mode()
        return reader

    def detect_mode(self) -> None:
        """Start an object: binary if the marker is next, and otherwise text."""
        self.binary = self.skip(BINARY_MARKER)

    def tell(self) -> builtins.int:
        return self._buffer_end - len(self._buffer) + self._position

    def seek(self, offset: builtins.int) -> None:
        if self._size is not None and offset > self._size:
            raise InputError(f"the file has only {self._size} bytes")
        start = self._buffer_end - len(self._buffer)
        if start <= offset <= self._buffer_end:
            self._position = offset - start
        else:
            self._stream.seek(offset)
            self._buffer = b""
            self._position = 0
            self._buffer_end = offset

    def _fill(self, count: builtins.int) -> builtins.bool:
        """Read up to `count` more bytes ahead, or a block if that is more. Returns False at the end."""
        more = self._stream.read(max(count, _READ_AHEAD))
        self._buffer = self._buffer[self._position :] + more
        self._position = 0
        self._buffer_end += len(more)
        return len(more) > 0

    def _find(self, pattern: re.Pattern, limit: builtins.int, what: str) -> builtins.int:
        """How far ahead the one-byte `pattern` next matches, or how far the end is."""
        searched = 0
        while not (match := pattern.search(self._buffer, self._position + searched)):
            searched = len(self._buffer) - self._position
            if searched > limit:
                raise InputError(f"{what} is longer than {limit} bytes: {_quoted(self.peek(40))}")
            if not self._fill(searched):
                return searched
        return match.start() - self._position

    def peek(self, count: builtins.int) -> builtins.bytes:
        """The next `count` bytes, or fewer at the end."""
        while len(self._buffer) - self._position < count and self._fill(count):
            pass
        return self._buffer[self._position : self._position + count]

    def skip(self, prefix: builtins.bytes) -> builtins.bool:
        """Consume `prefix` if it is next, and return whether it was."""
        is_next = self.peek(len(prefix)) == prefix
        if is_next:
            self._position += len(prefix)
        return is_next

    def _check_left(self, count: builtins.int) -> None:
        """Refuse a size that the file cannot hold, before any memory is taken for it."""
        if self._size is not None and count > (left := self._size - self.tell()):
            raise InputError(f"the file is cut short: {count} bytes are needed, and {left} are left")
        if not 0 <= count <= MAX_OBJECT_BYTES:
            raise InputError(f"a header claims {count} bytes; the limit is {MAX_OBJECT_BYTES}")

    def read(self, count: builtins.int = 1, /) -> builtins.bytes:
        """Read exactly `count` bytes. This name serves libraries that want a file."""
        return self.bytes(count)

    def bytes(self, count: builtins.int) -> builtins.bytes:
        """Read exactly `count` bytes, or raise an InputError."""
        if len(self._buffer) - self._position < count < _READ_AHEAD:
            self._fill(count)
        if 0 <= count <= len(self._buffer) - self._position:
            self._position += count
            return self._buffer[self._position - count : self._position]
        self._check_left(count)
        pieces = []
        have = len(self._buffer) - self._position
        if self._size is None:
            pieces.append(self._buffer[self._position :])
        else:  # Reading these few bytes again saves joining them to the many.
            self._buffer_end = self._stream.seek(self.tell())
            have = 0
        self._buffer = b""
        self._position = 0
        while have < count:
            # A pipe has no known length, so memory is taken only as the data arrives.
            if not (piece := self._stream.read(min(count - have, self._size or _PIPE_READ_BYTES))):
                raise InputError(f"the file is cut short: {count} bytes are needed, and {have} are left")
            pieces.append(piece)
            have += len(piece)
            self._buffer_end += len(piece)
        return b"".join(pieces)

    def _peek_word(self, end: re.Pattern = _SPACE) -> builtins.bytes:
        """Skip white space, and return the bytes up to `end` without consuming them."""
        spaces = self._find(_NOT_SPACE, MAX_OBJECT_BYTES, "a run of spaces")
        self._position += spaces
        return self.peek(self._find(end, MAX_TOKEN_BYTES, "a token"))

    def peek_token(self) -> str:
        """The next token, or '' at the end. Nothing is consumed, and binary data is no error."""
        if not self.binary:
            return self._peek_word().decode(errors="replace")
        spaces = self._find(_NOT_SPACE, MAX_TOKEN_BYTES, "a run of spaces")
        return b"".join(self.peek(spaces + 256).split(None, 1)[:1]).decode(errors="replace")

    def word(self) -> builtins.bytes:
        """Read the next token as bytes, or b'' at the end."""
        if match := _WORD.match(self._buffer, self._position):
            self._position = match.end()
            return match[1]
        word = self._peek_word()
        self._position += len(word)
        # One separator goes with the token. A text record with no value needs its line end.
        if self.peek(1) in (b" ", b"\t") or (self.binary and self.peek(1)):
            self._position += 1
        return word

    def token(self) -> str:
        """Read the next token. The end of the file is an InputError."""
        if not (word := self.word()):
            raise InputError("the file is cut short: expected a token")
        return _decode_utf8(word)

    def accept(self, token: str) -> builtins.bool:
        """Consume `token` if it is next, and return whether it was."""
        is_next = self.peek_token() == token
        if is_next:
            self.token()
        return is_next

    def expect(self, *tokens: str) -> None:
        """Consume each of `tokens` in turn."""
        for token in tokens:
            if not self.accept(token):
                raise InputError(f"expected {token}, found {_quoted(self.peek_token())}")

    def line(self) -> str:
        """Read the rest of the line, and return it without its end; '' at the end of the file."""
        line = self.bytes(self._find(_NEWLINE, MAX_OBJECT_BYTES, "a line"))
        self.skip(b"\n")
        if b"\r" in line.strip():
            raise InputError("expected LF or CRLF line ends, found CR alone")
        return _decode_utf8(line).removesuffix("\r")

    def _number(self, layouts: dict[builtins.int, str], parse: type, what: str) -> builtins.int:
        """Read a number. In binary, its first byte chooses among `layouts`; text goes to `parse`."""
        if self.binary:
            size = self.peek(1)
            if not size or size[0] not in layouts:
                raise InputError(f"expected {what}, found {_quoted(self.peek(16))}")
            layout = layouts[size[0]]
            return struct.unpack_from(layout, self.bytes(1 + struct.calcsize(layout)), 1)[0]
        word = self._peek_word(_TOKEN_END)
        try:
            value = parse(word)
        except ValueError:
            raise InputError(f"expected {what}, found {_quoted(word or self.peek(1))}") from None
        self._position += len(word)
        return value

    def int(self) -> builtins.int:
        return self._number(_INTEGERS, int, "an integer")

    def float(self) -> builtins.float:
        return self._number(_FLOATS, float, "a number")

    def bool(self) -> builtins.bool:
        letter = self.peek(1) if self.binary else self._peek_word()[:1]
        if letter not in (b"T", b"F"):
            raise InputError(f"expected T or F, found {_quoted(self.peek(16))}")
        self._position += 1
        return letter == b"T"

    def _bracketed(self, what: str) -> builtins.bytes:
        """Read `[ ... ]`, and return the text between the brackets."""
        spaces = self._find(_NOT_SPACE, MAX_OBJECT_BYTES, "a run of spaces")
        self._position += spaces
        if not self.skip(b"["):
            raise InputError(f"expected {what}, found {_quoted(self.peek(16))}")
        text = self.bytes(self._find(_CLOSE, MAX_OBJECT_BYTES, what))
        if not self.skip(b"]"):
            raise InputError(f"the file is cut short: {what} has no closing ]")
        return text

    def _array(self, dtype: np.dtype, count: builtins.int) -> np.ndarray:
        return np.frombuffer(self.bytes(count * dtype.itemsize), dtype).copy()

    def wrong_kind(self, expected: str) -> InputError:
        """The error to raise when the next object is not the `expected` one. It says what is there."""
        head = self.peek(16)
        if head[:3] in _VECTORS:
            return InputError(f"expected {expected}, found a vector")
        if head[:3] in _MATRICES or head.startswith(TOKENS):
            return InputError(f"expected {expected}, found a matrix")
        if head[:1] == b"\4":
            return InputError(f"expected {expected}, found integers, such as an alignment")
        return InputError(f"expected {expected}, found {_quoted(head)}")

    def int_vector(self) -> np.ndarray:
        if not self.binary:
            return parse_numbers(self._bracketed("a list of integers"), np.int32)
        if not self.skip(b"\4"):
            raise self.wrong_kind("a list of integers")
        return self._array(np.dtype("<i4"), *struct.unpack("<i", self.bytes(4)))

    def int_pairs(self) -> np.ndarray:
        """Read a vector of pairs of integers, as an array of (pairs, 2)."""
        if not self.binary:
            numbers = parse_numbers(self._bracketed("pairs of integers").replace(b",", b" "), np.int32)
        elif self.skip(b"\4"):
            numbers = self._array(np.dtype("<i4"), 2 * struct.unpack("<i", self.bytes(4))[0])
        else:
            raise self.wrong_kind("pairs of integers")
        if len(numbers) % 2:
            raise InputError("the last pair of integers is cut short")
        return numbers.reshape(-1, 2)

    def vector(self, text_dtype: DTypeLike = np.float32) -> np.ndarray:
        """Read a vector. A binary one keeps its type, and text is parsed as `text_dtype`."""
        if not self.binary:
            return parse_numbers(self._bracketed("a vector"), text_dtype)
        if self.peek(3) not in _VECTORS:
            raise self.wrong_kind("a vector")
        return self._array(_VECTORS[self.bytes(3)], self.int())

    def matrix(self, text_dtype: DTypeLike = np.float32) -> np.ndarray:
        """Read a matrix as a writable array, decoding it if it is compressed."""
        stored = self.stored_matrix(text_dtype)
        return stored.decode() if isinstance(stored, CompressedMatrix) else np.require(stored, None, "W")

    def _matrix_header(self) -> tuple[builtins.bytes, builtins.int, builtins.int, builtins.int]:
        """Read a binary matrix's header. Returns its bytes, the rows, the columns and the data's size."""
        head = self.peek(4)
        if (dtype := _MATRICES.get(head[:3])) is not None:
            header = self.bytes(3 + _SHAPE.size)
            row_bytes, rows, column_bytes, columns = _SHAPE.unpack_from(header, 3)
            if row_bytes != 4 or column_bytes != 4 or rows < 0 or columns < 0:
                raise InputError("the matrix's header is damaged")
            return header, rows, columns, rows * columns * dtype.itemsize
        if not head.startswith(TOKENS):
            raise self.wrong_kind("a matrix")
        token = head[: head.index(b" ") + 1]
        header = self.bytes(len(token) + HEADER.size)
        _, _, rows, columns = HEADER.unpack_from(header, len(token))
        if columns == 0:
            self.skip(bytes(4))  # Kaldi writes an empty matrix with four bytes too many.
            return EMPTY, 0, 0, 0
        return header, rows, columns, payload_size(token, rows, columns)

    def stored_matrix(self, text_dtype: DTypeLike = np.float32) -> np.ndarray | CompressedMatrix:
        """Read a matrix as the file holds it: still compressed, or as an array that may be read-only."""
        if not self.binary:
            return _parse_matrix(self._bracketed("a matrix"), text_dtype)
        header, rows, columns, size = self._matrix_header()
        if (dtype := _MATRICES.get(header[:3])) is None:
            return CompressedMatrix(header + self.bytes(size))
        return np.ndarray((rows, columns), dtype, self.bytes(size))

    def skip_matrix(self) -> builtins.int:
        """Pass over a binary matrix in a file, and return how many numbers it holds."""
        _, rows, columns, size = self._matrix_header()
        self._check_left(size)
        self.seek(self.tell() + size)
        return rows * columns


class Writer:
    """Writes Kaldi objects. Text holds enough digits to read back every value exactly."""

    def __init__(self, stream: BinaryIO, binary: builtins.bool) -> None:
        self.binary = binary
        self._stream = stream

    @classmethod
    def open(cls, stream: BinaryIO, binary: builtins.bool) -> Writer:
        """Make a Writer for a new file or table entry, and write the marker if it is binary."""
        if binary:
            stream.write(BINARY_MARKER)
        return cls(stream, binary)

    def bytes(self, data: builtins.bytes | memoryview) -> None:
        self._stream.write(data)

    def token(self, *tokens: str) -> None:
        for token in tokens:
            self.bytes(f"{token} ".encode())

    def newline(self) -> None:
        """End the line in text mode. In binary, write nothing."""
        if not self.binary:
            self.bytes(b"\n")

    def int(self, value: builtins.int) -> None:
        self.bytes(struct.pack("<bi", 4, value) if self.binary else b"%d " % value)

    def float(self, value: builtins.float) -> None:
        self.bytes(struct.pack("<bf", 4, value) if self.binary else f"{np.float32(value)!s} ".encode())

    def double(self, value: builtins.float) -> None:
        self.bytes(struct.pack("<bd", 8, value) if self.binary else f"{float(value)!r} ".encode())

    def bool(self, value: builtins.bool) -> None:
        self.bytes((b"T" if value else b"F") + (b"" if self.binary else b" "))

    def int_vector(self, values: Iterable[builtins.int]) -> None:
        array = np.array(values if isinstance(values, np.ndarray) else list(values), "<i4")
        if self.binary:
            self.bytes(struct.pack("<bi", 4, len(array)) + array.tobytes())
        else:
            self.bytes(b"[ " + b"%d " * len(array) % tuple(array.tolist()) + b"]\n")

    def int_pairs(self, pairs: ArrayLike) -> None:
        array = np.array(pairs, "<i4")
        if self.binary:
            self.bytes(struct.pack("<bi", 4, len(array)) + array.tobytes())
        else:
            self.bytes(b"[ " + b"%d,%d " * len(array) % tuple(array.ravel().tolist()) + b"]\n")

    def vector(self, values: ArrayLike) -> None:
        """Write a vector: a float64 array as doubles, and anything else as floats."""
        array, letter, digits = _real_format(values)
        if self.binary:
            self.bytes(letter + b"V " + struct.pack("<bi", 4, len(array)) + array.tobytes())
        else:
            self.bytes(b" [ " + digits * len(array) % tuple(array.tolist()) + b"]\n")

    def matrix(self, values: ArrayLike | CompressedMatrix) -> None:
        """Write a matrix: a float64 array as doubles, and any other array as floats.

        A CompressedMatrix stays compressed in binary, and is decoded for text.
        """
        if isinstance(values, CompressedMatrix):
            return self.bytes(values.blob) if self.binary else self.matrix(values.decode())
        array = _real_format(values)[0]
        self.matrix_rows(array.shape if array.size else (0, 0), [array])

    def matrix_rows(self, shape: tuple[builtins.int, ...], blocks: Iterable[np.ndarray]) -> None:
        """Write a matrix that comes as one or more blocks of rows, all of one type."""
        rows, columns = shape if all(shape) else (0, 0)
        for index, (block, letter, digits) in enumerate(map(_real_format, blocks)):
            if index == 0:
                self.bytes(letter + b"M " + _SHAPE.pack(4, rows, 4, columns) if self.binary else b" [")
            if rows and self.binary:
                self.bytes(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
            elif rows:
                layout = b"\n  " + digits * columns
                self.bytes(b"".join(layout % tuple(row.tolist()) for row in block))
        if not self.binary:
            self.bytes(b"]\n" if rows else b" ]\n")


def _real_format(values: ArrayLike) -> tuple[np.ndarray, bytes, bytes]:
    """The values as an array, the letter of Kaldi's token for its type, and its format in text."""
    if isinstance(values, np.ndarray) and values.dtype == np.float64:
        return values, b"D", b"%.17g "
    return np.asarray(values, "<f4"), b"F", b"%.9g "


def read_matrix_file(path: str | Path) -> np.ndarray:
    """Read a file that holds one matrix, such as lda.mat."""
    with open_input(path) as stream, error_context(path):
        return Reader.open(stream).matrix()


def read_vector_file(path: str | Path) -> np.ndarray:
    with open_input(path) as stream, error_context(path):
        return Reader.open(stream).vector()
