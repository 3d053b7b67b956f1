"""From typed text to words: with a vocabulary, with none, and for scoring."""

# ruff: noqa: RUF001

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storage.text.first_rules import FirstRulesNormaliser
from storage.text.normaliser import Normaliser

WORDS = ["GO", "ON", "U.S.", "X-RAY", "I'M", "[noise]", "<UNK>", "中国", "中国人", "人民", "สวัสดี", "ครับ"]
WORDS += ["STRASSE", "WELL", "KNOWN", "CAFÉ", "us", "US", "한국", "istanbul"]


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("go [NOISE] on <unk>", "GO [noise] ON <UNK>"),
        ("go[noise]on, [Door-Slam].", "GO [noise] ON [Door-Slam]"),
        ("[door  slams] go {LG} on [ Laughs. ]", "[door_slams] GO {LG} ON [Laughs.]"),
        ("go <foreign word>, ++UM++ on !SIL", "GO <foreign_word> ++UM++ ON !SIL"),
        ("{\\an8}<i>go</i> <font color=red>on</font>", "GO ON"),
        ("[go on", "GO ON"),
        ("<s> go <eps> on </s>", "GO ON"),
        ("<s>go</s><s>on</s>", "GO ON"),
        ("<s> ... </s>", ""),
    ],
)
def test_a_tag_is_one_word_and_markup_is_none(typed, words, is_open):
    normaliser = Normaliser(WORDS, is_open=is_open)
    assert normaliser.normalise(typed) == words
    assert normaliser.normalise(words) == words


@pytest.mark.parametrize(
    ("vocabulary", "typed", "words"),
    [
        (
            "go on <UNK> !SIL [NOISE]",
            "Fayle FAYLE fayle, Fayle’s fayle's",
            "fayle fayle fayle fayle's fayle's",
        ),
        ("GO <unk> [noise]", "Fayle FAYLE fayle ﬁn", "FAYLE FAYLE FAYLE FIN"),
        ("Haus Baum gehen", "Tür TÜR", "tür tür"),
        ("ILIK İLİK", "dil DİL", "DİL DİL"),
        ("ktAb mdrsp qAl", "kAtb", "kAtb"),
    ],
)
def test_a_new_word_takes_the_vocabularys_case(vocabulary, typed, words):
    assert Normaliser(vocabulary.split()).normalise(typed) == words


def test_an_open_vocabulary_puts_new_words_in_lower_case():
    assert Normaliser(WORDS, is_open=True).words("Go, Zebra!") == ["GO", "zebra"]


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("中国人民", "中国人 民"),
        ("人民爱中国。", "人民 爱 中国"),
        ("中国go", "中国 GO"),
        ("สวัสดีครับ", "สวัสดี ครับ"),
        ("goon", "GOON"),
        ("中国zebra𠮷", "中国 ZEBRA 𠮷"),
        ("สวัสดีน้ำใจครับ", "สวัสดี น้ำใจ ครับ"),
        (unicodedata.normalize("NFD", "한국은"), "한국 은"),
    ],
)
def test_only_a_script_with_no_spaces_is_split_into_the_longest_words(typed, words):
    assert Normaliser(WORDS).normalise(typed) == words


def test_running_text_is_split_into_sentences():
    sentences = Normaliser(WORDS).sentences("Go on. U.S. x-ray? 中国。人民")
    assert list(sentences) == [["GO", "ON"], ["U.S.", "X-RAY"], ["中国"], ["人民"]]
    sentences = Normaliser([]).sentences("हाँ। नहीं [Door slams. Twice] ना")
    assert list(sentences) == [["हाँ"], ["नहीं", "[Door_slams._Twice]", "ना"]]


