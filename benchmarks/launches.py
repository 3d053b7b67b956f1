"""Count the launches of a recorded CUDA step, and the bytes that they touch. It needs no GPU.

    python -m benchmarks.launches tdnnf-1536 --precision tf32

Each array counts once for each launch that takes it, and twice if a product adds to it. Caches are ignored.
"""

import argparse
from collections import Counter
from types import SimpleNamespace

import numpy as np

from benchmarks.step import SHAPES, Work
from components.backends.cuda import CudaBackend
from components.backends.natural_gradient import EAGER_STEPS

BYTES_A_SECOND = 2.9e12  # about an H100's, like the next
SECONDS_A_LAUNCH = 2e-6


class PaperDevice:
    """It runs nothing, so its memory is never touched."""

    xp = np
    multiprocessors = 132
    shared_bytes = 227 << 10
    capability = 90
    empty = staticmethod(np.empty)
    copy_out = staticmethod(np.copy)
    cublas = SimpleNamespace(gemm=lambda *arguments, **options: None)

    def address(self, array: np.ndarray) -> int:
        return array.ctypes.data

    def pinned(self, size: int) -> np.ndarray:
        return np.empty(size, np.uint8)

    def copy_in(self, target: np.ndarray, pinned: np.ndarray) -> None:
        target[...] = pinned.view(target.dtype).reshape(target.shape)

    def bind(self, *arguments: object) -> None:
        return None


def bytes_in(item: object) -> int:
    return sum(map(bytes_in, item)) if isinstance(item, list | tuple) else getattr(item, "nbytes", 0)


def count(work: Work, precision: str) -> dict[str, tuple[Counter, Counter]]:
    """Count the launches and the bytes by kernel, for each kind of step."""
    ops = CudaBackend(PaperDevice(), precision)
    programs = []
    trainer, step = work.training(ops)

    def new_program() -> SimpleNamespace:
        programs.append(SimpleNamespace(calls=[], run=lambda: None))
        return programs[-1]

    ops.new_program = new_program
    trainer.constraints.clear()
    counts = {}
    for kind, steps in (("plain", EAGER_STEPS + 1), ("refresh", EAGER_STEPS)):
        trainer.steps = steps
        step()
        launches = Counter()
        traffic = Counter()
        counts[kind] = launches, traffic
        for launch in programs[-1].calls:
            launches[launch.name] += 1
            traffic[launch.name] += bytes_in(launch.arrays)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("network", choices=SHAPES)
    parser.add_argument("--precision", choices=("tf32", "bf16"), default="tf32")
    options = parser.parse_args()
    for kind, (launches, traffic) in count(Work(options.network), options.precision).items():
        estimate = traffic.total() / BYTES_A_SECOND + launches.total() * SECONDS_A_LAUNCH
        print(
            f"{kind} step: {launches.total()} launches, {traffic.total() / 1e9:.1f} GB;"
            f" an estimate for an H100 is {1e3 * estimate:.0f} ms"
        )
        for name, size in traffic.most_common():
            print(f"    {name:24}{launches[name]:6}{size / 1e9:8.2f} GB")


if __name__ == "__main__":
    main()
