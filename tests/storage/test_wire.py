import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from descant import CompressedMatrix, InputError
from storage.kaldi.wire import Reader, Writer, read_matrix_file, read_vector_file

floats = st.floats(width=32, allow_nan=False)
integers = st.integers(-(2**31), 2**31 - 1)
values = st.one_of(
    st.tuples(st.just("token"), st.sampled_from(["<Dim>", "é", "</Nnet3>"])),
    st.tuples(st.just("int"), integers),
    st.tuples(st.just("float"), floats),
    st.tuples(st.just("bool"), st.booleans()),
    st.tuples(st.just("int_vector"), st.lists(integers, max_size=5)),
    st.tuples(st.just("vector"), arrays(np.float32, st.integers(0, 5), elements=floats)),
    st.tuples(st.just("matrix"), arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=floats)),
)


class Trickle(io.RawIOBase):
    """A pipe at its worst: one byte a read."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def read(self, size):
        return self.data.read(1)


@given(st.lists(values, max_size=8), st.booleans(), st.sampled_from([io.BytesIO, Trickle]))
def test_what_is_written_reads_back(items, binary, stream_type):
    writer = Writer.open(stream := io.BytesIO(), binary)
    for kind, value in items:
        getattr(writer, kind)(value)
    data = stream.getvalue()
    if not binary:
        data = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n").replace(b" ", b"\t ")
    reader = Reader.open(stream_type(data))
    for kind, value in items:
        found = getattr(reader, kind)()
        assert np.array_equal(np.float32(found) if kind == "float" else found, value)
    assert reader.peek_token() == ""


@given(
    st.binary(max_size=40), st.sampled_from([b"", b"[ ", b"\0B", b"\0BFM ", b"\0BCM ", b"\0BDV ", b"\0B\4"])
)
def test_junk_gives_a_value_or_an_input_error(junk, start):
    for kind in ("token", "int", "float", "bool", "int_vector", "vector", "matrix", "line"):
        try:
            assert getattr(Reader.open(io.BytesIO(start + junk)), kind)() is not None
        except InputError as error:
            assert str(error)
    valid = b"\0BFM " + struct.pack("<bibi2f", 4, 1, 4, 2, 0.5, -3)
    assert Reader.open(io.BytesIO(valid + junk)).matrix().tolist() == [[0.5, -3]]
    assert Reader.open(io.BytesIO(b"[ 1 2 ]" + junk)).int_vector().tolist() == [1, 2]


@pytest.mark.parametrize("stream_type", [io.BytesIO, Trickle])
@pytest.mark.parametrize("rows", [10**6, 2**31 - 1])
def test_a_huge_header_is_refused_before_allocating(stream_type, rows):
    with pytest.raises(InputError, match=r"cut short|limit"):
        Reader.open(stream_type(b"\0BFM " + struct.pack("<bibi", 4, rows, 4, 400) + bytes(9))).matrix()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"[\n 1 2\n 3\n ]", "row 2 has 1 numbers, but row 1 has 2"),
        (b"[\n 1 2\n 3 4,5 ]", "row 2: expected a number, found '4,5'"),
        (b"[\n 1 2\n", "no closing"),
        (b"\0BFV \4\0\0\0\0", "expected a matrix, found a vector"),
    ],
)
def test_a_bad_matrix_says_why(data, message):
    with pytest.raises(InputError, match=message):
        Reader.open(io.BytesIO(data)).matrix()


@pytest.mark.parametrize("extra", [0, 4])
def test_both_lengths_of_an_empty_compressed_matrix_are_read(extra):
    reader = Reader(io.BytesIO(CompressedMatrix().blob + bytes(extra) + b"next "), True)
    assert reader.matrix().shape == (0, 0) and reader.token() == "next"


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("theirs", ["true", "false"])
def test_files_pass_through_kaldi(kaldi, tmp_path, ours, theirs):
    matrix = np.arange(12, dtype=np.float32).reshape(3, 4) / 8
    with (tmp_path / "m").open("wb") as first, (tmp_path / "v").open("wb") as second:
        Writer.open(first, ours).matrix(matrix)
        Writer.open(second, ours).vector(matrix[1])
    kaldi(f"copy-matrix --binary={theirs} m m2 && copy-vector --binary={theirs} v v2", tmp_path)
    assert np.array_equal(read_matrix_file(tmp_path / "m2"), matrix)
    assert np.array_equal(read_vector_file(tmp_path / "v2"), matrix[1])


def test_old_mac_line_ends_are_named():
    reader = Reader.open(io.BytesIO(b"1 2\r\n3 4\rkey 5\r"))
    assert reader.line() == "1 2"
    with pytest.raises(InputError, match="CR alone"):
        reader.line()