@pytest.mark.parametrize(
    ("transcript", "recognised", "words"),
    [
        ("“Go on,” I\u2019m", "GO ON I'M", ["go", "on", "i'm"]),
        ("u.s. x ray", "U.S. X-RAY", ["u", "s", "x", "ray"]),
        ("<s> Straße </s>", "STRASSE", ["strasse"]),
        ("人民爱中国。", "人民 爱 中国", ["人民", "爱", "中国"]),
        ("go [NOISE]", "GO [noise]", ["go"]),
        ("[door slams] go {LG} on <unk>", "[unk] GO ON !SIL", ["go", "on"]),
    ],
)
def test_a_right_answer_is_scored_as_the_same_words(transcript, recognised, words):
    normaliser = Normaliser(WORDS)
    assert normaliser.scoring_words(transcript) == normaliser.scoring_words(recognised) == words


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("“I’m well-known!”", "I'M WELL KNOWN"),
        ("(x-ray), u.s.; 'well'... — known", "X-RAY U.S. WELL KNOWN"),
        (unicodedata.normalize("NFD", "Café 한국."), "CAFÉ 한국"),
        ("İstanbul \ufeffwell\u00a0kno\u00adwn\u200f", "istanbul WELL KNOWN"),
        ("US us Us", "US us us"),
        ("ｇｏ on♪ I´m <<well known>>", "GO ON I'M WELL KNOWN"),
        ("Zebra, 50%? 3.5 well’on", "ZEBRA 50% 3.5 WELL'ON"),
    ],
)
def test_typed_text_becomes_the_models_words(typed, words):
    assert Normaliser(WORDS).normalise(typed) == words


@pytest.mark.parametrize(
    ("vocabulary", "typed", "words"),
    [
        ("ten ten:", "ten:, ten. (Ten:) ten:-ten", "ten: ten ten: ten: ten"),
        ("ama 'ama", "\"'ama, ama.\" ‘Ama 'ama'", "'ama ama 'ama ama"),
        ("jumpin' 'n' rock roll", "jumpin', rock'n'roll", "jumpin' rock 'n' roll"),
        ("l' or arc-en-ciel", "l'or L’arc-en-ciel, l'inconnu", "l' or l' arc-en-ciel l' inconnu"),
        ("l or", "l'or", "l or"),
        ("john s 's", "John's", "john 's"),
        ("don t i'm", "don't", "don't"),
        ("well well- in in. known", "well-known well--in... well-,", "well known well in well-"),
        ("!xóõ c++ th[e]-", "(!Xóõ) C++, th[e]-", "!xóõ c++ th[e]-"),
        ("<lY Alm>mwr", "<lY Alm>mwr", "<lY Alm>mwr"),
        ("masse maße", "Masse Maße MASSE MAẞE", "masse maße masse maße"),
        ("maße", "Masse MASSE", "masse maße"),
        ("masse", "Maße", "maße"),
        ("ılık ilik ibm", "Ilık İlik ILIK İLİK IBM", "ılık ilik ılık ilik ibm"),
        ("ILIK İLİK", "ılık ilik", "ILIK İLİK"),
        ("kwa kʷa", "Kʷa Kwa", "kʷa kwa"),
        ("ʻōlelo ama", "‘Ōlelo, ʼama", "ʻōlelo ʼama"),
        ("میروم น้\u0e4d\u0e32", "می\u200cروم น้ำ", "میروم น้\u0e4d\u0e32"),
        ("οδός fine", "ΟΔΌΣ ﬁne", "οδός fine"),
    ],
)
def test_a_word_is_found_with_its_own_marks_and_never_as_another_word(vocabulary, typed, words):
    assert Normaliser(vocabulary.split()).normalise(typed) == words


@pytest.mark.parametrize(
    ("one", "other"),
    [("maße", "masse"), ("ten:", "ten"), ("'ama", "ama"), ("ʼama", "'ama"), ("ılık", "ilik"), ("kʷa", "kwa")],
)
def test_to_hear_one_word_for_another_is_an_error(one, other):
    normaliser = Normaliser([one, other])
    assert normaliser.scoring_words(f"“{one},”") == normaliser.scoring_words(one) == [one]
    assert normaliser.scoring_words(other) != [one]


def studied(corpus):
    normaliser = Normaliser([], is_open=True)
    normaliser.study([corpus])
    return normaliser


