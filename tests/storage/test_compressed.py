import io
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from descant import CompressedMatrix, InputError
from storage.codec.compressed import decode_rows
from storage.kaldi.tables import TableWriter, read_table
from storage.kaldi.wire import Reader, Writer

KINDS = {
    "normal": lambda random, shape: random.normal(0, 10, shape),
    "constant": lambda random, shape: np.full(shape, random.choice([0, -3.5, 1e6])),
    "constant columns": lambda random, shape: np.ones(shape) * random.normal(size=shape[1]),
    "ties": lambda random, shape: random.integers(-2, 3, shape),
    "halves": lambda random, shape: random.integers(0, 511, shape) / 2,
    "heavy tails": lambda random, shape: random.standard_cauchy(shape) ** 3,
    "large offset": lambda random, shape: random.normal(10.0 ** random.integers(3, 8), 1, shape),
    "signed zeros": lambda random, shape: random.choice([0.0, -0.0, 1.0], shape),
    "unit": lambda random, shape: random.random(shape),
    "tiny": lambda random, shape: random.normal(0, 1e-38, shape),
}


def awkward_matrices():
    random = np.random.default_rng(0)
    for make in KINDS.values():
        for rows in [*range(1, 10), 17, 63, 64, 65, 300]:
            for dtype in (np.float32, np.float64):
                yield make(random, (rows, random.integers(1, 20))).astype(dtype)
    yield random.normal(size=(70_000, 2)).astype(np.float32)  # more rows than a 16-bit counter holds


def check_against_kaldi(kaldi, folder, matrices, method):
    with TableWriter(f"ark:{folder}/in.ark") as table:
        for i, matrix in enumerate(matrices):
            table.write(f"u{i}", matrix)
    kaldi(
        f"copy-feats --compress=true --compression-method={method} ark:in.ark ark:packed.ark && "
        "copy-feats ark:packed.ark ark:out.ark",
        folder,
    )
    packed = read_table(folder / "packed.ark", Reader.stored_matrix)
    decoded = read_table(folder / "out.ark", Reader.matrix)
    for matrix, (key, theirs), (_, values) in zip(matrices, packed, decoded, strict=True):
        ours = CompressedMatrix.encode(matrix, method)
        assert ours.blob == theirs.blob, key
        assert ours.decode().tobytes() == values.tobytes(), key


@pytest.mark.parametrize("method", range(1, 8))
def test_bytes_and_decoded_values_equal_kaldis(kaldi, tmp_path, method):
    check_against_kaldi(kaldi, tmp_path, list(awkward_matrices()), method)


def test_generated_matrices_equal_kaldis(kaldi, tmp_path):
    found = []
    shapes = st.tuples(st.integers(1, 12), st.integers(1, 10))
    values = st.floats(-(2.0**100), 2.0**100, width=32)
    given(st.lists(arrays(np.float32, shapes, elements=values), max_size=8))(
        lambda some: found.extend(some)
    )()
    assert len(found) > 50
    for method in (1, 2, 5):
        check_against_kaldi(kaldi, tmp_path, found, method)


@given(st.integers(1, 7), st.integers(1, 40), st.integers(1, 20), st.data())
def test_any_part_equals_that_part_of_the_whole(method, rows, columns, data):
    packed = CompressedMatrix.encode(np.random.default_rng(rows).normal(size=(rows, columns)), method)
    whole = packed.decode()
    top, height = data.draw(st.integers(-50, 50)), data.draw(st.integers(1, 60))
    left = data.draw(st.integers(0, columns - 1))
    width = data.draw(st.integers(1, columns - left))
    padded = whole[np.arange(top, top + height).clip(0, rows - 1)]
    block = padded[:, left : left + width]

    assert np.array_equal(packed.row(top % rows), whole[top % rows])
    assert np.array_equal(packed.column(left), whole[:, left])
    assert np.array_equal(packed.block(top, height, left, width, pad=True), block)
    part = packed.submatrix(top, height, left, width, pad=True)
    if packed.blob.startswith(b"CM ") and height < 8:
        assert part == CompressedMatrix.encode(block, 3)
    else:
        assert np.array_equal(part.decode(), block)

    batch = np.full((height, 3, columns), 7, np.float32)
    decode_rows(packed.blob, top, batch[:, 1])
    assert np.array_equal(batch[:, 1], padded) and (batch[:, ::2] == 7).all()
    decode_rows(packed.blob, top, transposed := np.empty((columns, height), np.float32).T)
    assert np.array_equal(transposed, padded)


def test_scaling_and_input_and_output():
    packed = CompressedMatrix.encode(np.random.default_rng(0).normal(size=(20, 3)))
    assert np.array_equal(packed.scaled(-2).decode(), -2 * packed.decode())
    assert packed.decode(np.float64).dtype == np.float64
    for matrix in (packed, CompressedMatrix()):
        for binary in (True, False):
            Writer.open(stream := io.BytesIO(), binary).matrix(matrix)
            back = Reader.open(io.BytesIO(stream.getvalue())).stored_matrix()
            assert back == matrix if binary else np.array_equal(back, matrix.decode())


@pytest.mark.parametrize("method", range(1, 8))
@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf, 1e39])
def test_a_value_that_is_not_finite_is_refused(method, bad):
    matrix = np.ones((30, 5))
    matrix[17, 3] = bad
    with pytest.raises(InputError, match="row 17, column 3"):
        CompressedMatrix.encode(matrix, method)


def test_misuse_never_reads_outside_the_blob():
    packed = CompressedMatrix.encode(np.ones((20, 3)))
    for blob, columns in [(packed.blob[:-1], 3), (packed.blob, 4), (packed.blob, 2), (b"", 3)]:
        with pytest.raises(InputError):
            decode_rows(blob, 0, np.empty((5, columns), np.float32))
    for block in [(-1, 2, 0, 1), (19, 2, 0, 1), (0, 1, 2, 2)]:
        with pytest.raises(IndexError):
            packed.block(*block)
    with pytest.raises(InputError, match="span"):
        CompressedMatrix.encode([[3e38, -3e38]])


def test_cached_kernels_load_without_numba_or_the_stores_dependencies():
    CompressedMatrix.encode([[1.0]])
    program = (
        "import sys, storage.kaldi.tables, storage.io.locations, descant;"
        "assert descant.CompressedMatrix.encode([[1, 2]]).decode().tolist() == [[1, 2]];"
        "print(*{'numba', 'zarr', 'obstore', 'google_crc32c'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ).strip() == b""
