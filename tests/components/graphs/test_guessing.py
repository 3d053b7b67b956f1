"""Guessing pronunciations from a lexicon."""

import random
import unicodedata

import pytest

from components.language.guessing import entries
from components.language.guessing.guesser import Guesser
from components.language.guessing.spelling import Speller
from storage.text.letters import letters
from tests.made_up_language import make_lexicon, make_words, pronounce

LEXICON = make_lexicon(1500)
NEW_WORDS = [word for word in make_words(300, seed=1) if word not in LEXICON]


@pytest.fixture(scope="module")
def guesser():
    return Guesser(LEXICON)


def best(guesser, words):
    return {word: next(iter(guesses)) for word, guesses in guesser.guess(words).items()}


def share_right(guesser, words, truth):
    guesses = best(guesser, words)
    return sum(guesses.get(word) == truth(word) for word in words) / len(words)


def test_it_learns_the_rules_and_knows_that_it_has(guesser):
    assert share_right(guesser, NEW_WORDS, pronounce) > 0.97
    assert guesser.accuracy.words > 250
    assert guesser.accuracy.word_accuracy > 0.95


def test_the_order_of_the_lexicon_does_not_matter(guesser):
    backwards = Guesser(dict(reversed(LEXICON.items())))
    assert backwards.guess(NEW_WORDS, 3, 0) == guesser.guess(NEW_WORDS, 3, 0)


def test_phones_may_be_numbers():
    numbers = {}
    for (phones,) in LEXICON.values():
        for phone in phones:
            numbers.setdefault(phone, len(numbers))

    def numbered(word):
        return tuple(numbers[phone] for phone in pronounce(word))

    assert share_right(Guesser({word: [numbered(word)] for word in LEXICON}), NEW_WORDS, numbered) > 0.97


def test_a_second_guess_is_kept_only_where_the_lexicon_leaves_doubt():
    def both(word):
        return [pronounce(word), pronounce(word.replace("x", "s"))]

    guesser = Guesser({word: both(word) for word in LEXICON})
    guesses = guesser.guess(["baxadi", "batadi"])
    assert set(guesses["baxadi"]) == set(both("baxadi"))
    assert sum(guesses["baxadi"].values()) == pytest.approx(1)
    assert list(guesses["baxadi"].values()) == sorted(guesses["baxadi"].values(), reverse=True)
    assert guesses["batadi"] == {pronounce("batadi"): 1}
    assert list(guesser.guess(["baxadi"], count=1)["baxadi"].values()) == [1]


@pytest.mark.parametrize(
    "typed", ["SHACILU", "Shácîlü", "sha\u0301cilu", "sha-ci\u2019lu", "\uff53hacilu", "sha\u00adcilu"]
)
def test_case_accents_and_punctuation_do_not_matter(guesser, typed):
    assert best(guesser, [typed]) == {typed: pronounce("shacilu")}


def test_an_accent_that_the_lexicon_has_is_heeded():
    lexicon = LEXICON | {
        word.replace("u", "ü").upper(): [pronounce(word.replace("u", "y"))] for word in LEXICON
    }
    assert best(Guesser(lexicon), ["bümu", "bǘmu"]) == dict.fromkeys(["bümu", "bǘmu"], pronounce("bymu"))


@pytest.mark.parametrize(
    "word", ["", " ", "ba2", "42", "ba+di", "b.a.", "-", "'", "[ba]", "<ba>", "ba di", "baz", "да", "ba" * 40]
)
def test_what_cannot_be_read_gets_no_guess(guesser, word):
    assert guesser.guess([word]) == {}


def test_no_guess_is_empty(guesser):
    guesses = guesser.guess(["e", "k", "h", "kkkkkkkkka"], 3, 0)
    assert all(phones for word in guesses for phones in guesses[word])
    assert "kkkkkkkkka" not in guesses


