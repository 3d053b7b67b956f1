"""`descant doctor`, which `python -m components.doctor` runs with the numerical libraries alone."""

import argparse
import functools
import importlib.metadata
import os
import platform
import sys
import time
from collections.abc import Callable

import numpy as np

from components.backends.devices import gpu_count, open_device, precision_on
from components.backends.natural_gradient import EAGER_STEPS
from components.backends.reference import Backend
from components.checks import operations, updates
from components.checks.agreement import Agreement, compare
from components.checks.startup import PRECISIONS, open_backend
from components.checks.step import compare_steps, mixed_network, random_minibatch, take_step, tdnnf
from components.network.network import Network
from components.objectives.cross_entropy import CrossEntropy
from components.planner.execution import Executor
from components.training.trainer import StepSettings, Trainer
from storage.errors import InputError

DEVICES = ("auto", "cpu", "cuda")

_SHAPES = [(7, 5, 37), (19, 9, 132)]
# dim, bottleneck, layers and outputs; then chunks and frames
TIMED_SIZES = {"cpu": ((256, 64, 4, 512), (16, 50)), "cuda": ((1536, 160, 16, 6024), (64, 150))}
_TIMED_STEPS = 12


def _print_line(label: str, text: str) -> None:
    print(f"{label:<24}{text}", flush=True)


def _judge(name: str, check: Callable[[], Agreement]) -> bool:
    """Run one check, print its line, and return whether it passed."""
    try:
        agreement = check()
    except Exception as error:  # the other checks may still tell where the fault lies
        _print_line(f"  {name}", f"FAILED  {type(error).__name__}: {error}")
        return False
    verdict = "ok" if agreement.holds else "FAILED"
    _print_line(f"  {name}", f"{verdict:<8}error {agreement.error:.1e}, limit {agreement.tolerance:.0e}")
    return agreement.holds


def check_backend(ops: Backend) -> bool:
    """Print how each operation, and a whole step, agrees with the reference. Return whether all do."""
    precision = ops.precision

    def check_step(network: Network) -> Agreement:
        return compare_steps(take_step(ops, network), take_step(Backend(), network), precision)

    _print_line("backend", f"{ops.name}, {precision}")
    verdicts = [
        _judge(case.__name__, functools.partial(compare, case, ops, _SHAPES, precision))
        for case in (*operations.CASES, *updates.CASES)
    ]
    verdicts.append(
        _judge("training step", lambda: check_step(tdnnf(dim=96, bottleneck=32, layers=1, outputs=50)))
    )
    verdicts.append(_judge("other architectures", lambda: check_step(mixed_network())))
    return all(verdicts) and not ops.notices


def measure_speed(ops: Backend, sizes: tuple[int, int, int, int], chunks: int, frames: int) -> str:
    """Time the training steps of a TDNN-F, and return the report's line about it."""
    dim, bottleneck, layers, outputs = sizes
    network = tdnnf(dim, bottleneck, layers, outputs)
    rng = np.random.default_rng(0)
    batch = random_minibatch(network, chunks, frames)
    with ops.active():
        trainer = Trainer(Executor(network, ops), CrossEntropy())

        def seconds_per_step(steps: int) -> float:
            began = time.perf_counter()
            for _ in range(steps):
                trainer.step(batch, StepSettings(1e-5), rng)
            trainer.executor.take_totals(trainer.objective)  # waits for the device
            return (time.perf_counter() - began) / steps

        seconds_per_step(EAGER_STEPS + 8)  # records and captures every program
        seconds = seconds_per_step(_TIMED_STEPS)
    return (
        f"{chunks * frames / seconds:,.0f} frames/s, {1000 * seconds:.1f} ms a step"
        f" ({layers} TDNN-F layers of {dim}/{bottleneck}, {chunks} x {frames} frames, natural gradient)"
    )


def _open_gpu(precision: str) -> tuple[dict[str, str], list[Backend]]:
    """Return facts about the GPU, and its tuned and its reference backend.

    They skip the check at start-up, which would hide a faulty tier behind the next.
    """
    gpu = open_device()
    from components.backends.cuda import CudaBackend
    from components.backends.cuda.launcher import ArrayTier

    return gpu.describe(), [CudaBackend(gpu, precision_on(gpu.capability, precision)), ArrayTier(gpu)]


def _open_cpu(precision: str) -> tuple[dict[str, str], list[Backend]]:
    """Return facts about the processor, and its backend."""
    from components.backends.cpu.products.processor import bf16_units

    units = ", ".join(unit.name for unit in bf16_units())
    facts = {
        "device": f"CPU, {platform.machine()}, {os.cpu_count()} cores",
        "bf16": units or "none, so float32",
    }
    return facts, [open_backend("cpu", precision if units else "fp32")]


def examine(device: str = "auto", precision: str = "tf32") -> bool:
    """Print the report, and return whether all is well."""
    if device not in DEVICES or precision not in PRECISIONS:
        raise InputError(f"--device takes {', '.join(DEVICES)}, and --precision {', '.join(PRECISIONS)}")
    if device == "auto":
        device = "cuda" if gpu_count() else "cpu"
    facts, backends = _open_gpu(precision) if device == "cuda" else _open_cpu(precision)
    facts["Python"] = platform.python_version()
    facts |= {name: importlib.metadata.version(name) for name in ("NumPy", "SciPy", "Numba")}
    for label, fact in facts.items():
        _print_line(label, fact)
    verdicts = [check_backend(ops) for ops in backends]
    if verdicts[0]:
        sizes, minibatch = TIMED_SIZES[device]
        try:
            _print_line("speed", measure_speed(backends[0], sizes, *minibatch))
        except InputError as error:
            _print_line("speed", f"not measured: {error}")
    _print_line("verdict", "all agree" if all(verdicts) else "FAILED: see above")
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description="Check this machine's kernels against the reference.")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--precision", choices=PRECISIONS, default="tf32")
    arguments = parser.parse_args()
    try:
        sys.exit(0 if examine(arguments.device, arguments.precision) else 1)
    except InputError as error:
        parser.exit(2, f"descant: error: {error}\n")


if __name__ == "__main__":
    main()
