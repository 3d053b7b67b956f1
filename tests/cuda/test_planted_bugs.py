"""The host tests are worth something only if they fail on faulty code. Each bug here must make one fail."""
# ruff: noqa: E501 (one bug a line)

import faulthandler
import importlib
import multiprocessing
import os
import re
import resource
import signal
from pathlib import Path

import pytest

from components.backends.cuda import backend, cublas, source
from components.checks import operations as layers
from components.checks import updates
from components.checks.agreement import compare
from tests.cuda.harness import emulator
from tests.cuda.harness.planting import plant, tokens

pytestmark = [pytest.mark.cuda_host, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

FOLDER = Path(source.__file__).parent
SHAPE = (19, 9, 132)
FAILED = 3

# What it is: the file, its right text, the wrong text, and the case that must notice.
BUGS = {
    "wrong stride": ("copies.cu", "sources[term], source_pitch", "sources[term], dim", layers.copy_times),
    "read past the end": ("sweep.cuh", "inside = column < dim && ", "inside = ", layers.column_sums),
    "missing barrier": ("sweep.cuh", "[k]; __syncthreads();", "[k];", layers.column_sums),
    "short shuffle": ("prelude.cuh", "distance = 16", "distance = 8", updates.orthonormal_step),
    "divergent barrier": ("products.cu", "} __syncthreads(); }", "} if (inside) __syncthreads(); }", updates.precondition),
    "overwritten panel": ("products.cu", "} __syncthreads(); }", "} }", updates.precondition),
    "shared memory overrun": ("products.cu", "k < DEPTH; k++", "k <= DEPTH; k++", updates.precondition),
    "unwritten shared memory": ("prelude.cuh", "warp < warps", "warp < 32", layers.log_softmax),
    "swallowed NaN": ("layers.cu", "value < floor ? floor : value", "fmaxf(value, floor)", layers.normalize_not_finite),
    "mask left out of the sums": ("layers.cu", ", sums[1][k] *= kept[k]", "", layers.normalize),
    "last of tied peaks": ("softmax.cu", "values[k] > best.value", "values[k] >= best.value", layers.cross_entropy),
    "sign of L2": ("update.cu", "-2 * rate", "2 * rate", updates.update),
    "wrong quartile": ("chunks.cu", "(code > 192)", "(code > 193)", layers.decode_chunks),
    "one Jacobi sweep": ("jacobi.cuh", "MAX_SWEEPS 30", "MAX_SWEEPS 1", updates.refresh),
    "never straightened": ("natural_gradient.cu", "if (bent) orthonormalize(side);", "", updates.refresh_steep),
    "taps not interleaved": ("splice.cu", "interleaved ? taps : 1", "1", layers.splice),
    "blocks counted on": ("energy.cuh", ", *arrivals = 0", "", layers.sum_squares),
    "busy state cut short": ("chain.cu", "arc += AHEAD", "arc += 2 * AHEAD", layers.chain),
    "misaligned pack": ("sweep.py", "if aligned else 1", "", layers.scaled_copy),
    "too few blocks": ("sweep.py", "ceil_div(groups * batch, _LANES)", "groups * batch // _LANES", layers.normalize),
    "swapped arguments": ("backend.py", "norm.epsilon, norm.target_rms", "norm.target_rms, norm.epsilon", layers.normalize),
    "small scratch": ("backend.py", "self.scratch((3, sweep.dim),", "self.scratch((2, sweep.dim),", layers.normalize),
    "swapped transposes": ("cublas.py", "int(b_transposed), int(a_transposed)", "int(a_transposed), int(b_transposed)", layers.gemm),
    "leading dimension": ("cublas.py", "[c.dtype], ldc", "[c.dtype], n", layers.gemm),
    "TF32 where precise": ("backend.py", "and not precise", "", layers.gemm),
    "struct layout": ("natural_gradient.py", '["i4"] * 4', '["i4"] * 3 + ["i8"]', updates.refresh),
    "small dynamic shared memory": ("natural_gradient.py", "size * (size + 2)", "size * size", updates.refresh),
}  # fmt: skip


def text_of(name):
    (path,) = FOLDER.rglob(name)
    return path.read_text(encoding="utf-8")


def holds(case):
    ops = emulator.guard_scratch(backend.CudaBackend(emulator.HostDevice(), "tf32"))
    return compare(case, ops, [SHAPE], "tf32").holds


def try_bug(name, right, wrong, case):
    """In a child process, since the bug may crash it."""
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if name.endswith(".py"):
        for each in ("cublas.py", "sweep.py", "tables.py", "natural_gradient.py", "backend.py"):
            text = (FOLDER / each).read_text(encoding="utf-8")
            module = importlib.import_module(f"components.backends.cuda.{Path(each).stem}")
            exec(plant(text, right, wrong, python=True) if each == name else text, vars(module))
        emulator.Cublas = cublas.Cublas
    else:
        read = source.read_source
        source.read_source = lambda path: plant(read(path), right, wrong) if path.name == name else read(path)
    try:
        os._exit(0 if holds(case) else FAILED)
    except RuntimeError:  # from the emulator or from cuBLAS; any other error would be this test's own
        os._exit(FAILED)


def exit_code(*bug):
    child = multiprocessing.get_context("fork").Process(target=try_bug, args=bug)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode


@pytest.mark.parametrize("bug", BUGS)
def test_is_caught(bug):
    name, right, wrong, case = BUGS[bug]
    plant(text_of(name), right, wrong, name.endswith(".py"))  # so that a misfit is not taken for a catch
    assert holds(case)
    assert exit_code(*BUGS[bug]) in (FAILED, -signal.SIGSEGV, -signal.SIGABRT)


@pytest.mark.parametrize("bug", ["small scratch", "overwritten panel"])
def test_planting_nothing_fails_nothing(bug):
    name, right, _, case = BUGS[bug]
    assert exit_code(name, right, right, case) == 0


@pytest.mark.parametrize("bug", [bug for bug, (name, *_) in BUGS.items() if not name.endswith(".py")])
def test_a_bug_survives_harmless_edits(bug):
    def edited(text):
        text = re.sub(
            r"\b(source_pitch|inside|distance|warps|kept|best|rate|code|bent|DEPTH)\b", r"my_\1", text
        )
        return re.sub(r"//.*", "", text).replace(", ", ",  // a remark\n ").replace(" = ", "=")

    name, right, wrong, _ = BUGS[bug]
    words = [
        [token[0].removeprefix("my_") for token in tokens(plant(text, right, wrong))]
        for text in (text_of(name), edited(text_of(name)))
    ]
    assert words[0] == words[1] != [token[0] for token in tokens(text_of(name))]