@pytest.mark.parametrize(
    ("word", "phones"),
    [
        ("น้ำ", "น ้ ำ"),
        ("ຄຳ", "ຄ ຳ"),
        ("می\u200cروم", "م ی ر و م"),
        ("क्\u200dष", "क ् ष"),
        ("അവന്\u200d", "അ വ ന ്"),
        ("col·legi", "c o l l e g i"),
        ("tv:n", "t v n"),
        ("tsʼa", "t s ʼ a"),
        ("ʻae", "ʻ a e"),
        ("kʷa", "k ʷ a"),
        ("c’hoazh", "c h o a z h"),
        ("ג׳ל", "ג' ל"),
        ("ינץ'", "י נ ץ'"),
        ('צה"ל', "צ ה ל"),
        ("צה״ל", "צ ה ל"),
        ("և", "և"),
        ("ως", "ω σ"),
        ("ﬁn", "f i n"),
        ("ｔｖ", "t v"),
        ("50%", ""),
    ],
)
def test_with_no_lexicon_a_word_keeps_its_spelling(word, phones):
    typed = f"«{word}», {word}."
    normaliser = studied(typed)
    assert normaliser.words(typed) == [word, word]
    assert normaliser.letters(word) == tuple(phones.split())


@pytest.mark.parametrize(
    ("corpus", "words"),
    [
        ("Işık ışık IRMAK ırmak İyi iyi", "ışık ışık ırmak ırmak iyi iyi"),
        ("I think it is big in this Irish inn: Işık", "i think it is big in this irish inn ışık"),
        ("“E\u0301te\u0301”, Straße! ΟΔΟΣ.ΚΑΙ 你好", "été straße οδος και 你 好"),
        ("don't don’t don't ﬁne fine", "don't don't don't fine fine"),
        ("\u202bin\u00adto\u202c ինչո՞ւ ខ្ញុំ\u200bទៅ", "into ինչու ខ្ញុំ ទៅ"),
        ("Ta' Malta, jista'.", "ta' malta jista'"),
        ("'Go on,' he said to the 'boys'.", "go on he said to the boys"),
    ],
)
def test_with_no_lexicon_the_corpus_shows_how_it_is_written(corpus, words):
    assert studied(corpus).normalise(corpus) == words


def test_an_open_vocabulary_finds_its_words_whole():
    assert Normaliser(["x-ray", "3.5"], is_open=True).normalise("X-ray, 3.5 Y-ray") == "x-ray 3.5 y ray"


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(WORDS[:5]), st.sampled_from([str.lower, str.title]), st.text(",!?;)”", max_size=2)
        )
    )
)
def test_case_and_punctuation_change_nothing(parts):
    typed = " ".join(case(word) + marks for word, case, marks in parts)
    words = [word for word, *_ in parts]
    assert Normaliser(WORDS).words(typed) == words
    assert studied(typed).words(typed) == studied(typed).words(" ".join(words))


@settings(derandomize=True, deadline=None)
@given(st.text("abßçλςน้ำ中한ʼʷאל1 '’·:.,-\"\u200c\u00ad\u0301"), st.booleans())
def test_no_letter_is_lost_or_changed(typed, is_open):
    def letters_of(text):
        return list(filter(str.isalnum, unicodedata.normalize("NFD", text)))

    normaliser = Normaliser(["a", "a'", "'b", "a-b", "ss", "中中"], is_open=is_open)
    assert letters_of(normaliser.normalise(typed)) == letters_of(typed)


def test_an_earlier_run_keeps_its_words_and_letters():
    normaliser = FirstRulesNormaliser([], is_open=True)
    typed = "ทำ col·legi tsʼa Işık ırmak [door slams]"
    normaliser.study([typed])
    assert normaliser.normalise(typed) == "ท\u0e4d\u0e32 col legi ts'a işık ırmak door slams"
    assert normaliser.letters("tsʼa") == ("t", "s", "a")
    assert FirstRulesNormaliser(["masse", "maße", "ten", "ten:"]).normalise("Masse ten:,") == "maße ten"
    assert normaliser.letters("οδός") == ("ο", "δ", "ό", "ς")
    with_lexicon = FirstRulesNormaliser(["u.s.", "x", "中国"])
    assert with_lexicon.normalise("(U.S.), x-ray 中国かな") == "u.s. x ray 中国 か な"


def test_an_ending_that_many_words_have_stays_on_a_new_word():
    normaliser = Normaliser(["john", "'s", *(f"{'a' * length}'s" for length in range(1, 60))])
    assert normaliser.words("John's, Fayle\u2019s 's") == ["john's", "fayle's", "'s"]