def test_an_outlandish_word_gets_no_guess_unless_spelling_is_regular(guesser):
    rng = random.Random(0)
    irregular = {word: [pronounce(word.replace("a", rng.choice("ao")))] for word in LEXICON}
    guesses = Guesser(irregular).guess(["xbdmpxt", *NEW_WORDS])
    assert "xbdmpxt" not in guesses
    assert len(guesses) > 0.99 * len(NEW_WORDS)
    assert best(guesser, ["xbdmpxt"]) == {"xbdmpxt": pronounce("xbdmpxt")}


def test_the_sample_of_a_large_lexicon_has_its_rare_letters_and_scripts(monkeypatch):
    monkeypatch.setattr(entries, "_MAX_LETTERS", 3000)
    russian = {word: [letters(word)] for word in make_words(200, onsets="бвгд", vowels="иыя")}
    lexicon = LEXICON | russian | {"baza": [pronounce("baza")]}
    sample = entries.choose_entries(lexicon, Speller(lexicon))
    assert len(sample) < len(lexicon) / 2
    assert sample.keys() >= {"baza", *russian}


def test_silence_and_tags_teach_nothing():
    noises = {"!SIL": [("SIL",)], "sil": [("SIL",)], "<unk>": [("SPN",)], "[baba]": [("NSN", "NSN")]}
    unknown = {word: [("SPN",)] for word in make_words(300, seed=2)}
    guesses = Guesser(unknown | LEXICON | noises).guess(["sil", "unk", "baba", *unknown], 3, 0)
    assert guesses["sil"]
    assert {"SIL", "SPN", "NSN"}.isdisjoint(
        phone for word in guesses.values() for one in word for phone in one
    )


@pytest.mark.parametrize(
    "lexicon",
    [{}, {"<unk>": [("SPN",)]}, {"a": []}, {"a": [()]}, make_lexicon(10), make_lexicon(100)],
    ids=["empty", "tag", "no pronunciation", "no phones", "10", "100"],
)
def test_a_tiny_lexicon_gives_no_guesses(lexicon):
    guesser = Guesser(lexicon)
    assert not guesser.can_guess
    assert guesser.accuracy.words == 0
    assert guesser.guess(NEW_WORDS) == {}


def test_an_irregular_lexicon_gives_no_guesses():
    guesser = Guesser(dict(zip(make_words(1500, seed=3), LEXICON.values(), strict=True)))
    assert guesser.accuracy.phone_error_rate > 0.5
    assert guesser.guess(NEW_WORDS) == {}


def test_a_lexicon_of_letters_gives_letters():
    vowels = ["a", "á", "\u03b5", "\u03b5\u0301", "ω"]
    lexicon = {word: [letters(word)] for word in make_words(300, vowels=vowels)}
    assert share_right(Guesser(lexicon), make_words(100, seed=1, vowels=vowels), letters) > 0.97


def test_a_common_sign_is_a_letter():
    guesser = Guesser({word.replace("sh", "$"): phones for word, phones in LEXICON.items()})
    assert best(guesser, ["ba$a"]) == {"ba$a": pronounce("basha")}


def test_korean_syllables_are_read_by_their_jamo_and_a_few_latin_words_teach_no_latin():
    rng = random.Random(0)
    words = ["".join(chr(rng.randint(0xAC00, 0xD7A3)) for _ in range(2)) for _ in range(1100)]

    def jamo(word):
        return tuple(unicodedata.normalize("NFD", word).replace("\u110b", ""))

    guesser = Guesser({word: [jamo(word)] for word in words[100:]} | make_lexicon(30))
    assert share_right(guesser, words[:100], jamo) > 0.95
    assert guesser.guess(NEW_WORDS) == {}


def test_chinese_words_are_read_by_the_characters_that_the_lexicon_has():
    rng = random.Random(0)
    readings = {
        chr(0x4E00 + number): tuple(rng.choices("abcdefghijklmnop", k=rng.randint(1, 4)))
        for number in range(300)
    }
    words = ["".join(rng.choices(list(readings), k=rng.randint(2, 3))) for _ in range(1600)]

    def read(word):
        return tuple(phone for character in word for phone in readings[character])

    guesser = Guesser({word: [read(word)] for word in words[100:]})
    assert share_right(guesser, words[:100], read) > 0.95
    assert guesser.guess(["\u4e00\u9f8d"]) == {}
