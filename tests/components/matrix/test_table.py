"""Runs every row of the table in docs/reference/matrix-operations.md."""

import ast
import importlib
import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from components import matrix
from components.backends.arena import Arena
from components.backends.devices import gpu_count
from components.backends.reference import Backend
from components.formats.files import network_from_text
from components.objectives.outputs import KeepOutput
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from components.planner.passes import StaleBufferError
from storage.codec.compressed import CompressedMatrix
from storage.kaldi.wire import Reader, Writer
from tests.components.matrix import loops
from tests.components.matrix.loops import D, K, N

DOC = Path(__file__).parents[3] / "docs/reference/matrix-operations.md"
_CELLS = [line.split("|")[1:3] for line in DOC.read_text().split("## Operations")[1].split("\n")[4:] if line]
FORMS = {names.split(",")[0].replace("`", "").strip(): form.strip(" `") for names, form in _CELLS}


def host_arrays():
    rng = np.random.default_rng(0)
    shapes = dict.fromkeys(("M", "A", "B", "C", "P", "host"), (N, D))
    shapes |= {"L": (N, K), "R": (K, D), "Q": (N, N), "G": (N, 2), "H": (N, 2), "T": (2, 3, 4)}
    shapes |= {"u": N, "v": D, "w": D, "flat": N * D, "lower": N * (N + 1) // 2}
    e = SimpleNamespace(**{name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()})
    e.A[0, :3] = e.A[2, 4] = e.C[1, 1:3] = e.L[1] = e.R[2, 1:] = 0
    e.A[1, 3:5] = e.C[1, 4] = 2.5  # a tie for the maximum
    e.P = np.exp(e.P) / np.exp(e.P).sum(axis=1, keepdims=True)
    e.Q += 5 * np.eye(N, dtype=np.float32)
    indexes = {
        "rows": [2, -1, 0, 2],
        "cols": [5, 0, -1, 3, 3, 1],
        "picks": [4, -1, 0, 4],
        "i": [3, 0, 3, 1],
        "j": [5, 2, 5, 0],
        "row_spans": [[1, 4], [-1, -1], [0, 2], [3, 1]],
        "col_spans": [[0, 6], [2, 2], [5, 6], [1, 3], [6, 6], [0, 1]],
    }
    return vars(e) | {name: np.array(values, np.int32) for name, values in indexes.items()}


ARRAYS = host_arrays()
BLOCKS = [ARRAYS["host"][:2, :4], ARRAYS["host"][1:, 4:]]
LISTS = SimpleNamespace(blocks=[b.tolist() for b in BLOCKS], **{k: v.tolist() for k, v in ARRAYS.items()})
EXPECTED = loops.expectations(LISTS)


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    if request.param == "cupy" and not gpu_count():
        pytest.skip("there is no GPU")
    return importlib.import_module(request.param)


def names_for(xp):
    sparse = importlib.import_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")
    e = SimpleNamespace(**{name: xp.array(array) for name, array in ARRAYS.items()})
    e.M, e.host = xp.pad(e.M, ((0, 0), (1, 1)))[:, 1:-1], ARRAYS["host"].copy()
    e.S, e.SL, e.SR = map(sparse.csr_matrix, (e.A, e.L, e.R))
    e.blocks, e.views = [xp.array(block) for block in BLOCKS], [e.B[2], None, e.C[0], e.B[0]]
    e.alpha, e.beta, e.p, e.rng = loops.ALPHA, loops.BETA, loops.POWER, xp.random.default_rng(0)
    e.compressed = CompressedMatrix.encode(np.arange(N * D, dtype=np.float32).reshape(N, D), 4)
    e.stream = io.BytesIO()
    e.reader, e.writer = Reader.open(io.BytesIO(b" [ 1 2\n 3 4.5 ]\n")), Writer.open(e.stream, True)
    e.ops, e.network = (
        Backend(xp),
        network_from_text("input name=input dim=6\noutput-layer name=output dim=3"),
    )
    return vars(e) | {"xp": xp, "np": np, "matrix": matrix, "Arena": Arena, "Executor": Executor}


def run(row, names):
    """The form's value, if it is an expression."""
    statements = ast.parse(FORMS[row]).body
    is_expression = len(statements) == 1 and isinstance(statements[0], ast.Expr)
    return (eval if is_expression else exec)(FORMS[row], names)


def to_host(value):
    return value.get() if hasattr(value, "get") else np.asarray(value)


def assert_same(value, expected, name):
    if isinstance(expected, tuple):
        for pair in zip(value, expected, strict=True):
            assert_same(*pair, name)
    elif expected is None:
        assert value is None
    else:
        assert to_host(value).shape == np.shape(expected), name
        np.testing.assert_allclose(to_host(value), expected, rtol=1e-5, atol=2e-6, err_msg=name)


@pytest.mark.parametrize("row", EXPECTED)
def test_form_equals_plain_loops_and_changes_nothing_else(row, xp):
    names, expected = names_for(xp), EXPECTED[row]
    changes = expected if isinstance(expected, dict) else {"value": expected}
    value = run(row, names)
    assert_same(value, changes.get("value"), "value")
    for name in ARRAYS:
        assert_same(names[name], changes.get(name, getattr(LISTS, name)), name)
    if row != "CuMatrix as a copy":
        assert getattr(value, "dtype", None) != np.float64, "float32 must stay float32"


@pytest.mark.parametrize("row", loops.views(LISTS))
def test_views_share_memory(row, xp):
    names = names_for(xp)
    view = run(row, names)
    view[...] = 99
    assert sum(int((names[name] == 99).sum()) for name in ARRAYS) == view.size


def check_draws(row, names, mean, variance):
    names["M"] = names["xp"].empty((200, 100), np.float32)
    run(row, names)
    draws = to_host(names["M"]).ravel().tolist()
    assert sum(draws) / len(draws) == pytest.approx(mean, abs=0.03)
    assert sum((x - mean) ** 2 for x in draws) / len(draws) == pytest.approx(variance, rel=0.05)


def check_address(row, names):
    first = run(row, names)
    names["M"] = names["M"][1:, 2:]
    assert run(row, names) - first == 4 * (D + 2 + 2)


def check_destroy(row, names):
    run(row, names)
    assert "M" not in names


def check_write(row, names):
    run(row, names)
    assert Reader.open(io.BytesIO(names["stream"].getvalue())).matrix().tolist() == LISTS.M


def check_storage(row, names):
    buffer = run(row, names)
    assert (buffer.shape, buffer.dtype, buffer.flags.c_contiguous) == ((4, 6), np.float32, True)
    assert isinstance(buffer, names["xp"].ndarray)


def check_debug_mode(row, names):
    batch = Minibatch(1, 4, 1, {"input": ARRAYS["A"][:, None]})
    assert_same(run(row, names).run(batch, KeepOutput()).fetch(), [[[-np.log(3)] * 3]] * 4, "output")
    names["network"].components["output.log-softmax"].forward = lambda site, x, y: None
    with pytest.raises(StaleBufferError):
        run(row, names).run(batch, KeepOutput())


OTHER_CHECKS = {
    "SetRandn": lambda row, names: check_draws(row, names, 0, 1),
    "SetRandUniform": lambda row, names: check_draws(row, names, 0.5, 1 / 12),
    "Data": check_address,
    "Destroy": check_destroy,
    "Write": check_write,
    "CreateTensorStorage": check_storage,
    "RecordUse": check_debug_mode,
}


@pytest.mark.parametrize("row", OTHER_CHECKS)
def test_form_with_no_fixed_value(row, xp):
    OTHER_CHECKS[row](row, names_for(xp))


def test_every_row_is_tested_and_every_function_has_a_row():
    assert len(FORMS) == len(_CELLS)
    assert set(FORMS) == set(EXPECTED) | set(OTHER_CHECKS)
    assert [name for name in matrix.__all__ if f"matrix.{name}(" not in DOC.read_text()] == []


@pytest.mark.parametrize(
    "form",
    [
        "matrix.row_range(M, 3, 2)",
        "matrix.row_range(M, -1, 1)",
        "matrix.col_range(M, 2, -1)",
        "matrix.submatrix(M, 0, 1, 4, 3)",
        "matrix.slice_axis(T, 0, 1, 1)",
        "matrix.slice_axis(T, 0, 0, 3)",
        "matrix.slice_axis(T, 0, 0, 1, 0)",
        "matrix.slice_axis(T, 0, 1, -2, -1)",
        "matrix.slice_axis(T, 3, 0, 1)",
        "matrix.select(T, 0, -1)",
        "matrix.strided_matrix(flat, 4, 4, 7)",
        "matrix.take_rows_clamped(A, 0, 4, 0, 4)",
        "matrix.gemm(M, L[:1], R)",
        "matrix.gemm_blocks(M, A, blocks)",
        "matrix.gemm_batched([M, A], [L], [R])",
        "matrix.add_blocks(M, L)",
        "matrix.add_to_rows(M, A[:1], rows)",
        "matrix.group_max(A, 4)",
        "matrix.unpack_lower(u)",
        "matrix.cholesky(-Q)",
        "matrix.set_rows_from_vector(M, u)",
    ],
)
def test_a_bad_range_or_shape_is_refused_before_any_change(form, xp):
    names = names_for(xp)
    with pytest.raises((IndexError, ValueError)):
        eval(form, names)
    assert_same(names["M"], LISTS.M, "M")


def test_nan_does_not_leak_from_what_is_skipped(xp):
    ones, rows = xp.ones((2, 2), np.float32), xp.array([-1, 1])
    spoilt = xp.array([[np.nan, np.inf], [1, 2]], np.float32)
    assert_same(matrix.take_rows(spoilt, rows), [[0, 0], [1, 2]], "gather")
    matrix.add_to_rows(ones, spoilt, rows)
    assert_same(ones, [[1, 1], [2, 3]], "scatter")
    matrix.gemm(spoilt, ones, ones)
    assert_same(spoilt, [[3, 4], [8, 11]], "product")


@pytest.mark.parametrize(
    ("power", "norms", "slopes"),
    [
        (0, [2, 0], None),
        (1, [7e30, 0], [1, -1, 0, 0, 0, 0]),
        (2, [5e30, 0], [0.6, -0.8, 0, 0, 0, 0]),
        (np.inf, [4e30, 0], [0, -1, 0, 0, 0, 0]),
    ],
)
def test_special_norms_of_huge_and_zero_groups(power, norms, slopes, xp):
    x = xp.array([[[3e30, -4e30, 0, 0, 0, 0]]], np.float32)
    y = matrix.group_pnorm(x, 2, power)
    assert_same(y, [[norms]], "norms")
    if slopes:
        assert_same(matrix.group_pnorm_backward(x, y, xp.ones_like(y), power), [[slopes]], "slopes")


def test_a_view_with_gaps_or_repeats_is_not_whole(xp):
    square = xp.zeros((3, 3))
    assert matrix.is_whole(square[::-1]) and matrix.is_whole(xp.broadcast_to(square, (2, 3, 3)))
    assert not matrix.is_whole(square[::2]) and not matrix.is_whole(xp.broadcast_to(square[0], (3, 3)))
