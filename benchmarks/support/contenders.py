"""What the benchmarks share: one core for each contender, Kaldi's trainers taking turns, and ratios."""

import os
import re
import signal
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
WARM_UP = 11  # the steps in which natural gradient refreshes every time


def pin() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def processor() -> str:
    facts = dict(re.findall(r"(?m)^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    vectors = [
        name
        for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16")
        if name in facts.get("flags", "").split()
    ]
    model = f"{facts.get('model name')}, family {facts.get('cpu family')} model {facts.get('model')}"
    forced = os.environ.get("OPENBLAS_CORETYPE")  # it may hold the peers to narrower vectors
    return f"{model}, {' '.join(vectors)}" + f"; OPENBLAS_CORETYPE={forced}" * bool(forced)


def shell(command: str, folder: Path) -> str:
    """What the command prints, on both streams."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{command}\n{done.stdout}")
    return done.stdout


def peak_resident(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def speed_ratio(seconds: Sequence[float], peer_seconds: Sequence[float]) -> str:
    """Turn by turn, so that a machine's slow spells cancel."""
    ratios = [peer_turn / turn for turn, peer_turn in zip(seconds, peer_seconds, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


class KaldiTrainer:
    """It reads the same merged, uncompressed minibatches for ever, and is stopped between its turns."""

    def __init__(self, command: Sequence[str], egs: str, folder: Path) -> None:
        program, *arguments = command
        endless = f"ark:while cat {egs}; do :; done |"
        self.process = subprocess.Popen(
            [program, "--use-gpu=no", "--print-interval=1", *arguments, endless, "end"],
            cwd=folder,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, **ONE_THREAD},
            preexec_fn=pin,
        )
        self.turn(WARM_UP)

    def _cpu_time_after(self, steps: int) -> float:
        for _ in range(steps):
            while "objective function for 'output' " not in (line := self.process.stderr.readline()):
                assert line, f"{self.process.args[0]} stopped"
                assert "setting objective function" not in line, line
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def turn(self, steps: int) -> tuple[float, int]:
        """Seconds a step, and the peak memory. The step that was interrupted is not timed."""
        self.process.send_signal(signal.SIGCONT)
        began = self._cpu_time_after(1)
        seconds = (self._cpu_time_after(steps) - began) / steps
        self.process.send_signal(signal.SIGSTOP)
        return seconds, peak_resident(self.process.pid)
