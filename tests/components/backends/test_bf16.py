"""bf16 on the CPU: choosing the instructions, whole steps, and the code for processors that this is not."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.cpu.products import processor
from components.backends.cpu.products.processor import Unit
from components.backends.reference import Backend
from components.checks import units
from components.checks.startup import open_backend
from components.checks.step import steady_weights
from runner.events import Notice
from tests.components import support
from tests.components.examples import ARCHITECTURES, EXAMPLES, architecture, network_around
from tests.training import interrupt, model_digest, train


def offer(monkeypatch, *offered):
    monkeypatch.setattr(units, "bf16_units", lambda: list(offered))


@pytest.mark.parametrize(
    ("precision", "offered", "name", "notice"),
    [
        ("bf16", [], "cpu", "has none of AVX512-BF16, AMX and Arm's BF16; falling back to float32"),
        ("auto", [], "cpu", None),
        ("auto", [Unit.PAIRS], "cpu-bf16-pairs", None),
        ("bf16", [Unit.PAIRS], "cpu-bf16-pairs", None),
        ("tf32", [Unit.PAIRS], "cpu", None),
    ],
)
def test_the_precision_follows_the_processor(monkeypatch, precision, offered, name, notice):
    offer(monkeypatch, *offered)
    ops = open_backend("cpu", precision)
    assert ops.name == name and [notice in each for each in ops.notices] == [True] * bool(notice)


def test_instructions_that_are_wrong_are_given_up(monkeypatch):
    offer(monkeypatch, Unit.PAIRS)
    sound = CpuBackend.gemm
    monkeypatch.setattr(
        CpuBackend,
        "gemm",
        lambda ops, c, a, b, alpha=1, *rest, **named: sound(ops, c, a, b, 1.001 * alpha, *rest, **named),
    )
    ops = open_backend("cpu", "auto")
    assert ops.name == "cpu" and "failed the start-up check" in ops.notices[0]


@pytest.mark.parametrize("unit", sorted({Unit.PAIRS, *processor.bf16_units()}))
@pytest.mark.parametrize("stride", [1, 3])
def test_a_step_is_rounded_and_stays_close(unit, stride):
    network, rng = support.tdnnf(), np.random.default_rng(0)
    network.weights.assign(steady_weights(network))
    batches = [support.random_batch(network, rng, 24, stride=stride) for _ in range(3)]
    tuned, plain = (
        support.train(network, batches, ops, debug=True) for ops in (CpuBackend(1, unit), Backend())
    )
    assert 1e-3 < support.relative_error(support.change(tuned), support.change(plain)) < 0.05
    assert not any((side.basis.view(np.uint32) % (1 << 16)).any() for side in tuned.preconditioners.all)


@pytest.mark.parametrize("example", [*EXAMPLES, *ARCHITECTURES])
def test_every_component_trains_on_bf16_activations(example):
    is_whole = example in ARCHITECTURES
    network, rng = (architecture if is_whole else network_around)(example), np.random.default_rng(0)
    batches = [support.random_batch(network, rng, 5, stride=3 if is_whole else 1) for _ in range(2)]
    unit = (processor.bf16_units() or [Unit.PAIRS])[0]
    changes = (
        support.change(support.train(network, batches, ops)) for ops in (CpuBackend(1, unit), Backend())
    )
    assert support.relative_error(*changes) < (0.3 if is_whole else 0.1)  # as on a GPU


def test_a_resume_is_byte_identical(monkeypatch, tiny, tmp_path):
    offer(monkeypatch, *processor.bf16_units() or [Unit.PAIRS])
    record = train(tiny, tmp_path / "whole", precision="auto")
    train(tiny, interrupt(tiny, tmp_path / "resumed", precision="auto"), precision="auto")
    assert "bf16" in record["facts"]["backend"]
    assert model_digest(tmp_path / "whole") == model_digest(tmp_path / "resumed")


def test_training_says_once_that_it_falls_back(monkeypatch, tiny, tmp_path, caplog):
    offer(monkeypatch)
    events = []
    train(tiny, tmp_path / "run", events.append, precision="bf16")
    said = caplog.text + "".join(event.text for event in events if isinstance(event, Notice))
    assert said.count("falling back to float32") == 1


def run_script(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not processor.IS_X86 or not shutil.which("gcc"), reason="needs gcc on x86-64")
@pytest.mark.skipif("amx-tile" in processor.FEATURES, reason="the other tests run on the real AMX")
def test_amx_code_on_an_emulator(tmp_path):
    library, source = tmp_path / "amx.so", Path(__file__).with_name("amx_emulator.c")
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", "-ftls-model=global-dynamic", source, "-o", library], check=True
    )
    script = f"""
import ctypes, tests.conftest
from tests.components.backends import test_cpu_products as products
(emulator := ctypes.CDLL({str(library)!r})).install()
products.test_products(products.Unit.AMX)
products.test_a_product_with_no_scale(products.Unit.AMX, 1.0)
products.test_threads_share_a_product(products.Unit.AMX, True)
print(ctypes.c_long.in_dll(emulator, "products").value)
"""
    assert int(run_script(script)) > 10_000


@pytest.mark.skipif(not processor.IS_X86, reason="LLVM compiles for this family of processors alone")
def test_avx512_bf16_code_compiles_with_its_sums_in_registers(tmp_path):
    script = """
import numba
from components.backends.cpu.products import moves, tiles
numbers = lambda count: numba.types.UniTuple(numba.int64, count)

@numba.njit((numbers(4), numbers(7), numba.types.UniTuple(numba.float32, 2), numbers(3)))
def both(c, operands, scales, queue):
    moves.finish_bf16(c, scales)
    tiles.multiply_pairs(c, operands, scales, queue)

print(both.inspect_asm(both.signatures[0]))
"""
    features = "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512vl,+avx512bf16"
    code = run_script(
        script, NUMBA_CPU_NAME="znver4", NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path)
    )
    dots = [line for line in code.splitlines() if "vdpbf16ps" in line]
    assert len(dots) >= 6 * (1 + 2 + 3 + 4) and "vcvtneps2bf16" in code
    assert not any("%rsp" in line for line in dots)
