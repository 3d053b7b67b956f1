"""A large decoding graph, made by `descant build` on a finished run and by Kaldi's mkgraph.sh.

    python -m benchmarks.graph AN4_RUN KALDI_CHECKOUT [--words 200000] [--ngrams 5000000]

AN4_RUN comes from `python -m benchmarks.build wer an4`. It needs Kaldi on PATH, and DESCANT_CORPORA.
The words are random strings of its phones, and the n-grams are those of random text that obeys Zipf's law.
Descant's whole command is timed, from the ARPA file to a model that Vosk has tried. Kaldi's time and memory
are those of mkgraph.sh alone, on the run's lang/.
Then Kaldi's decoder must find the same words and scores in both graphs.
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


def write_lexicon(folder: Path, phones: list[str], count: int, rng: np.random.Generator) -> list[str]:
    """Write a dict folder, and return its words: AN4's, then others, a tenth with two pronunciations."""
    lines = [line for line in (corpus("an4") / "lexicon.txt").read_text().splitlines() if "SIL" not in line]
    known = list(dict.fromkeys(line.split()[0] for line in lines))
    new = [f"W{number}" for number in range(count - len(known))]
    for word in new + new[::10]:
        lines.append(" ".join([word, *rng.choice(phones, 2 + rng.poisson(4.5))]))
    kaldi_recipe.write_lines(folder / "lexicon.txt", {*lines, "<unk> SIL"})
    kaldi_recipe.write_lines(folder / "nonsilence_phones.txt", phones)
    for name in ("silence_phones.txt", "optional_silence.txt"):
        kaldi_recipe.write_lines(folder / name, ["SIL"])
    return known + new


def write_arpa(path: Path, words: list[str], count: int, rng: np.random.Generator) -> None:
    names = np.array([*words, "<s>", "</s>"], object)
    probabilities = 1 / np.arange(3, len(words) + 3)
    text = rng.choice(len(words), (count // 19, _SENTENCE_WORDS), p=probabilities / probabilities.sum())
    text = np.pad(text, ((0, 0), (1, 1)), constant_values=((0, 0), (len(words), len(words) + 1)))
    windows = (np.lib.stride_tricks.sliding_window_view(text, n, 1).reshape(-1, n) for n in (2, 3))
    grams = [np.arange(len(names))[:, None], *(np.unique(window, axis=0) for window in windows)]
    grams[2] = rng.permutation(grams[2])[: count - len(grams[0]) - len(grams[1])]
    unigrams = np.log10(np.append(probabilities / probabilities.sum(), [1e-99, 0.1]))
    with path.open("w") as stream:
        print(
            "\\data\\",
            *(f"ngram {n}={len(ngrams)}" for n, ngrams in enumerate(grams, 1)),
            sep="\n",
            file=stream,
        )
        for n, ngrams in enumerate(grams, 1):
            print(f"\n\\{n}-grams:", file=stream)
            logs = unigrams[ngrams[:, -1]] * rng.uniform(1.2 - 0.2 * n, 1, len(ngrams))
            backoffs = -rng.random(len(ngrams))
            for log, gram, backoff in zip(
                logs.tolist(), names[ngrams].tolist(), backoffs.tolist(), strict=True
            ):
                ending = f"\t{backoff:.4f}\n" if n < 3 else "\n"
                stream.write(f"{log:.4f}\t{' '.join(gram)}{ending}")
        print("\n\\end\\", file=stream)
    print(f"{len(words):,} words and {sum(map(len, grams)):,} n-grams", flush=True)


def measure(name: str, command: str, folder: Path) -> tuple[float, int]:
    """Run a command. Returns its CPU seconds, and the most memory that its processes held together."""
    log = folder / f"{name}.log"
    process = start(command, log)
    peak = 0
    while True:
        has_ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        if has_ended:
            break
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.2)
    if status:
        raise SystemExit(log.read_text())
    seconds = usage.ru_utime + usage.ru_stime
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
    sentences = shell(f"utils/int2sym.pl -f 2- {graph}/words.txt words", folder).splitlines()
    return list(zip(map(str.split, sentences), np.loadtxt(folder / "costs", usecols=1), strict=True))


def compare(options: argparse.Namespace, folder: Path) -> None:
    rng = np.random.default_rng(0)
    an4 = corpus("an4")
    shutil.copytree(options.run, folder / "run", ignore=shutil.ignore_patterns("data"))
    kaldi_recipe.link_scripts(options.checkout, folder)
    phones = json.loads((folder / "run/build.json").read_text())["sounds"]
    write_arpa(
        folder / "lm.arpa", write_lexicon(folder / "dict", phones, options.words, rng), options.ngrams, rng
    )
    line = f"build {an4}/audio/train --valid {an4}/audio/dev --lexicon dict --lm lm.arpa --out run --seed 0"
    line += " --lm-weight 1 --whole-graph --max-size inf"
    descant_seconds, descant_bytes = measure("descant", f"{DESCANT} {line} {QUIET}", folder)
    kaldi_seconds, kaldi_bytes = measure(
        "mkgraph", "utils/mkgraph.sh --self-loop-scale 1.0 run/lang run graph", folder
    )
    print(
        f"Descant took {descant_seconds / kaldi_seconds:.1%} of the time,"
        f" and {descant_bytes / kaldi_bytes:.1%} of the memory"
    )
    graphs = "run/vosk/graph", "graph"
    print("bytes:", " and ".join(f"{(folder / graph / 'HCLG.fst').stat().st_size:,}" for graph in graphs))
    pairs = list(zip(*(best_paths(graph, folder) for graph in graphs), strict=True))
    same = sum(a[0] == b[0] for a, b in pairs)
    gap = max(abs(a[1] - b[1]) for a, b in pairs)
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
