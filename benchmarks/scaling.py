"""A whole `descant build` or `descant adapt`, with its default workers. Give absolute paths, and no --out.

    python -m benchmarks.scaling cores RUNS [--turns 3] -- build train.tsv --valid test.tsv ...
    python -m benchmarks.scaling against RUNS --checkout OTHER -- build ...

cores    one core against all, by the wall clock, with each stage's use of the cores. --ceiling adds a
         one-core copy on each core at once, which shows what the machine itself can gain
against  this code and another checkout of it, in CPU seconds. They run at once on one core, so that slow
         spells hit both
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Collection
from pathlib import Path

from benchmarks.support.contenders import processor, speed_ratio
from benchmarks.support.watching import Watch

HERE = Path(__file__).parents[1]


def start(words: list[str], out: Path, cores: Collection[int], code: Path = HERE) -> Watch:
    command = [sys.executable, "-m", "descant", *words, "--out", out]
    return Watch(command, out.with_suffix(".log"), cores, code, {"PYTHONPATH": str(code)})


def wer(run: Watch) -> float:
    return json.loads((run.log.with_suffix("") / "run.json").read_text())["result"]["valid_wer"]


def cores(options: argparse.Namespace, words: list[str]) -> None:
    available = sorted(os.sched_getaffinity(0))
    alone: list[Watch] = []
    together: list[Watch] = []
    crowded: list[Watch] = []
    for turn in range(options.turns):
        seeded = [*words, "--seed", str(turn)]
        alone.append(start(seeded, options.runs / f"one-{turn}", available[-1:]).finish())
        together.append(start(seeded, options.runs / f"all-{turn}", available).finish())
        for name, run in ("one core", alone[-1]), (f"{len(available)} cores", together[-1]):
            print(
                f"{name}: {run.seconds:.0f} s, {run.cpu_seconds:.0f} CPU s, WER {wer(run):.2f}%", flush=True
            )
        if options.ceiling:
            copies = [start(seeded, options.runs / f"copy{core}-{turn}", [core]) for core in available]
            crowded.append(max((run.finish() for run in copies), key=lambda run: run.seconds))
    together[-1].print_stages()
    one_core = [run.seconds for run in alone]
    print(f"all cores against one: {speed_ratio([run.seconds for run in together], one_core)}")
    if crowded:
        shares = [run.seconds / len(available) for run in crowded]
        print(f"a copy on each core against one: {speed_ratio(shares, one_core)}")
    means = [statistics.mean(map(wer, runs)) for runs in (alone, together)]
    print("mean WER: {:.2f}% on one core, {:.2f}% on all".format(*means))


def against(options: argparse.Namespace, words: list[str]) -> None:
    core = [max(os.sched_getaffinity(0))]
    this_run = start(words, options.runs / "ours", core)
    other_run = start(words, options.runs / "theirs", core, options.checkout)
    for name, run in ("this code", this_run), (str(options.checkout), other_run):
        run.finish()
        print(f"{name}: {run.cpu_seconds:.0f} CPU s, WER {wer(run):.2f}%", flush=True)
    print(f"{other_run.cpu_seconds / this_run.cpu_seconds:.2f}x as fast")


def main() -> None:
    parts = {"cores": cores, "against": against}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    for name in ("runs", "--checkout"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--ceiling", action="store_true", help="also run a copy on each core at once")
    words = [*sys.argv[1:], "--"]
    options = parser.parse_args(words[: words.index("--")])
    options.runs.mkdir(parents=True)
    print(processor())
    parts[options.part](options, words[words.index("--") + 1 : -1])


if __name__ == "__main__":
    main()
