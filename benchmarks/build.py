"""`descant build`, scored through the vosk package and timed beside Kaldi. It needs DESCANT_CORPORA.

    python -m benchmarks.build wer an4|fsdd RUNS [--seeds 3] [-- flags for descant build]
    python -m benchmarks.build wer mboshi RUNS --audio MBOSHI_CHECKOUT
    python -m benchmarks.build race RUNS --audio MBOSHI_CHECKOUT --kaldi KALDI_CHECKOUT [-- flags]
    python -m benchmarks.build growth RUNS

wer     AN4 has its lexicon and language model. The others have audio and text alone
race    Mboshi, beside Kaldi's whole recipe. Both run at once on one core, so that slow spells hit both
growth  all that comes before training, on AN4 and on ten copies of it
"""

import argparse
import shlex
import statistics
import sys
from pathlib import Path

from benchmarks.adapt import wer
from benchmarks.quality import DESCANT, QUIET, corpus
from benchmarks.recipe import cpu_seconds, start
from benchmarks.support import kaldi_recipe
from benchmarks.support.contenders import processor, shell
from storage.corpus.reading import read_corpus

AN4_WORDS = "--lexicon {0}/lexicon.txt --lm {0}/lm.arpa"


def audio(name: str, options: argparse.Namespace) -> tuple[Path, Path]:
    """Return the audio to train on, and that to score."""
    if name != "mboshi":
        train, test = ("train", "dev") if name == "an4" else ("adapt", "test")
        return corpus(name) / "audio" / train, corpus(name) / "audio" / test
    for split in ("train", "dev"):
        folder = options.runs / f"mboshi-{split}"
        if not folder.exists():
            folder.mkdir()
            for path in (options.audio / "full_corpus_newsplit" / split).glob("*.wav"):
                (folder / path.name).symlink_to(path)
                (folder / f"{path.stem}.txt").symlink_to(path.with_suffix(".mb.cleaned"))
    return options.runs / "mboshi-train", options.runs / "mboshi-dev"


def command(name: str, train: Path, test: Path, out: Path, flags: list[str]) -> str:
    words = AN4_WORDS.format(corpus("an4")) if name == "an4" else ""
    return f"{DESCANT} build {train} --valid {test} {words} --out {out} {QUIET} {shlex.join(flags)}"


def quality(options: argparse.Namespace, flags: list[str]) -> None:
    train, test = audio(options.corpus, options)
    scores = []
    for seed in range(options.seeds):
        out = options.runs / f"{options.corpus}-{seed}"
        line = command(options.corpus, train, test, out, [*flags, "--seed", str(seed)])
        log = out.with_suffix(".log")
        seconds = cpu_seconds(start(line, log, pinned=False), log)
        scores.append(wer(out / "vosk", test))
        print(f"seed {seed}: {scores[-1]:.2f}% in {seconds:.0f} CPU seconds", flush=True)
    print(f"mean: {statistics.mean(scores):.2f}%")


def race(options: argparse.Namespace, flags: list[str]) -> None:
    """Time both recipes, and score both through Vosk. Descant's time includes its own scoring."""
    train, test = audio("mboshi", options)
    folder = options.runs / "race"
    folder.mkdir()
    commands = {
        folder / "descant.log": command("mboshi", train, test, folder / "descant", flags),
        folder / "kaldi.log": kaldi_recipe.lay_out(read_corpus(train), options.kaldi, folder),
    }
    running = [(start(line, log), log) for log, line in commands.items()]
    seconds = {log.stem: cpu_seconds(process, log) for process, log in running}
    shell(f"{DESCANT} model vosk kaldi kaldi/vosk --graph kaldi/graph --features mfcc.conf", folder)
    for name, spent in seconds.items():
        print(f"{name}: {wer(folder / name / 'vosk', test):.2f}% in {spent:.0f} CPU seconds")
    print(f"Descant took {seconds['descant'] / seconds['kaldi']:.1%} of Kaldi's time")


def growth(options: argparse.Namespace, flags: list[str]) -> None:
    """Time a build on AN4 and on ten copies, with training cut to its first minibatches."""
    train, test = audio("an4", options)
    spent = {}
    for copies in (1, 10):
        data = options.runs / f"an4-x{copies}"
        utterances = read_corpus(train)
        keyed = [
            (f"c{copy}-{utterance.key}", utterance) for copy in range(copies) for utterance in utterances
        ]
        kaldi_recipe.write_lines(data / "wav.scp", (f"{key} {utterance.audio}" for key, utterance in keyed))
        kaldi_recipe.write_lines(data / "text", (f"{key} {utterance.text}" for key, utterance in keyed))
        brief = [*flags, "--epochs", str(0.01 / copies), "--allow-worse"]
        line = command("an4", data, test, data / "run", brief)
        log = data / "log"
        spent[copies] = cpu_seconds(start(line, log), log)
        print(f"{copies} times AN4: {spent[copies]:.0f} CPU seconds", flush=True)
    print(f"ten times the audio took {spent[10] / spent[1]:.1f} times as long")


def main() -> None:
    parts = {"wer": quality, "race": race, "growth": growth}
    words = [*sys.argv[1:], "--"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("corpus", choices=("an4", "fsdd", "mboshi"), nargs="?")
    for name in ("runs", "--audio", "--kaldi"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args(words[: words.index("--")])
    options.runs.mkdir(parents=True, exist_ok=True)
    print(processor())
    parts[options.part](options, words[words.index("--") + 1 : -1])


if __name__ == "__main__":
    main()
