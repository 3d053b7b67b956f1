"""Guessed pronunciations of a held-out tenth of CMUdict, by Descant and by Phonetisaurus.

    python -m benchmarks.pronunciations CMUDICT [--no-peer] [--sizes]

It needs `pip install phonetisaurus`, which has the programs for Linux. They align with each of two settings,
and estimate with each of three orders. `--sizes` also learns from ever smaller lexicons.
"""

import argparse
import os
import random
import resource
import statistics
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from unittest import mock

from kaldialign import edit_distance

from benchmarks.support.contenders import pin, processor, shell
from components.language.dictionary import Dictionary
from components.language.guessing import guesser as guessing
from components.language.guessing.guesser import Guesser

Lexicon = Mapping[str, Sequence[tuple[str, ...]]]

_MAX_ACCURACY_GAP = 0.02
_SIZES = (10, 100, 200, 500, 1000, 2000, 10_000)
_SEEDS = 5


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def share_right(guesses: Lexicon, held_out: Lexicon, count: int | None = None) -> float:
    """Return the share of words with a right one among their first guesses. A word with none is wrong."""
    return statistics.mean(
        any(phones in right for phones in list(guesses.get(word, ()))[:count])
        for word, right in held_out.items()
    )


def phone_error_rate(guesses: Lexicon, held_out: Lexicon) -> float:
    errors = 0
    for word, right in held_out.items():
        best = next(iter(guesses.get(word, ())), ())
        errors += min(edit_distance(phones, best)["total"] for phones in right)
    return errors / sum(len(right[0]) for right in held_out.values())


def report(name: str, guesses: Lexicon, held_out: Lexicon, learning: float, searching: float) -> float:
    """Print a contender's results and its CPU seconds. Returns its word accuracy."""
    shares = ", ".join(f"{share_right(guesses, held_out, count):.2%}" for count in (1, 2, 3))
    print(
        f"{name}: right in 1, 2, 3 guesses {shares}; phone error {phone_error_rate(guesses, held_out):.2%};"
        f" learning {learning:.1f} s, guessing {searching:.1f} s",
        flush=True,
    )
    return share_right(guesses, held_out, 1)


def run_descant(training: Lexicon, held_out: Lexicon) -> float:
    Guesser(dict(list(training.items())[:1000]))  # compiles the kernels
    start = cpu_seconds()
    guesser = Guesser(training)
    learnt = cpu_seconds()
    guesses = guesser.guess(held_out, min_ratio=0)
    accuracy = report("Descant", guesses, held_out, learnt - start, cpu_seconds() - learnt)
    print(
        f"  its own trial says {guesser.accuracy.word_accuracy:.1%}; {len(held_out) - len(guesses)} unguessed"
    )
    for min_ratio in (0.5, guessing.MIN_RATIO, 0.1, 0):
        guesses = guesser.guess(held_out, min_ratio=min_ratio)
        per_word = statistics.mean(map(len, guesses.values()))
        print(
            f"  keeping those {min_ratio} times as likely as the best:"
            f" {per_word:.2f} a word, {share_right(guesses, held_out):.1%} right"
        )
    return accuracy


def run_phonetisaurus(training: Lexicon, held_out: Lexicon, folder: Path) -> float:
    """Return its best word accuracy."""
    import phonetisaurus

    os.environ.update(phonetisaurus.guess_environment())
    lines = (f"{word}\t{' '.join(phones)}\n" for word in training for phones in training[word])
    (folder / "lexicon").write_text("".join(lines))
    (folder / "words").write_text("".join(f"{word}\n" for word in held_out))
    accuracies = []
    for max_letters in (1, 2):
        start = cpu_seconds()
        options = f"--seq1_del=false --seq2_del=true --seq1_max={max_letters} --seq2_max=2 --grow=false"
        shell(f"phonetisaurus-align --input=lexicon --ofile=aligned {options}", folder)
        aligning = cpu_seconds() - start
        for order in (7, 8, 9):
            start = cpu_seconds()
            shell(f"estimate-ngram -o {order} -t aligned -wl arpa", folder)
            shell("phonetisaurus-arpa2wfst --lm=arpa --ofile=fst", folder)
            learnt = cpu_seconds()
            shell("phonetisaurus-g2pfst --model=fst --wordlist=words --nbest=3 >guesses", folder)
            seconds = cpu_seconds() - learnt
            guesses: dict[str, list[tuple[str, ...]]] = {}
            for line in (folder / "guesses").read_text().splitlines():
                word, _, *phones = line.split()
                guesses.setdefault(word, []).append(tuple(phones))
            name = f"Phonetisaurus, seq1_max {max_letters}, order {order}"
            accuracies.append(report(name, guesses, held_out, aligning + learnt - start, seconds))
    return max(accuracies)


def run_sizes(training: Lexicon, held_out: Lexicon) -> None:
    """Print how good the guesses of small lexicons would be, and how many of them are let guess."""
    some = dict(list(held_out.items())[::10])
    for size in _SIZES:
        word_lists = [random.Random(seed).sample(list(training), size) for seed in range(_SEEDS)]
        lexicons = [{word: training[word] for word in words} for words in word_lists]
        passes = sum(Guesser(lexicon).can_guess for lexicon in lexicons)
        with mock.patch.object(guessing, "MAX_PHONE_ERROR", 1):
            trials = [Guesser(lexicon).guess(some, count=1) for lexicon in lexicons]
        accuracy = statistics.mean(share_right(guesses, some) for guesses in trials)
        error_rate = statistics.mean(phone_error_rate(guesses, some) for guesses in trials)
        print(f"{size} words: {accuracy:.0%} right, phone error {error_rate:.0%}; {passes} of {_SEEDS} guess")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cmudict")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--sizes", action="store_true")
    arguments = parser.parse_args()
    pin()
    words = Dictionary.read(arguments.cmudict, spells_by_letters=False).words
    held_out = {word: list(words[word]) for word in words if zlib.crc32(word.encode()) % 10 == 0}
    training = {word: list(words[word]) for word in words if word not in held_out}
    print(f"{processor()}; {len(training):,} words to learn from, {len(held_out):,} held out")
    accuracy = run_descant(training, held_out)
    if arguments.sizes:
        run_sizes(training, held_out)
    if not arguments.no_peer:
        with tempfile.TemporaryDirectory() as folder:
            gap = run_phonetisaurus(training, held_out, Path(folder)) - accuracy
        print(f"Descant less the best of Phonetisaurus: {-100 * gap:+.2f} points")
        if gap > _MAX_ACCURACY_GAP:
            raise SystemExit("Descant is over two points behind")


if __name__ == "__main__":
    main()
