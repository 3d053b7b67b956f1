"""Spelling out numbers and abbreviations, and a language's word list."""

# ruff: noqa: RUF001

import pickle
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from unicode_rbnf import RbnfEngine

from storage.errors import InputError
from storage.text.language import Language
from storage.text.normaliser import Normaliser
from storage.text.spelling_out import MAX_READINGS
from storage.text.word_list import read_word_list


def speaking(language, vocabulary=""):
    return Normaliser(vocabulary.split(), language=language)


@pytest.mark.parametrize(
    ("typed", "language"),
    [
        ("en", "en-Latn-US"),
        (" EN ", "en-Latn-US"),
        ("eng", "en-Latn-US"),
        ("en-gb", "en-Latn-GB"),
        ("pt_BR", "pt-Latn-BR"),
        ("de_CH.UTF-8", "de-Latn-CH"),
        ("rm-vallader", "rm-Latn-CH"),
        ("zh-TW", "zh-Hant-TW"),
        ("sr-latn", "sr-Latn-RS"),
    ],
)
def test_a_code_is_read_as_people_type_it(typed, language):
    assert str(Language.parse(typed)) == language
    assert Language.parse(language) == Language.parse(typed)


@pytest.mark.parametrize("typed", ["", "english", "xx", "und", "en-", "../en", "en US"])
def test_what_is_no_language_is_refused(typed):
    with pytest.raises(InputError, match="is not the code of a language"):
        Normaliser([], language=typed)


def test_a_language_that_has_no_rules_is_like_none():
    mboshi = speaking("mdw")
    assert mboshi.language and not mboshi.spells_numbers
    assert mboshi.normalise("Mr. 5 %") == Normaliser([]).normalise("Mr. 5 %") == "mr 5 %"


@pytest.mark.parametrize(
    ("language", "typed", "words"),
    [
        (
            "en",
            "In 1984, (42) of 1,984.",
            "in nineteen eighty four forty two of one thousand nine hundred eighty four",
        ),
        ("en", "the 21st, 2ND and 1980s", "the twenty first second and nineteen eighties"),
        ("en", "3.05 007 -2", "three point zero five zero zero seven minus two"),
        ("en", "$1, £20 and $2 million", "one dollar twenty pounds and two million dollars"),
        ("en", "$5.50 $0.99 $3.00", "five dollars fifty ninety nine cents three dollars"),
        ("en", "50% or 1 % at 5 km", "fifty percent or one percent at five kilometers"),
        ("en", "–5 ℃ № 4", "minus five degrees celsius number four"),
        ("en", "5 $6", "five six dollars"),
        ("en", "B-52, 3d at 3:30", "b fifty two three d at three thirty"),
        ("en", 'said--"Mr. X & MRS Y, etc.', "said mister x and missus y et cetera"),
        ("en", "No. 5, no. AT&T's 1st", "number five no at&t's first"),
        ("en", "[noise 2] ４２", "[noise_2] forty two"),
        ("en-IN", "1,00,000", "one lakh"),
        ("de", "1.000,5 € am 3. z.B.", "tausend komma fünf euro am dritte zum beispiel"),
        ("de", "1 € 21", "ein euro einundzwanzig"),
        ("fr", "1 000 000 € le 1er, 2ème", "un million euros le premier deuxième"),
        ("ru", "21 % 5 км 5-го $2", "двадцать один процент пять километров пятого два доллара"),
        ("es-MX", "$5 1.ª", "cinco pesos primera"),
        ("nb", "5 kr", "fem kroner"),
        ("tr", "%50", "yüzde elli"),
        ("zh", "1905年5%", "一 九 零 五 年 百 分 之 五"),
        ("ar", "٣٫٥", "ثلاثة فاصل خمسة"),
    ],
)
def test_text_takes_the_likeliest_reading(language, typed, words):
    normaliser = speaking(language)
    assert normaliser.normalise(typed) == normaliser.normalise(typed) == words
    assert pickle.loads(pickle.dumps(normaliser)).normalise(typed) == words


@pytest.mark.parametrize(
    ("language", "typed", "reading"),
    [
        ("en", "1984", "one thousand nine hundred and eighty four"),
        ("en", "1984", "one nine eight four"),
        ("en", "105", "a hundred and five"),
        ("en", "105", "one oh five"),
        ("en", "2500", "twenty five hundred"),
        ("en", "4", "fourth"),
        ("en", "$5.50", "five dollars and fifty cents"),
        ("en", "St.", "street"),
        ("ru", "2", "две"),
        ("ru", "1984", "тысяча девятьсот восемьдесят четвертом"),
        ("de", "3.", "dritten"),
        ("nl", "1984", "negentienhonderdvierentachtig"),
    ],
)
def test_a_transcript_may_have_another(language, typed, reading):
    (readings,) = speaking(language).readings(typed)
    assert reading in readings[1:]


