"""One training step, beside nnet3-train and PyTorch, on the same network and minibatch.

    python -m benchmarks.step tdnnf-768
    python -m benchmarks.step tdnnf-768 --precision bf16
    python -m benchmarks.step tdnnf-768 --threads
    python -m benchmarks.step small
    python -m benchmarks.step xvector
    python -m benchmarks.step tdnnf-1536 --device cuda --precision tf32

Each contender is a process of its own, on one core, and they take turns. On a CPU the clock is the
process's CPU time. A turn is a multiple of four steps, after the eleven in which natural gradient
refreshes at every step. Peers that are not installed are left out.
"""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.support.contenders import (
    ONE_THREAD,
    WARM_UP,
    KaldiTrainer,
    peak_resident,
    pin,
    processor,
    shell,
    speed_ratio,
)
from components.backends.devices import open_device
from components.backends.reference import Backend
from components.checks.startup import open_backend
from components.formats.files import network_from_text, save_model
from components.formats.nnet3 import Model
from components.network.embedding import PoolingLengths, pools_utterances
from components.network.network import Network
from components.objectives.cross_entropy import CrossEntropy, Labels
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch, input_span
from components.training.trainer import StepSettings, Trainer
from storage.kaldi.wire import Writer

SHAPES = {
    "small": (8, 16, 40),
    "tdnnf-768": (16, 150, 4),
    "tdnnf-1536": (64, 150, 20),
    "xvector": (64, 300, 4),
}  # chunks, frames, steps
TORCH = [f"torch-{mode}-{layout}" for mode in ("eager", "compile") for layout in ("conv", "linear")]
LOWER_TIERS = {"descant-no-graphs": "tuned", "descant-reference": "reference"}  # of a GPU
RATE = 1e-4
GEMM_SIZE = {"cpu": 1536, "cuda": 8192}
COMPARISONS = (
    ("descant", "nnet3-train"),
    ("descant", "torch-eager"),
    ("descant", "torch-compile"),
    ("descant-plain", "torch"),
    ("descant-2-threads", "descant"),
)  # each with the fastest whose name begins so


class Work:
    def __init__(self, name: str) -> None:
        self.text = (Path(__file__).with_name("networks") / f"{name}.xconfig").read_text()
        self.network = network_from_text(self.text)
        self.chunks, self.frames, self.steps = SHAPES[name]
        rng = np.random.default_rng(0)
        output = self.network.components["output.affine"].linear
        output[:] = 0.01 * rng.standard_normal(output.shape)  # a zero layer would pass back only zeros
        self.utterances = rng.standard_normal((self.chunks, self.frames, 40), np.float32)
        self.pools = pools_utterances(self.network)
        padding = (0, 0) if self.pools else self.network.context()
        self.features = np.pad(self.utterances, ((0, 0), padding, (0, 0)), "edge")
        self.labels = rng.integers(len(output), size=(self.chunks, 1 if self.pools else self.frames))
        self.extra = PoolingLengths.of(self.network).extra_context(self.frames) if self.pools else (0, 0)

    def flops(self) -> float:
        """Count the operations of the three products in each layer, but not natural gradient's."""
        network: Network = self.network
        outputs = self.labels.shape[1]
        span = input_span(network.context(), outputs, 1, self.extra)
        times = network.computable(network.wanted({"output": np.arange(outputs)}), {"input": span})
        layers = {name: getattr(network.components.get(name), "linear", None) for name in times}
        return sum(
            6.0 * self.chunks * len(times[name]) * w.size for name, w in layers.items() if w is not None
        )

    def training(self, ops: Backend, natural_gradient: bool = True) -> tuple[Trainer, Callable[[], None]]:
        """Return a trainer, and a function that takes one step."""
        trainer = Trainer(Executor(self.network, ops), CrossEntropy(), natural_gradient=natural_gradient)
        ids = np.ascontiguousarray(self.labels.T[:, :, None], np.int32)
        rng = np.random.default_rng(0)
        inputs = {"input": np.ascontiguousarray(self.features.transpose(1, 0, 2))}
        labels = Labels(ids, np.ones(ids.shape, "f"))
        batch = Minibatch(self.chunks, len(ids), 1, inputs, labels, self.chunks, self.extra)
        return trainer, lambda: trainer.step(batch, StepSettings(RATE), rng)


