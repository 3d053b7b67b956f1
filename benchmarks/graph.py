"""A large decoding graph, made by `descant build` on a finished run and by Kaldi's mkgraph.sh.

    python -m benchmarks.graph AN4_RUN KALDI_CHECKOUT [--words 200000] [--ngrams 5000000]

AN4_RUN comes from `python -m benchmarks.build wer an4`. It needs Kaldi on PATH, and DESCANT_CORPORA.
The words are random strings of its phones, and the n-grams are those of random text that obeys Zipf's law.
Descant's whole command is timed, from the ARPA file to a model that Vosk has tried. Kaldi's time and memory
are those of mkgraph.sh alone. Then Kaldi's decoder must find the same words and scores in both graphs.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.quality import DESCANT, QUIET, corpus
from benchmarks.recipe import start
from benchmarks.support import kaldi_recipe
from benchmarks.support.contenders import processor, shell

_SENTENCE_WORDS = 12


def write_lexicon(folder: Path, sounds: list[str], count: int, rng: np.random.Generator) -> list[str]:
    """AN4's own words come first. A tenth of the others have a second pronunciation."""
    lines = [line for line in (corpus("an4") / "lexicon.txt").read_text().splitlines() if "SIL" not in line]
    known = list(dict.fromkeys(line.split()[0] for line in lines))
    new = [f"W{number}" for number in range(count - len(known))]
    for word in new + new[::10]:
        lines.append(" ".join([word, *rng.choice(sounds, 2 + rng.poisson(4.5))]))
    kaldi_recipe.write_lines(folder / "lexicon.txt", {*lines, "<unk> SIL"})
    kaldi_recipe.write_lines(folder / "nonsilence_phones.txt", sounds)
    for name in ("silence_phones.txt", "optional_silence.txt"):
        kaldi_recipe.write_lines(folder / name, ["SIL"])
    return known + new


def write_arpa(path: Path, words: list[str], count: int, rng: np.random.Generator) -> None:
    names, chances = np.array([*words, "<s>", "</s>"], object), 1 / np.arange(3, len(words) + 3)
    text = rng.choice(len(words), (count // 19, _SENTENCE_WORDS), p=chances / chances.sum())
    text = np.pad(text, ((0, 0), (1, 1)), constant_values=((0, 0), (len(words), len(words) + 1)))
    windows = (np.lib.stride_tricks.sliding_window_view(text, n, 1).reshape(-1, n) for n in (2, 3))
    grams = [np.arange(len(names))[:, None], *(np.unique(own, axis=0) for own in windows)]
    grams[2] = rng.permutation(grams[2])[: count - len(grams[0]) - len(grams[1])]
    unigrams = np.log10(np.append(chances / chances.sum(), [1e-99, 0.1]))
    with path.open("w") as stream:
        print("\\data\\", *(f"ngram {n}={len(own)}" for n, own in enumerate(grams, 1)), sep="\n", file=stream)
        for n, own in enumerate(grams, 1):
            print(f"\n\\{n}-grams:", file=stream)
            logs, backoffs = (
                unigrams[own[:, -1]] * rng.uniform(1.2 - 0.2 * n, 1, len(own)),
                -rng.random(len(own)),
            )
            for log, gram, backoff in zip(logs.tolist(), names[own].tolist(), backoffs.tolist(), strict=True):
                stream.write(f"{log:.4f}\t{' '.join(gram)}" + f"\t{backoff:.4f}" * (n < 3) + "\n")
        print("\n\\end\\", file=stream)
    print(f"{len(words):,} words and {sum(map(len, grams)):,} n-grams", flush=True)


def measure(name: str, command: str, folder: Path) -> tuple[float, int]:
    """CPU seconds, and the most memory that all its processes held together."""
    process, peak = start(command, log := folder / f"{name}.log"), 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.2)
    if ended[1]:
        raise SystemExit(log.read_text())
    seconds = ended[2].ru_utime + ended[2].ru_stime
    print(f"{name}: {seconds:.0f} CPU seconds, {peak / 1e9:.2f} GB", flush=True)
    return seconds, peak


def best_paths(graph: str, folder: Path) -> list[tuple[list[str], float]]:
    shell(
        f"head -20 {corpus('an4')}/dev/feats.scp | sed 's| | {corpus('an4')}/|'"
        " | apply-cmvn-online run/global_cmvn.stats scp:- ark:- | nnet3-latgen-faster --beam=24"
        " --max-active=100000 --lattice-beam=0.1 --acoustic-scale=1 --frame-subsampling-factor=3"
        f" run/final.mdl {graph}/HCLG.fst ark:- ark:- | lattice-1best ark:- ark:-"
        " | nbest-to-linear ark:- ark:/dev/null ark,t:words ark,t:costs",
        folder,
    )
    said = shell(f"utils/int2sym.pl -f 2- {graph}/words.txt words", folder).splitlines()
    return list(zip(map(str.split, said), np.loadtxt(folder / "costs", usecols=1), strict=True))


def compare(options: argparse.Namespace, folder: Path) -> None:
    rng, an4 = np.random.default_rng(0), corpus("an4")
    shutil.copytree(options.run, folder / "run", ignore=shutil.ignore_patterns("data"))
    kaldi_recipe.link_scripts(options.checkout, folder)
    sounds = json.loads((folder / "run/build.json").read_text())["sounds"]
    write_arpa(
        folder / "lm.arpa", write_lexicon(folder / "dict", sounds, options.words, rng), options.ngrams, rng
    )
    line = f"build {an4}/audio/train --valid {an4}/audio/dev --lexicon dict --lm lm.arpa --out run --seed 0"
    ours = measure("descant", f"{DESCANT} {line} {QUIET}", folder)
    preparing = "utils/prepare_lang.sh --phone-symbol-table run/lang/phones.txt dict '<unk>' work lang"
    measure(
        "lang",
        f"{preparing}\narpa2fst --disambig-symbol=#0 --read-symbol-table=lang/words.txt lm.arpa lang/G.fst",
        folder,
    )
    theirs = measure("mkgraph", "utils/mkgraph.sh --self-loop-scale 1.0 lang run graph", folder)
    print(f"Descant took {ours[0] / theirs[0]:.1%} of the time, and {ours[1] / theirs[1]:.1%} of the memory")
    graphs = "run/vosk/graph", "graph"
    print("bytes:", " and ".join(f"{(folder / own / 'HCLG.fst').stat().st_size:,}" for own in graphs))
    pairs = list(zip(*(best_paths(own, folder) for own in graphs), strict=True))
    same, gap = sum(a[0] == b[0] for a, b in pairs), max(abs(a[1] - b[1]) for a, b in pairs)
    print(f"{same} of {len(pairs)} have the same words, and costs differ by {gap:.3f} at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("run", "checkout"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--words", type=int, default=200_000)
    parser.add_argument("--ngrams", type=int, default=5_000_000)
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        compare(parser.parse_args(), Path(scratch))