@pytest.mark.parametrize("typed", ["1/2", "12/05/2020", "2½", "$5m", "1,2", "1.2.3", "5฿", "9" * 50])
def test_what_is_unclear_is_never_guessed_at(typed):
    normaliser = speaking("en")
    assert normaliser.words(typed) == Normaliser([]).words(typed)
    assert any(map(normaliser.is_unread_number, normaliser.words(typed)))


def test_a_lexicons_own_words_are_left_alone():
    normaliser = speaking("en", "3D 5 THREE POINT FIVE KM DR. MR. MISTER")
    assert normaliser.normalise("3d, 5 km 3.5 4d Dr. Mr.") == "3D 5 KM THREE POINT FIVE FOUR D DR. MISTER"
    assert not normaliser.is_unread_number("3D")


@pytest.mark.parametrize("language", [None, "yue"])
def test_digits_that_number_tones_are_spelling(language):
    normaliser = speaking(language, " ".join(f"{start}aa{tone}" for start in "mbf" for tone in range(1, 7)))
    assert normaliser.words("Maa1, gaa3.") == ["maa1", "gaa3"]
    assert not normaliser.is_unread_number("gaa3") and normaliser.is_unread_number("33")


def test_a_compound_is_split_only_for_a_vocabulary_that_has_just_its_parts():
    assert speaking("de", "ein und zwanzig").normalise("21 22") == "ein und zwanzig zweiundzwanzig"
    assert speaking("de", "zwei hundert einundzwanzig").normalise("221") == "zwei hundert einundzwanzig"


def test_an_abbreviation_or_an_ordinal_ends_no_sentence():
    def sentences(language, line):
        return list(map(" ".join, speaking(language).sentences(line)))

    assert sentences("en", "Mr. Li is at No. 10. No. Ask Dr. Wu") == [
        "mister li is at number ten",
        "no",
        "ask doctor wu",
    ]
    assert sentences("de", "Der 13. Mai 2001. Ja") == ["der dreizehnte mai zweitausendeins", "ja"]


@pytest.mark.parametrize("language", ["en", "ru", "de", "zh"])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    typed=st.lists(st.sampled_from([*"0019 ,.:-/$€%[]a{", "000", "st", "Mr", "km", "г", "²", "\u2060"])).map(
        "".join
    )
)
def test_every_way_to_ask_gives_the_same_words(language, typed):
    normaliser = speaking(language)
    words = normaliser.normalise(typed)
    stretches = normaliser.readings(typed)
    assert " ".join(readings[0] for readings in stretches) == words
    assert " ".join(filter(None, map(normaliser.normalise, normaliser.tokens(typed)))) == words
    assert all(all(readings) and len(readings) <= MAX_READINGS for readings in stretches)


def test_every_language_that_has_rules_reads_plain_numbers():
    for language in RbnfEngine.get_supported_languages():
        normaliser = speaking(language)
        for readings in normaliser.readings("0 7 21 105 1984 007"):
            assert not any(map(str.isdecimal, "".join(readings))), (language, readings)


@pytest.mark.parametrize(
    ("language", "known", "wanted", "unwanted"),
    [
        ("de", "Straße abcdefghijklmnopqrstuvwxyz", ["straße", "und"], ["strasse", "für"]),
        ("ru", "еще абвгдежзийклмнопрстуфхцчшщъыьэюя", ["еще", "ее"], ["ещё", "её", "the"]),
        ("el", "αβγδεζηθικλμνξοπρστυφχψως", ["της"], ["τησ"]),
    ],
)
def test_a_word_list_is_spelt_as_the_transcripts_are(language, known, wanted, unwanted):
    pytest.importorskip("wordfreq")
    normaliser = Normaliser([], is_open=True, language=language)
    frequencies = read_word_list(normaliser, normaliser.words(known), 2000).frequencies
    assert len(frequencies) == 2000 and 0.3 < sum(frequencies.values()) < 1
    assert list(frequencies.values()) == sorted(frequencies.values(), reverse=True)
    assert frequencies.keys() >= set(wanted) and frequencies.keys().isdisjoint(unwanted)


def test_it_says_why_there_is_no_word_list(monkeypatch):
    pytest.importorskip("wordfreq")
    assert "no word list for the language af" in read_word_list(speaking("af"), ["a"], 100).why_empty
    assert "not in the letters" in read_word_list(speaking("el"), ["ok"], 100).why_empty
    monkeypatch.setitem(sys.modules, "wordfreq", None)
    assert "pip install 'descant[words]'" in read_word_list(speaking("en"), ["a"], 100).why_empty
