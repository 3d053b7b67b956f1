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
from components.checks.step import compare_steps, medley, random_minibatch, take_step, tdnnf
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


def _line(label: str, text: str) -> None:
    print(f"{label:<24}{text}", flush=True)


def _judge(name: str, check: Callable[[], Agreement]) -> bool:
    try:
        agreement = check()
    except Exception as error:  # the other checks may still tell where the fault lies
        _line(f"  {name}", f"FAILED  {type(error).__name__}: {error}")
        return False
    verdict = "ok" if agreement.holds else "FAILED"
    _line(f"  {name}", f"{verdict:<8}error {agreement.error:.1e}, limit {agreement.tolerance:.0e}")
    return agreement.holds


def check_backend(ops: Backend) -> bool:
    """Print how each operation, and a whole step, agrees with the reference on the host."""

    precision = ops.precision

    def step(network: Network) -> Agreement:
        return compare_steps(take_step(ops, network), take_step(Backend(), network), precision)

    _line("backend", f"{ops.name}, {precision}")
    verdicts = [
        _judge(case.__name__, functools.partial(compare, case, ops, _SHAPES, precision))
        for case in (*operations.CASES, *updates.CASES)
    ]
    verdicts.append(_judge("training step", lambda: step(tdnnf(96, 32, 1, 50))))
    return all([*verdicts, _judge("other architectures", lambda: step(medley())), not ops.notices])


def measure_speed(ops: Backend, sizes: tuple[int, int, int, int], chunks: int, frames: int) -> str:
    network, rng = tdnnf(*sizes), np.random.default_rng(0)
    batch = random_minibatch(network, chunks, frames)
    with ops.active():
        trainer = Trainer(Executor(network, ops), CrossEntropy())
        for steps in (EAGER_STEPS + 8, _TIMED_STEPS):  # the first lot records and captures every program
            began = time.perf_counter()
            for _ in range(steps):
                trainer.step(batch, StepSettings(1e-5), rng)
            trainer.executor.take_totals(trainer.objective)
            seconds = (time.perf_counter() - began) / steps
    return (
        f"{chunks * frames / seconds:,.0f} frames/s, {1000 * seconds:.1f} ms a step"
        f" ({sizes[2]} TDNN-F layers of {sizes[0]}/{sizes[1]}, {chunks} x {frames} frames, natural gradient)"
    )


def examine(device: str = "auto", precision: str = "tf32") -> bool:
    """Print the report, and return whether all is well."""
    if device not in DEVICES or precision not in PRECISIONS:
        raise InputError(f"--device takes {', '.join(DEVICES)}, and --precision {', '.join(PRECISIONS)}")
    device = device if device != "auto" else "cuda" if gpu_count() else "cpu"
    backends: list[Backend]
    if device == "cuda":
        gpu = open_device()
        from components.backends.cuda import CudaBackend
        from components.backends.cuda.launcher import ArrayTier

        # Both tiers as they are: the check at start-up would hide a faulty one behind the next.
        facts, backends = (
            gpu.describe(),
            [CudaBackend(gpu, precision_on(gpu.capability, precision)), ArrayTier(gpu)],
        )
    else:
        from components.backends.cpu.products.processor import bf16_units

        units = ", ".join(unit.name for unit in bf16_units())
        facts = {
            "device": f"CPU, {platform.machine()}, {os.cpu_count()} cores",
            "bf16": units or "none, so float32",
        }
        backends = [open_backend("cpu", precision if units else "fp32")]
    facts["Python"] = platform.python_version()
    facts |= {name: importlib.metadata.version(name) for name in ("NumPy", "SciPy", "Numba")}
    for label, fact in facts.items():
        _line(label, fact)
    verdicts = [check_backend(ops) for ops in backends]
    if verdicts[0]:
        sizes, minibatch = TIMED_SIZES[device]
        try:
            _line("speed", measure_speed(backends[0], sizes, *minibatch))
        except InputError as error:
            _line("speed", f"not measured: {error}")
    _line("verdict", "all agree" if all(verdicts) else "FAILED: see above")
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description="Check this machine's kernels against the reference.")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--precision", choices=PRECISIONS, default="tf32")
    try:
        sys.exit(0 if examine(**vars(parser.parse_args())) else 1)
    except InputError as error:
        parser.exit(2, f"descant: error: {error}\n")


if __name__ == "__main__":
    main()
