"""The whole trial on a GPU, in at most eight minutes. It needs no network, Ray, Zarr, MLflow or pydantic.

    python -m benchmarks.gpu_trial [--speech FILE] [--out gpu-trial.json]

It runs `doctor`, the GPU tests, the step beside PyTorch in each tier, and a chain training on the GPU and
on the CPU. Each part is a process with a time limit, so one that fails or hangs costs only its own result.
The exit status is 1 if a part failed or a target was missed.

FILE is real speech, from `python -m benchmarks.gpu_trial.carried_set`. Without it, the set is synthetic.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.support.contenders import processor

ROOT = Path(__file__).resolve().parents[2]
TOTAL_SECONDS = 470
UNTIMED_SHARE = 0.5  # of them, for the parts that run side by side
PRECISIONS = ("bf16", "tf32")
NETWORK = "tdnnf-1536"
GPU_TESTS = ("tests/cuda/test_gpu.py", "tests/components/matrix/test_table.py")
OUTPUT_TAIL = 6000  # characters

LEAST_SPEED = {"torch-eager": 2.0, "torch-compile": 1.0}
MOST_OBJECTIVE_GAP = 0.05


class Part(NamedTuple):
    name: str
    arguments: list[str]  # of `python -m`
    has_result: bool = False  # whether it takes --json


def chain_part(device: str, precision: str, options: argparse.Namespace) -> Part:
    arguments = ["benchmarks.gpu_trial.chain_training", "--device", device, "--precision", precision]
    if options.speech:
        arguments += ["--speech", str(options.speech.resolve())]
    if options.rounds:
        arguments += ["--rounds", str(options.rounds)]
    return Part(f"chain-{device}-{precision}", arguments, has_result=True)


def step_arguments(precision: str) -> list[str]:
    return ["benchmarks.step", NETWORK, "--device", "cuda", "--precision", precision]


def untimed_parts(options: argparse.Namespace) -> list[Part]:
    """They also fill the caches of CuPy's and PyTorch's compilers, for the parts that are timed."""
    # The tests' common fixtures need pydantic.
    tests = ["pytest", "--noconftest", "-p", "no:cacheprovider", "-q", "--tb=short", "-m", "gpu", *GPU_TESTS]
    if importlib.util.find_spec("xdist"):
        tests += ["--numprocesses", str(max(1, min(6, os.cpu_count() // 3)))]
    parts = [
        Part("doctor", ["components.doctor", "--device", "cuda", "--precision", "auto"]),
        Part("tests", tests),
        chain_part("cpu", "fp32", options),
    ]
    if importlib.util.find_spec("torch"):
        compiled = ["--turns", "1", "--only", "torch-compile-conv", "torch-compile-linear"]
        parts += [
            Part(f"compile-{precision}", [*step_arguments(precision), *compiled]) for precision in PRECISIONS
        ]
    return parts


def timed_parts(options: argparse.Namespace) -> list[Part]:
    chains = [chain_part("cuda", precision, options) for precision in PRECISIONS]
    steps = [
        Part(f"step-{precision}", step_arguments(precision), has_result=True) for precision in PRECISIONS
    ]
    return [*chains, *steps]


def run_part(part: Part, seconds: float) -> dict:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        result = Path(scratch, "result.json")
        command = [sys.executable, "-u", "-m", *part.arguments]
        if part.has_result:
            command += ["--json", str(result)]
        with log.open("w") as stream:
            process = subprocess.Popen(command, cwd=ROOT, stdout=stream, stderr=stream, process_group=0)
        try:
            status = "failed" if process.wait(seconds) else "ok"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its own children too
            process.wait()
        outcome = {
            "status": status,
            "seconds": round(time.monotonic() - began, 1),
            "output": log.read_text(errors="replace")[-OUTPUT_TAIL:],
            "result": json.loads(result.read_text()) if result.exists() else None,
        }
    print(f"{part.name}: {status}, in {outcome['seconds']:.0f} s", flush=True)
    return outcome


def judge(parts: dict[str, dict]) -> list[dict]:
    """Each target, with the figure that was measured, or None."""

    def result(name: str) -> dict:
        return parts.get(name, {}).get("result") or {}

    targets = []
    on_cpu = result("chain-cpu-fp32").get("valid_objective")
    for precision in PRECISIONS:
        for peer, least in LEAST_SPEED.items():
            speed = result(f"step-{precision}").get("speed_against", {}).get(peer)
            target = f"{NETWORK} in {precision}: at least {least:g}x {peer}"
            targets.append({"target": target, "measured": speed, "met": speed is not None and speed >= least})
        on_gpu = result(f"chain-cuda-{precision}").get("valid_objective")
        gap = abs(on_gpu / on_cpu - 1) if on_gpu and on_cpu else None
        target = f"chain in {precision}: held-out objective within {MOST_OBJECTIVE_GAP:g} of the CPU's"
        targets.append(
            {"target": target, "measured": gap, "met": gap is not None and gap <= MOST_OBJECTIVE_GAP}
        )
    return targets


def run_trial(untimed: list[Part], timed: list[Part], out: Path, seconds: float) -> dict:
    """The file is written after each part, so it is of use even if the machine is taken away."""
    began = time.monotonic()
    parts = {}
    report = {"processor": processor(), "parts": parts}

    def note(part: Part, outcome: dict) -> None:
        parts[part.name] = outcome
        report["seconds"] = round(time.monotonic() - began, 1)
        report["targets"] = judge(parts)
        out.write_text(json.dumps(report, indent=1))

    with ThreadPoolExecutor(max(1, len(untimed))) as threads:
        outcomes = threads.map(lambda part: run_part(part, UNTIMED_SHARE * seconds), untimed)
        for part, outcome in zip(untimed, outcomes, strict=True):
            note(part, outcome)
    for done, part in enumerate(timed):
        seconds_left = seconds - (time.monotonic() - began)
        note(part, run_part(part, seconds_left / (len(timed) - done)))
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speech", type=Path)
    parser.add_argument("--out", type=Path, default=Path("gpu-trial.json"))
    parser.add_argument("--seconds", type=float, default=TOTAL_SECONDS)
    parser.add_argument("--rounds", type=int, help="of the chain training")
    parser.add_argument("--skip", nargs="+", default=[], metavar="PART", help="such as tests, or step-tf32")
    options = parser.parse_args()
    untimed = [part for part in untimed_parts(options) if part.name not in options.skip]
    timed = [part for part in timed_parts(options) if part.name not in options.skip]
    report = run_trial(untimed, timed, options.out, options.seconds)
    for target in report["targets"]:
        figure = "not measured" if target["measured"] is None else f"{target['measured']:.3f}"
        print(f"{'met' if target['met'] else 'NOT MET':9}{target['target']}: {figure}")
    has_passed = all(part["status"] == "ok" for part in report["parts"].values())
    sys.exit(0 if has_passed and all(target["met"] for target in report["targets"]) else 1)


if __name__ == "__main__":
    main()