def descant_step(work: Work, name: str, device: str, precision: str) -> tuple[Callable, Callable, Callable]:
    """The step, a wait for the device, and the device's peak memory."""
    if name in LOWER_TIERS:
        os.environ["DESCANT_CUDA_TIER"] = LOWER_TIERS[name]
    network = None if name == "gemm" else work.network
    ops = open_backend(device, precision, network, threads=2 if name == "descant-2-threads" else 1)
    if ops.notices:
        raise SystemExit(f"{name} is not what was asked for")
    with ops.active():
        marker = ops.zeros((1,))
        if name == "gemm":
            values = np.random.default_rng(0).standard_normal((GEMM_SIZE[device],) * 2, np.float32)
            dtype = np.float32 if device == "cpu" else ops.activation_dtype
            a, b, c = (ops.to_device(values.astype(dtype)) for _ in range(3))
            run = partial(np.matmul, a, b, out=c) if device == "cpu" else partial(ops.gemm, c, a, b)
        else:
            _, run = work.training(ops, natural_gradient=name != "descant-plain")
    return run, lambda: ops.to_host(marker), lambda: ops.xp.get_default_memory_pool().total_bytes()


def torch_step(work: Work, name: str, device: str, precision: str) -> tuple[Callable, Callable, Callable]:
    import torch

    from benchmarks.support.torch_tdnnf import make_step

    data = torch.from_numpy(work.features), torch.from_numpy(work.labels)
    step = make_step(work.text, *data, "conv" in name, "compile" in name, device, precision)
    return step, torch.cuda.synchronize if device == "cuda" else lambda: None, torch.cuda.max_memory_reserved


def serve(arguments: argparse.Namespace) -> None:
    """Runs so many steps for each line of input, and answers with the time and the peak memory."""
    name = arguments.serve
    on_gpu = arguments.device == "cuda"
    make = torch_step if name in TORCH else descant_step
    step, wait, device_memory = make(Work(arguments.network), name, arguments.device, arguments.precision)
    clock = time.perf_counter if on_gpu or arguments.threads else time.process_time
    for line in sys.stdin:
        began = clock()
        for _ in range(int(line)):
            step()
        wait()
        print(
            (clock() - began) / int(line),
            device_memory() if on_gpu else peak_resident(os.getpid()),
            flush=True,
        )


class PythonContender:
    def __init__(self, name: str, pinned: bool) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.step", *sys.argv[1:], "--serve", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **ONE_THREAD},
            preexec_fn=pin if pinned else None,
        )
        self._is_warm = False
        self._ask(3 if name in TORCH else WARM_UP + 4)  # all the contenders warm up at once

    def _ask(self, steps: int) -> None:
        print(steps, file=self.process.stdin, flush=True)

    def _answer(self) -> tuple[float, int]:
        if not (line := self.process.stdout.readline()):
            raise BrokenPipeError
        seconds, memory = line.split()
        return float(seconds), int(memory)

    def turn(self, steps: int) -> tuple[float, int]:
        if not self._is_warm:
            self._answer()
            self._is_warm = True
        self._ask(steps)
        return self._answer()


def start_kaldi(work: Work, folder: Path) -> KaldiTrainer:
    save_model(Model(work.network), folder / "raw")
    with (folder / "features").open("wb") as stream:
        for number, matrix in enumerate(work.utterances):
            stream.write(f"u{number:03} ".encode())
            Writer.open(stream, True).matrix(matrix)
    (folder / "labels").write_text(
        "".join(f"u{n:03} {' '.join(map(str, row))}\n" for n, row in enumerate(work.labels))
    )
    left, right = work.network.context()
    pdfs = work.network.dims["output"]
    examples = (
        f"nnet3-xvector-get-egs --num-pdfs={pdfs} --compress=false"
        f" <(awk '{{print $1, 0, 1, 0, {work.frames}, $2}}' labels) ark:features ark:-"
        if work.pools
        else f"nnet3-get-egs --num-pdfs={pdfs} --num-frames={work.frames} --left-context={left}"
        f" --right-context={right} --compress=false ark:features 'ark:ali-to-post ark:labels ark:- |' ark:-"
    )
    shell(
        f"{examples} | nnet3-merge-egs --minibatch-size={work.chunks} ark:- ark:egs"
        f" && nnet3-copy --learning-rate={RATE} raw start",
        folder,
    )
    return KaldiTrainer(["nnet3-train", "start"], "egs", folder)


