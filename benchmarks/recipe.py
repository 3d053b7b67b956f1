"""Mboshi from its supervision to a model, beside Kaldi's binaries, in CPU seconds.

    python -m benchmarks.recipe RUNS

It needs Kaldi on PATH, and DESCANT_CORPORA. The two run at once on one core, so that slow spells hit both.
Kaldi runs only what it must: it cuts the examples and trains. chain/train.py also scores and combines.
"""

import argparse
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.contenders import ONE_THREAD, pin, processor
from benchmarks.quality import DESCANT, INPUTS, corpus, prepare_mboshi
from components.checks.startup import PRECISIONS
from components.formats.files import network_from_text, save_model
from components.formats.nnet3 import Model

SHIFTS = "0 1 -1 0 1 -1"  # two epochs


def kaldi_command(made: Path, scratch: Path) -> str:
    with contextlib.chdir(corpus("mboshi")):
        network = network_from_text(Path("network.xconfig").read_text())
    save_model(Model(network), scratch / "raw")
    left, right = (side + 1 for side in network.context())  # one more, for the shifts
    return f"""
        nnet3-chain-get-egs --frame-subsampling-factor=3 --num-frames=140,100,160 --left-context={left} \
          --right-context={right} {made}/normalization.fst scp:train/feats.scp \
          'ark:gunzip -c {made}/supervision.ark.gz |' ark:- | nnet3-chain-shuffle-egs ark:- ark:{scratch}/egs
        nnet3-copy --learning-rate=0.001 {scratch}/raw {scratch}/start
        for shift in {SHIFTS}; do nnet3-chain-copy-egs --frame-shift=$shift ark:{scratch}/egs ark:-; done |
          nnet3-chain-merge-egs --minibatch-size=32 ark:- ark:- |
          nnet3-chain-train --use-gpu=no --leaky-hmm-coefficient=0.1 --xent-regularize=0.1 \
            --apply-deriv-weights=false {scratch}/start {made}/den.fst ark:- {scratch}/end
    """


def start(command: str, log: Path) -> subprocess.Popen:
    with log.open("w") as stream:
        return subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", command],
            cwd=corpus("mboshi"),
            stdout=stream,
            stderr=stream,
            env={**os.environ, **ONE_THREAD},
            preexec_fn=pin,
        )


def cpu_seconds(process: subprocess.Popen, log: Path) -> float:
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(log.read_text())
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=lambda text: Path(text).resolve(), help="keeps the supervision")
    parser.add_argument("--precision", choices=PRECISIONS, default="auto")
    options = parser.parse_args()
    if not ((made := options.runs / "mboshi-chain") / "supervision.ark.gz").exists():
        prepare_mboshi(made)
    with tempfile.TemporaryDirectory() as name:
        scratch, inputs = Path(name), INPUTS["mboshi"].format(made=made)
        commands = {
            scratch
            / "descant.log": f"{DESCANT} {inputs} --precision {options.precision} --out {scratch}/run",
            scratch / "kaldi.log": kaldi_command(made, scratch),
        }
        running = [(start(command, log), log) for log, command in commands.items()]
        ours, theirs = (cpu_seconds(*each) for each in running)
    print(processor())
    print(f"descant train {ours:.0f} CPU seconds, Kaldi {theirs:.0f}: {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
