"""Language models, beside KenLM and at full size. Needs Linux.

    python -m benchmarks.language_model kenlm TEXT        # needs KenLM's lmplz and query on PATH
    python -m benchmarks.language_model pruning TEXT      # orders 3 and 4, at equal sizes
    python -m benchmarks.language_model large             # 500 million synthetic words; 3 GB of disk
    python -m benchmarks.language_model grammar GR_FST    # a released Gr.fst: to a model, mixed, and back

TEXT is a file or a folder, as --lm takes it. The last twentieth of it is held out. Times are CPU seconds.
"""

import argparse
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from components.fst.fst import joined_ranges
from components.fst.reading import load_fst, load_output_symbols
from components.language.arpa import read_arpa
from components.language.language_model import LanguageModel, Prices
from components.language.mixture import Source, mix_with_base, mix_with_transcripts
from components.language.ngram.text import Text
from runner.pipeline.texts import read_sentences, read_source, source_files
from storage.text.normaliser import Normaliser

PRICES = Prices(arc=8.2, state=8.2)
SYNTHETIC_WORDS = 1_500_000
SYNTHETIC_PHRASES = 20_000_000
WORDS_PER_SENTENCE = 20


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@contextmanager
def measured(name: str) -> Iterator[None]:
    began = cpu_seconds()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{name}: {cpu_seconds() - began:.1f} s; this process has taken up to {peak:.2f} GB", flush=True)


def split_text(path: str) -> tuple[list[list[str]], list[list[str]]]:
    with measured("reading"):
        sentences = list(filter(None, read_sentences(path, source_files(path), Normaliser([], is_open=True))))
    first_held_out = len(sentences) * 19 // 20
    return sentences[:first_held_out], sentences[first_held_out:]


def beside_kenlm(path: str, scratch: Path) -> None:
    training, held_out = split_text(path)
    for name, sentences in ("training", training), ("held_out", held_out):
        (scratch / name).write_text("".join(" ".join(words) + "\n" for words in sentences))
    for order in 3, 4:
        with measured(f"order {order}, Descant from the same words"), (scratch / "training").open() as lines:
            model = LanguageModel.from_text(Text.of(map(str.split, lines)), order)
        with measured(f"order {order}, lmplz"):
            command = f"lmplz -o {order} -S 2G -T . --skip_symbols --text training --arpa lm.arpa"
            subprocess.run(command.split(), cwd=scratch, check=True, capture_output=True)
        with (scratch / "held_out").open() as stream:
            command = "query -v summary lm.arpa"
            output = subprocess.run(
                command.split(), cwd=scratch, stdin=stream, capture_output=True, text=True
            )
        theirs = float(re.findall(r"excluding OOVs:\s*(\S+)", output.stdout)[0])
        ours = model.perplexity(held_out).value
        print(f"perplexity {ours:.3f}, KenLM's {theirs:.3f}: ratio {ours / theirs:.5f} (target: within 1%)")
        with measured("reading KenLM's ARPA file"):
            read = read_arpa(str(scratch / "lm.arpa"))
        print(f"its {sum(read.ngram_counts):,} n-grams give {read.perplexity(held_out).value:.3f}")


def pruning(path: str) -> None:
    training, held_out = split_text(path)
    for order in 3, 4:
        model = LanguageModel.from_text(Text.of(training), order)
        for size in model.size(PRICES), 25e6, 8e6, 2e6:
            began = cpu_seconds()
            perplexity = model.pruned(size, PRICES).perplexity(held_out).value
            print(f"order {order}, {size / 1e6:.0f} MB: {perplexity:.1f}, in {cpu_seconds() - began:.1f} s")


def zipf(random: np.random.Generator, kinds: int, count: int) -> np.ndarray:
    """Draw numbers below `kinds`, each about as often as 1 / (number + 1)."""
    return np.exp(random.random(count) * np.log(kinds + 1)).astype(np.int32) - 1


def write_synthetic_text(path: Path, word_count: int) -> None:
    """Write phrases by Zipf's law, of words by Zipf's law. That has more distinct n-grams than novels do."""
    random = np.random.default_rng(0)
    letters = str.maketrans("0123456789", "ghijklmnop")
    words = [f"{number:x}".translate(letters) for number in range(SYNTHETIC_WORDS)]
    spellings = np.array([word + end for end in (" ", "\n") for word in words], object)
    tape = zipf(random, SYNTHETIC_WORDS, 3 * SYNTHETIC_PHRASES)
    with path.open("w") as stream:
        while word_count > 0:
            phrases = zipf(random, SYNTHETIC_PHRASES, 1_000_000)
            tokens = tape[joined_ranges(3 * phrases, 1 + phrases % 3)][:word_count]
            is_last = random.random(len(tokens)) < 1 / WORDS_PER_SENTENCE
            stream.write("".join(spellings[tokens + SYNTHETIC_WORDS * is_last]))
            word_count -= len(tokens)


def large(word_count: int, scratch: Path) -> None:
    path = scratch / "text"
    write_synthetic_text(path, word_count)
    with path.open() as lines:
        transcripts = [next(lines).split() for _ in range(5000)]
    with measured(f"all, for {word_count:,} words (target: 8 GB for 500 million)"):
        with measured("reading and estimating"):
            source = read_source(str(path), Normaliser([], is_open=True), None, print)
        print(f"{len(source.word_counts):,} distinct words; n-grams kept: {source.model.ngram_counts}")
        with measured("mixing"):
            model = mix_with_transcripts([source], transcripts, None).model
        with measured("capping the vocabulary"):
            model = model.restricted_to({word for word, _ in source.word_counts.most_common(200_000)})
        with measured("pruning to 25 MB"):
            model.pruned(25e6, PRICES).to_grammar(model.words)


def round_trip(path: str) -> None:
    with measured("all (target: 15 s and 1 GB for the small Korean model)"):
        model = LanguageModel.from_grammar(load_fst(path), load_output_symbols(path) or {})
        assert model, "it is no n-gram model, or has no table of words"
        numbers = zipf(np.random.default_rng(0), len(model.words), 10_000).reshape(-1, 10)
        text = Text.of([model.words[number] for number in row] for row in numbers)
        model = mix_with_base(model, [Source.from_text("a text", text)]).model
        model.to_grammar(model.words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["kenlm", "pruning", "large", "grammar"])
    parser.add_argument("path", nargs="?")
    parser.add_argument("--words", type=int, default=500_000_000, help="for `large`")
    arguments = parser.parse_args()
    if arguments.what != "large" and not arguments.path:
        parser.error(f"{arguments.what} needs a path")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "kenlm":
            beside_kenlm(arguments.path, Path(scratch))
        elif arguments.what == "pruning":
            pruning(arguments.path)
        elif arguments.what == "large":
            large(arguments.words, Path(scratch))
        else:
            round_trip(arguments.path)


if __name__ == "__main__":
    main()
