"""ARPA files as tools write them, and as they are damaged."""

import gzip
import math
import random
import re
from contextlib import suppress

import numpy as np
import pytest

from components.language.arpa import is_arpa, read_arpa
from components.language.language_model import LanguageModel
from components.language.ngram.text import Text
from storage.errors import InputError

SMALL = "\\data\\\nngram 1=4\nngram 2=1\n\n\\1-grams:\n-99 <s> -0.3\n-1 </s>\n-0.5 é -0.1\n-0.2 b\n\n"
SMALL += "\\2-grams:\n-0.1 <s> é\n\n\\end\\\n"
SMALL_SCORES = [-0.1, -0.3, -1, -0.5, -0.5, -1.1]


def scores(model, sentences=(["é", "b"], ["b", "é"])):
    return pytest.approx((model.costs(Text.of(sentences)) / -math.log(10)).tolist(), abs=1e-4)


def read(tmp_path, text, *respell):
    (path := tmp_path / "lm.arpa").write_text(text)
    return read_arpa(str(path), *respell)


@pytest.mark.parametrize(
    "saved",
    [
        SMALL.encode(),
        f"made by hand\n\n{SMALL}".replace("\n", " \r\n").replace(" é", "\té").encode("utf-8-sig"),
        SMALL.replace("ngram 1=4", "ngram  1=     4").strip().encode(),
    ],
)
def test_an_arpa_file_as_tools_save_it(tmp_path, saved):
    (path := tmp_path / "lm.gz").write_bytes(gzip.compress(saved))
    assert is_arpa(str(path)) and scores(read_arpa(str(path))) == SMALL_SCORES


def test_an_arpa_file_that_is_cut_anywhere_is_refused(tmp_path):
    for size in range(len(SMALL) - 1):
        with pytest.raises(InputError, match="cut short" if size > 40 else r"lm\.arpa"):
            read(tmp_path, SMALL[:size])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-0.2 b\n", "", "has 3 1-grams, and its head promises 4"),
        ("-0.2 b\n", "-0.2 b\n-0.2 c\n" + "not read\n" * 2, "line 10: there are more 1-grams than the 4"),
        ("ngram 2=1", "ngram 2=1\nngram 3=2", "has 0 3-grams, and its head promises 2"),
        ("-0.2 b", "-0_2 b", "line 9"),
        ("-0.2 b", "-0.2 b 1e39", "line 9"),
        ("-0.2 b", "nan b", "line 9: expected a log-probability and 1 words"),
        ("-0.1 <s> é", "-0.1 <s>", "line 12"),
        ("-1 </s>", "-1 c", "lacks the word </s>"),
        ("-0.2 b", "-0.2 #0", "cannot have the word #0"),
        ("ngram 2=1", "ngram 2=999999999", "more than 200,000,000 n-grams"),
    ],
)
def test_a_fault_in_an_arpa_file_is_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(tmp_path, SMALL.replace(old, new))


@pytest.mark.parametrize(
    "changes",
    [
        {"-99 <s>": "-inf <s>"},
        {"-99 <s>": "-1e39 <s>"},
        {"-99 <s>": "0 <s>"},
        {"<s> é": "<s> é -0.4"},
        {"-1 </s>": "-1 </s> -2"},
        {"2=1": "2=1\nngram 3=0"},
        {"1=4": "1=5", "-0.2 b": "-0.2 b\n-2\t\v\t-0.1"},
        {"1=4": "1=5", "-0.2 b": "-0.2 b\n-2\t\t-0.1"},
        {"1=4": "1=5", "-0.2 b": "-0.2 b\n-2 \u3000 -0.1"},
        {"2=1": "2=4", "<s> é": "<s> é\n-1 b <eps>\n-2 </s> b\n-3 b <s>"},
    ],
)
def test_what_means_nothing_changes_nothing(tmp_path, changes):
    text = SMALL
    for old, new in changes.items():
        text = text.replace(old, new)
    model = read(tmp_path, text)
    assert model.words == ["é", "b"] and scores(model) == SMALL_SCORES


def test_a_trigram_needs_neither_its_history_nor_its_suffix(tmp_path):
    text = SMALL.replace("2=1", "2=1\nngram 3=1").replace("\\end", "\\3-grams:\n-0.7 b é b\n\\end")
    assert scores(read(tmp_path, text), [["b", "é", "b"]]) == [-0.5, -0.5, -0.7, -1]


def test_words_that_are_respelt_alike_become_one(tmp_path):
    text = (
        "\\data\\\nngram 1=5\n\\1-grams:\n-99 <s>\n-0.60206 </s>\n-0.60206 A\n-0.60206 a\n-0.60206 b\n\\end\\"
    )
    model = read(tmp_path, text, str.lower)
    assert model.unigram_probabilities() == pytest.approx({"a": 0.5, "b": 0.25})


def test_every_file_that_passes_the_checks_gives_a_grammar(tmp_path):
    odd_fields = ["-inf", "inf", "1e39", "-1e-50", "+.5", "0", "", "\v", "\x85", "#0", "<eps>", "<s>", "</s>"]
    odd_fields += ["b", "x" * 9000, "\\end\\", "\\2-grams:", "\n", "2=0\n", "2=1\nngram 3=0"]
    rng = random.Random(0)
    models = []
    for _ in range(1000):
        parts = re.split(r"(\s+)", SMALL)
        for _ in range(rng.randint(1, 2)):
            place = 2 * rng.randrange(len(parts) // 2)
            parts[place] = rng.choice(["", parts[place] + " "]) + rng.choice(odd_fields)
        with suppress(InputError):
            models.append(read(tmp_path, "".join(parts)))
    assert len(models) > 100
    for model in models:
        mixed = LanguageModel.mix([model, models[0]], [0.5, 0.5])
        assert np.isfinite(model.to_grammar(model.words).costs).all()
        assert np.isfinite(mixed.to_grammar(mixed.words).costs).all()
