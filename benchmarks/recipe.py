"""A recipe's training line, run by descant kaldi and by Kaldi's own train.py, in CPU seconds.

    python -m benchmarks.recipe mboshi KALDI_CHECKOUT

It needs Kaldi on PATH, and DESCANT_CORPORA. The two run at once on one core, so that slow spells hit both.
Each starts from features, a tree folder and lattices, and ends with final.mdl.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.quality import DESCANT, QUIET, corpus, score_an4, score_mboshi
from benchmarks.support.contenders import ONE_THREAD, pin, processor, shell
from benchmarks.support.lines import training_line
from components.checks.startup import PRECISIONS

SCORES = {"an4": score_an4, "mboshi": score_mboshi}


def lay_out(name: str, checkout: Path, folder: Path) -> None:
    """Links, so that Kaldi's scripts can write beside the corpus's files."""
    shell(
        f"cp -rs {corpus(name)}/. . && find . -type d -exec chmod u+w {{}} +"
        f" && ln -s {checkout}/egs/wsj/s5/{{steps,utils}} ."
        " && touch path.sh && rm -f idct.mat chain/idct.mat train/cmvn.scp"
        " && compute-cmvn-stats --spk2utt=ark:train/spk2utt scp:train/feats.scp"
        " ark,scp:cmvn.ark,train/cmvn.scp",
        folder,
    )


def start(command: str, log: Path, pinned: bool = True) -> subprocess.Popen:
    with log.open("w") as stream:
        return subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", command],
            cwd=log.parent,
            stdout=stream,
            stderr=stream,
            env={
                **os.environ,
                **ONE_THREAD,
                "PATH": f"{log.parent}/utils:{os.environ['PATH']}",
                "LC_ALL": "C",
            },
            preexec_fn=pin if pinned else None,
        )


def cpu_seconds(process: subprocess.Popen, log: Path) -> float:
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(log.read_text())
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", choices=SCORES)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("--precision", choices=PRECISIONS, default="auto")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        lay_out(options.corpus, options.checkout, scratch)
        descant_line = training_line(corpus(options.corpus), scratch / "descant")
        kaldi_line = training_line(corpus(options.corpus), scratch / "kaldi")
        configs = scratch / "kaldi/configs"
        commands = {
            scratch
            / "descant.log": f"{DESCANT} kaldi {descant_line} {QUIET} --precision {options.precision}",
            scratch / "kaldi.log": f"python steps/nnet3/xconfig_to_configs.py --config-dir {configs}"
            f" --xconfig-file {configs}/network.xconfig && python {kaldi_line}",
        }
        running = [(start(command, log), log) for log, command in commands.items()]
        seconds = {log.stem: cpu_seconds(process, log) for process, log in running}
        print(processor())
        for trainer, spent in seconds.items():
            print(
                f"{trainer}: {spent:.0f} CPU seconds,",
                SCORES[options.corpus](scratch / trainer / "final.mdl"),
            )
    print(f"Descant took {seconds['descant'] / seconds['kaldi']:.1%} of Kaldi's time")


if __name__ == "__main__":
    main()
