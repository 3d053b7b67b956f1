"""The list of guessed pronunciations."""

import random
from pathlib import Path

import pytest

from components.language.guessing.guesser import Accuracy, Guesser
from components.language.lexicon_file import read_lexicon_lines
from runner.pipeline.guesses import list_guesses, why_no_guesses
from storage.io.locations import open_folder
from tests.made_up_language import make_lexicon, make_words

ACCURACY = Accuracy(words=500, right_words=370, phones=3000, phone_errors=180)
PHONE_SETS = {
    "ARPAbet": ["AH0", "EY1", "B", "NG"],
    "numbers": ["1", "2", "9", "12", "0"],
    "tones": ["ma", "1", "3", "5"],
    "X-SAMPA": ['"a', '"', "1", "9", "@\\", "{", "r\\`", "%e", "t_h", "n=", "?", "&", "<", "'"],
    "made up": ["p1", "p12"],
    "marks": ["t;", "d,", ",", "a#"],
    "long": ["schwa", "garbage", "t\u0361ʃ", "e"],
}


def write(folder, guesses, counts=None, **options):
    notices = []
    path = list_guesses(guesses, counts or {}, ACCURACY, open_folder(folder), notices.append, **options)
    return Path(path), [notice.text for notice in notices]


def test_the_commonest_word_is_first_and_the_user_is_told(tmp_path):
    guesses = {"ab": {(1, 2): 1.0}, "ba": {(2, 1): 0.8, (2,): 0.2}}
    path, (note,) = write(tmp_path, guesses, {"ba": 7}, phone_names={1: "A", 2: "B"})
    assert path == tmp_path / "guessed_words.txt"
    assert path.read_text() == "ba\t1.00\tB A\nba\t0.250\tB\nab\t1.00\tA B\n"
    assert all(part in note for part in ("2 words", "ba, ab", "74%", "6%", str(path)))


@pytest.mark.parametrize("phones", PHONE_SETS.values(), ids=PHONE_SETS)
def test_the_list_reads_back_exactly(tmp_path, phones):
    rng = random.Random(0)
    for seed in range(40):
        words = sorted(["word", "o'er", *make_words(4, seed)][rng.randrange(6) :])
        guesses = {word: {tuple(rng.choices(phones, k=rng.randint(1, 3))): 1.0} for word in words}
        path, _ = write(tmp_path, guesses)
        lines = read_lexicon_lines(str(path))
        assert {line.word: {tuple(line.symbols): line.probability} for line in lines} == guesses


def test_its_lines_may_join_a_lexicon_that_has_no_probabilities(tmp_path):
    path, _ = write(tmp_path, {"ab": {("1", "b"): 0.75, ("9", "b"): 0.25}})
    (tmp_path / "lexicon.txt").write_text("a 1 b\nb b 1\nc b 9 b\n" + path.read_text())
    lines = read_lexicon_lines(str(tmp_path / "lexicon.txt"))
    assert [" ".join(line.symbols) for line in lines] == ["1 b", "b 1", "b 9 b", "1 b", "9 b"]
    assert [line.probability for line in lines] == [1, 1, 1, 1, 0.333]


def test_a_list_is_replaced_unless_it_was_edited(tmp_path):
    path, _ = write(tmp_path, {"a": {("A",): 1.0}})
    assert write(tmp_path, {}) == (path, [])
    assert path.read_text() == ""
    path.write_text("a EY\n")
    assert write(tmp_path, {"b": {("B",): 1.0}})[0].name == "guessed_words-2.txt"
    assert path.read_text() == "a EY\n"


def test_a_list_that_is_the_runs_lexicon_stays(tmp_path, monkeypatch):
    path, _ = write(tmp_path, {"a": {("A",): 1.0}})
    monkeypatch.chdir(tmp_path)
    assert write(tmp_path, {}, inputs=[path.name])[0].name == "guessed_words-2.txt"
    assert path.read_text() == "a\t1.00\tA\n"


def test_a_guesser_that_gives_nothing_says_why():
    assert why_no_guesses(Guesser(make_lexicon(10))).endswith("too small to guess pronunciations from")
    shuffled = dict(zip(make_words(300, seed=3), make_lexicon(300).values(), strict=True))
    assert "phones were wrong" in why_no_guesses(Guesser(shuffled))