def report(work: Work, times: dict[str, list[float]], memory: dict[str, int], device: str) -> dict:
    """Print the table, and return its figures."""
    medians = {name: statistics.median(values) for name, values in times.items()}
    rate = 2 * GEMM_SIZE[device] ** 3 / medians.pop("gemm")
    hardware = processor() if device == "cpu" else open_device().describe()["device"]
    print(f"{work.chunks} x {work.frames} frames, {work.flops() / 1e9:.2f} GFLOP a step")
    print(hardware)
    print(f"GEMM: {rate / 1e9:.1f} GFLOP/s")
    print(f"{'':24}{'median ms':>10}{'range':>20}{'frames/s':>10}{'of GEMM':>9}{'peak MB':>9}")
    for name, median in medians.items():
        spread = f"{1e3 * min(times[name]):.1f} to {1e3 * max(times[name]):.1f}"
        print(
            f"{name:24}{1e3 * median:10.1f}{spread:>20}{work.chunks * work.frames / median:10.0f}"
            f"{work.flops() / median / rate:9.0%}{memory[name] / 1e6:9.0f}"
        )
    speeds = {}
    for contender, peers in COMPARISONS:
        rivals = [name for name in medians if name.startswith(peers) and name != contender]
        if contender in medians and rivals:
            best = min(rivals, key=medians.get)
            print(f"{contender} against {best}: {speed_ratio(times[contender], times[best])}")
            if contender == "descant":
                speeds[peers] = statistics.median(np.divide(times[best], times[contender]).tolist())
    return {"hardware": hardware, "seconds": times, "peak_bytes": memory, "speed_against": speeds}


def usual_contenders(work: Work, arguments: argparse.Namespace) -> list[str]:
    if arguments.threads:
        return ["descant", "descant-2-threads"]
    names = ["descant", "descant-plain"]
    if arguments.device == "cuda":
        names += LOWER_TIERS
    elif shutil.which("nnet3-train"):
        names.append("nnet3-train")
    if importlib.util.find_spec("torch") and not work.pools:
        names += TORCH
    return names


def take_turns(work: Work, contenders: dict, turns: int) -> tuple[dict[str, list[float]], dict[str, int]]:
    """Return each contender's seconds a step in each turn, and its peak memory, unless it fails."""
    times = {name: [] for name in contenders}
    memory = {}
    for _ in range(1 + turns):
        for name in list(times):
            steps = 4 if name in ("gemm", "descant-reference") else work.steps
            try:
                seconds, memory[name] = contenders[name].turn(steps)
                times[name].append(seconds)
            except BrokenPipeError:
                print(f"{name} failed, and is left out", file=sys.stderr)
                del times[name]
    return {name: values[1:] for name, values in times.items()}, memory  # others warm up during the first


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("network", choices=SHAPES)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("fp32", "tf32", "bf16"), default="tf32")
    parser.add_argument("--threads", action="store_true", help="two against one, by the wall clock")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="descant-plain is Descant without natural gradient")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments)
    work = Work(arguments.network)
    is_pinned = arguments.device == "cpu" and not arguments.threads
    contenders: dict[str, PythonContender | KaldiTrainer] = {}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for name in ["gemm", *(arguments.only or usual_contenders(work, arguments))]:
                if name == "nnet3-train":
                    contenders[name] = start_kaldi(work, Path(scratch))
                else:
                    contenders[name] = PythonContender(name, is_pinned)
            times, memory = take_turns(work, contenders, arguments.turns)
        finally:
            for contender in contenders.values():
                contender.process.kill()
                contender.process.wait()
    if "gemm" not in times:
        raise SystemExit("the device does not work")
    figures = report(work, times, memory, arguments.device)
    if arguments.json:
        arguments.json.write_text(json.dumps(figures))
    sys.exit(len(times) < len(contenders))


if __name__ == "__main__":
    main()
