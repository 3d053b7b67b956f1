"""The check at start-up, the errors that a user may meet, and the doctor."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from components import doctor
from components.backends import devices
from components.backends.cpu import CpuBackend
from components.backends.cuda import CudaBackend
from components.backends.cuda.launcher import ArrayTier
from components.checks import startup, tiers
from components.checks.step import random_minibatch, tdnnf
from components.formats.files import network_from_text
from components.layers.batch_norm import BatchNorm
from components.objectives.cross_entropy import CrossEntropy
from components.planner.execution import Executor
from components.training.trainer import StepSettings, Trainer
from storage.errors import InputError
from tests.cuda.harness.emulator import HostDevice

pytestmark = pytest.mark.cuda_host

TINY = """
input dim=6 name=input
relu-batchnorm-layer name=tdnn input=Append(-1,0,1) dim={dim}
output-layer name=output dim=8
"""


@pytest.fixture
def gpu(monkeypatch):
    """The reference tier is array code, so the arrays must be NumPy's."""
    device = HostDevice(numpy=True)
    monkeypatch.delenv(tiers.LIMIT_VARIABLE, raising=False)
    monkeypatch.setattr(startup, "open_device", lambda: device)
    return device


def start(precision="tf32"):
    return startup.open_backend("cuda", precision, network_from_text(TINY.format(dim=12)))


def fail(*arguments):
    raise RuntimeError("planted failure")


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_a_sound_device_gets_graphs_and_no_notice(gpu, precision, caplog):
    ops = start(precision)
    assert (ops.name, ops.precision, ops.notices, caplog.text) == ("cuda-graphs", precision, [], "")
    assert gpu.graphs_run and not ops.must_capture


def test_frozen_batch_norm_does_not_fail_right_kernels(gpu):
    network = tdnnf(16, 8, 8, 8)
    for component in network.components.values():
        if isinstance(component, BatchNorm):
            component.statistics[:] = [*[0.0] * 16, *[1e-3] * 16, 1.0]  # as small weights leave them
            component.fix_statistics()
    ops = startup.open_backend("cuda", "bf16", network)
    assert (ops.name, ops.notices) == ("cuda-graphs", [])


def test_a_network_that_cannot_be_trained_is_checked_through_another(gpu):
    network = network_from_text("input-node name=input dim=4\noutput-node name=output input=input")
    assert startup.open_backend("cuda", "fp32", network).name == "cuda-graphs"


@pytest.mark.parametrize(
    ("capture", "cause"), [(fail, "planted failure"), (lambda launches: launches[0], "is off by")]
)
def test_graphs_that_fail_or_are_wrong_are_given_up(gpu, capture, cause, caplog):
    gpu.capture = capture
    ops = start()
    (notice,) = ops.notices
    assert ops.name == "cuda-tuned" and cause in notice and f"WARNING: {notice}" in caplog.text


def test_a_wrong_kernel_leaves_the_reference_tier(gpu, monkeypatch):
    monkeypatch.setattr(CudaBackend, "column_sums", lambda ops, column, source: ops.fill(column, 0))
    ops = start()
    assert ops.name == "cuda-reference" and ["is off by" in notice for notice in ops.notices] == [True, True]


def test_a_fault_too_small_for_a_bfloat16_step_to_show_is_found(gpu, monkeypatch):
    sound = CudaBackend.scaled_copy

    def inflated(ops, target, source, scale=1.0, accumulate=False):
        sound(ops, target, source, scale * (1.03 if target.itemsize == 2 else 1), accumulate)

    monkeypatch.setattr(CudaBackend, "scaled_copy", inflated)
    assert "in bf16, scaled_copy is off" in start("bf16").notices[0]


def test_a_broken_reference_tier_does_not_take_the_tuned_one_with_it(gpu, monkeypatch):
    monkeypatch.setattr(ArrayTier, "normalize_forward", fail, raising=False)
    ops = start()
    assert ops.name == "cuda-graphs" and "against the host" in ops.notices[0]
    gpu.bind = fail
    with pytest.raises(InputError, match="no tier works"):
        start()


def test_a_fault_that_spoils_the_context_says_how_to_avoid_it(gpu, monkeypatch):
    gpu.bind = gpu.synchronize = fail
    with pytest.raises(InputError, match=f"planted failure.*set {tiers.LIMIT_VARIABLE}"):
        start()
    monkeypatch.setenv(tiers.LIMIT_VARIABLE, "reference")
    assert start().name == "cuda-reference"
    monkeypatch.setenv(tiers.LIMIT_VARIABLE, "fastest")
    with pytest.raises(InputError, match="must be one of graphs, tuned, reference"):
        start()


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        ((0, 0, 0), "sees none"),
        ((2, 12, 90), r"descant\[cuda12\]'"),
        ((1, 13, 75), r"descant\[cuda13\]'"),
        ((1, 13, 70), r"descant\[cuda12\]'"),
        ((1, 11, 80), "update"),
    ],
)
def test_no_gpu_or_no_cupy_is_a_clear_error(monkeypatch, driver, message, caplog):
    monkeypatch.setattr(devices, "ask_driver", lambda: devices.Driver(*driver))
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match=message):
        startup.open_backend("cuda")
    assert devices.gpu_count() == 0 and ("GPU is unused" in caplog.text) == bool(driver[0])


