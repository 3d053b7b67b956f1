"""Making and renumbering G.carpa, against Kaldi's own compiler and rescorer."""

import itertools
from contextlib import suppress

import numpy as np
import pytest

from components.language.arpa import read_arpa
from components.language.const_arpa import ConstArpa
from components.language.language_model import LanguageModel
from components.language.ngram.text import Text
from storage.errors import InputError
from tests.vosk_models import write_const_arpa

WORDS = list("abcdef")
OLD_NUMBERS = {word: number for number, word in enumerate([*WORDS, "<s>", "</s>"], 1)}


def random_arpa(rng):
    """A trigram model that lacks some n-grams, and some back-off weights."""
    orders = [[(word,) for word in OLD_NUMBERS]]
    for _ in range(2):
        longer = itertools.product(orders[-1], [*WORDS, "</s>"])
        orders.append([(*old, word) for old, word in longer if old[-1] != "</s>" and rng.random() < 0.6])
    lines = ["\\data\\", *(f"ngram {order}={len(ngrams)}" for order, ngrams in enumerate(orders, 1))]
    for order, ngrams in enumerate(orders, 1):
        lines.append(f"\\{order}-grams:")
        for ngram in ngrams:
            backoff = f" {-rng.random():.3f}" if order < 3 and rng.random() < 0.7 else ""
            lines.append(f"{-3 * rng.random():.3f} {' '.join(ngram)}{backoff}")
    return "\n".join([*lines, "\\end\\"])


def costs_by_kaldi(kaldi, path, sentences, numbers):
    with path.with_suffix(".text").open("w") as lattices:
        for key, words in enumerate(sentences):
            arcs = [f"{state} {state + 1} {numbers[word]} 0,0,1" for state, word in enumerate(words)]
            print(f"{key} ", *arcs, f"{len(words)} 0,0,", "", sep="\n", file=lattices)
    done = kaldi(
        f"lattice-lmrescore-const-arpa ark:{path.with_suffix('.text')} {path} ark:- |"
        " nbest-to-linear ark:- ark:/dev/null ark:/dev/null ark,t:-"
    )
    return [float(line.split()[1]) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("seed", range(3))
def test_sentences_cost_the_same_under_new_numbers_and_a_new_word_has_its_own_cost(kaldi, tmp_path, seed):
    rng = np.random.default_rng(seed)
    write_const_arpa(kaldi, random_arpa(rng), OLD_NUMBERS, old := tmp_path / "old.carpa")
    model = ConstArpa.read(str(old))
    assert b"".join(model.blocks()) == old.read_bytes()

    new_numbers = dict(zip([*OLD_NUMBERS, "new", "newer"], (rng.permutation(12) + 1).tolist(), strict=False))
    model.renumber(np.array([0, *(new_numbers[word] for word in OLD_NUMBERS)], np.int32))
    model.add_words([new_numbers["new"], new_numbers["a"]], -5.0)
    model.add_words([new_numbers["newer"]], -7.0)
    (new := tmp_path / "new.carpa").write_bytes(b"".join(model.blocks()))

    sentences = [rng.choice(WORDS, rng.integers(1, 8)).tolist() for _ in range(50)]
    expected = costs_by_kaldi(kaldi, old, sentences, OLD_NUMBERS)
    assert len(expected) == 50 and costs_by_kaldi(kaldi, new, sentences, new_numbers) == expected
    once, twice, other = costs_by_kaldi(kaldi, new, [["new"], ["new", "new"], ["newer"]], new_numbers)
    assert (twice - once, other - once) == pytest.approx((5, 2), abs=1e-3)


def sentence_costs(model, sentences):
    text = Text.of(sentences)
    return pytest.approx(np.bincount(text.sentence_numbers(), model.costs(text)).tolist(), abs=1e-3)


@pytest.mark.parametrize("order", [1, 3, 4])
def test_kaldi_scores_a_model_as_it_scores_itself(kaldi, tmp_path, order):
    rng = np.random.default_rng(order)
    sentences = [rng.choice(WORDS, rng.integers(1, 8)).tolist() for _ in range(100)]
    model = LanguageModel.from_frequencies({word: rng.random() for word in WORDS})
    if order > 1:
        model = LanguageModel.from_text(Text.of(sentences[:60]), order)
    numbers = dict(zip([*OLD_NUMBERS, "other"], (rng.permutation(12) + 1).tolist(), strict=False))
    (path := tmp_path / "G.carpa").write_bytes(b"".join(ConstArpa.from_model(model, numbers).blocks()))
    assert costs_by_kaldi(kaldi, path, sentences, numbers) == sentence_costs(model, sentences)


def test_kaldis_file_is_read_back_as_its_arpa_file_is(kaldi, tmp_path):
    rng = np.random.default_rng(0)
    (arpa := tmp_path / "words.arpa").write_text(random_arpa(rng))
    write_const_arpa(kaldi, arpa.read_text(), OLD_NUMBERS, path := tmp_path / "G.carpa")
    model = ConstArpa.read(str(path)).to_model({number: word for word, number in OLD_NUMBERS.items()})
    text = Text.of(rng.choice(WORDS, rng.integers(1, 8)).tolist() for _ in range(100))
    assert model.costs(text) == pytest.approx(read_arpa(str(arpa)).costs(text), abs=1e-4)


def test_a_model_is_read_back_and_damage_is_refused_or_stays_within_bounds():
    rng = np.random.default_rng(0)
    text = Text.of(rng.choice(WORDS, rng.integers(1, 8)).tolist() for _ in range(20))
    model = LanguageModel.from_text(text)
    words = {number: word for word, number in OLD_NUMBERS.items()}
    again = ConstArpa.from_model(model, OLD_NUMBERS).to_model(words)
    assert again.ngram_counts == model.ngram_counts
    assert again.costs(text) == pytest.approx(model.costs(text), abs=1e-4)
    for _ in range(300):
        damaged = ConstArpa.from_model(model, OLD_NUMBERS)
        damaged.histories[rng.integers(len(damaged.histories))] = rng.choice([-1, 1, 7, 10**9, 10**9 + 1])
        with suppress(InputError), np.errstate(all="ignore"):
            assert damaged.to_model(words).words == WORDS


def test_a_damaged_file_is_refused_or_stays_within_bounds(kaldi, tmp_path):
    rng = np.random.default_rng(0)
    write_const_arpa(kaldi, random_arpa(rng), OLD_NUMBERS, path := tmp_path / "G.carpa")
    whole = path.read_bytes()
    for size in rng.integers(0, len(whole) - 2, 30):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"G\.carpa"):
            ConstArpa.read(str(path))
    path.write_bytes(whole)
    for place, value in (2, 10**9), (2, -1), (3, 99):
        model = ConstArpa.read(str(path))
        model.histories[place] = value
        with pytest.raises(InputError, match="damaged"):
            model.renumber(np.arange(model.word_count, dtype=np.int32))