@pytest.mark.parametrize(
    ("driver", "missing", "message"),
    [
        ((1, 13, 90), "cublas", "cublas is missing.*cuda13"),
        ((1, 13, 70), "", "built for CUDA 13.*sm_70.*cuda12"),
    ],
)
def test_a_cupy_that_cannot_serve_leaves_the_gpu_unused(monkeypatch, driver, missing, message, caplog):
    from cuda import pathfinder

    def load(library):
        if library == missing:
            raise pathfinder.DynamicLibNotFoundError(library)

    monkeypatch.setattr(devices, "ask_driver", lambda: devices.Driver(*driver))
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", load)
    assert devices.gpu_count() == 0 and re.search(message, caplog.text)
    with pytest.raises(InputError, match=message):
        doctor.examine("cuda")


def test_the_precision_follows_the_card(gpu):
    assert start("auto").precision == "bf16"
    gpu.capability = 75
    assert [devices.precision_on(75, each) for each in ("auto", "tf32", "fp32")] == ["fp32"] * 3
    with pytest.raises(InputError, match="bf16 needs sm_80 or later, and this GPU is sm_75"):
        start("bf16")


def test_the_check_at_start_up_covers_the_chain_kernels(gpu, monkeypatch):
    sound = CudaBackend.chain

    def leakier(ops, problem, *rest):
        sound(ops, replace(problem, coefficients=replace(problem.coefficients, leaky_hmm=0.11)), *rest)

    monkeypatch.setattr(CudaBackend, "chain", leakier)
    assert "chain is off" in start().notices[0]


def record_step(memory, size):
    """With no kernel run: it is recording that takes the memory."""
    network, device = network_from_text(TINY.format(dim=1024)), HostDevice(memory=memory)
    device.bind = lambda *arguments: lambda: None
    ops = CudaBackend(device, "fp32")
    ops.gemm = lambda *arguments, **options: None
    with ops.active():
        trainer = Trainer(Executor(network, ops), CrossEntropy(), natural_gradient=False)
        trainer.step(random_minibatch(network, size, 100), StepSettings(0.01), np.random.default_rng(0))


def test_running_out_of_memory_names_a_minibatch_that_fits():
    with pytest.raises(InputError, match=r"out of memory on 64 chunks.*would fit") as raised:
        record_step(40 << 20, 64)
    size = int(re.search(r"--minibatch-size (\d+)", str(raised.value))[1])
    record_step(40 << 20, size)
    with pytest.raises(InputError, match="would fit"):
        record_step(40 << 20, size * 3 // 2)
    with pytest.raises(InputError, match="even --minibatch-size 1 does not fit"):
        record_step(8 << 20, 64)
    with pytest.raises(InputError, match="at any --minibatch-size"):
        record_step((1 << 20) + 1000, 64)


def test_the_doctor_examines_both_tiers_of_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "open_device", lambda: HostDevice(numpy=True))
    monkeypatch.setitem(doctor.TIMED_SIZES, "cuda", ((8, 4, 1, 8), (2, 5)))
    assert doctor.examine("cuda", "bf16")
    report = capsys.readouterr().out
    for expected in ("emulated", "cuda-graphs, bf16", "cuda-reference, fp32", "frames/s"):
        assert expected in report
    assert len(re.findall(r"  normalize +ok", report)) == 2


def test_the_doctor_fails_on_a_disagreement(monkeypatch, capsys):
    monkeypatch.setattr(CpuBackend, "set_rows", lambda ops, target, column: ops.fill(target, 0.0))
    monkeypatch.setattr(sys, "argv", ["doctor", "--device", "cpu"])
    with pytest.raises(SystemExit, match="1"):
        doctor.main()
    assert re.search(r"set_rows +FAILED", capsys.readouterr().out)


def test_the_doctor_needs_only_the_numerical_libraries():
    script = (
        "import runpy, sys;"
        "sys.modules.update(dict.fromkeys('ray zarr mlflow pydantic typer cupy obstore'.split()));"
        "runpy.run_module('components.doctor', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "all agree" in done.stdout and "frames/s" in done.stdout, done.stderr
