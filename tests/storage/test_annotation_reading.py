"""Subtitles, TextGrid, ELAN and CTM beside recordings."""

import math
import random

import pytest

from storage.corpus.annotation_files import file_text
from storage.corpus.reading import read_corpus
from storage.corpus.utterance import Cue
from storage.errors import InputError
from tests.annotation_files import eaf, srt, textgrid
from tests.corpus_files import AUDIO, lay_out

SAID = [(0, 1.2, "un café"), (1.2, 2, "merci")]
TRANSLATED = [(0, 1.2, "a coffee"), (1.2, 2, "thanks")]
ASS = """[Script Info]
[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,check this
Dialogue: 0,0:00:02.00,0:00:03.00,Default,,0,0,0,,{\\p1}m 0 0 l 9 9{\\p0}merci{a note}
Dialogue: 0,0:00:01.00,0:00:02.00,Default,Ann,0,0,0,,{\\an8\\k20}un\\Ncafé
Dialogue: 1,0:00:01.00,0:00:02.00,Default,Ann,0,0,0,,{\\bord3}un\\Ncafé
"""
FILES = {
    "a.eaf": eaf(('TIER_ID="s"', [(0, 1200, "un café"), (1200, 2000, "merci")])),
    "a.TextGrid": textgrid({"s": SAID}),
    "a.ctm": ";; made up\na 1 0 0.3 un 0.9\na 1 0.3 0.3 café\na 1 1.2 0.8 merci 1\n",
    "a.vtt": "WEBVTT\n\nfirst\n00:01.000 --> 00:02.000 line:0\nun café\n\nNOTE a\nb\n\n"
    "last\n00:02.000 --> 00:03.000\nmerci\n",
    "a.srt": srt("un\ncafé", "merci"),
    "a.ass": ASS,
}


@pytest.fixture
def read(tmp_path):
    def read(files, needs_transcripts=True, **options):
        lay_out(tmp_path, {"a.wav": AUDIO, **files})
        return list(read_corpus(tmp_path, needs_transcripts=needs_transcripts, **options))

    return read


def rows(utterances):
    return [(one.start, one.end, one.text, one.speaker) for one in utterances]


def texts(utterances):
    return [utterance.text for utterance in utterances]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_each_format_beside_a_single_recording(tmp_path, name, encoding):
    lay_out(tmp_path, {"a.wav": AUDIO})
    (tmp_path / f"a{name[1:].upper()}").write_text(FILES[name], encoding, newline="\r\n")
    utterances = list(read_corpus(tmp_path / "a.wav", needs_transcripts=True))
    if name in ("a.eaf", "a.TextGrid", "a.ctm"):
        assert [(one.key, one.text) for one in utterances] == [("a", "un café"), ("a-1.2", "merci")]
        assert (utterances[1].start, utterances[1].end, utterances[1].speaker) == (1.2, 2, None)
    else:
        assert rows(utterances) == [(0, math.inf, "un café merci", None)]
        assert utterances[0].cues[1] == Cue(2, 3, "merci", None)


def test_the_order_between_files(read, tmp_path):
    files = {name: text.replace("merci", name) for name, text in FILES.items()}
    files = {"a.txt": "a.txt", **files, "a.fr.srt": srt("a.fr.srt")}
    assert texts(read(files, tiers=["s"])) == ["un café", "a.eaf"]
    for name in files:
        assert read({})[-1].words[-1] == name
        (tmp_path / name).unlink()


def test_a_list_wins_unless_tiers_are_named(read):
    files = {"metadata.csv": "file_name,text\na.wav,listed\n", "a.TextGrid": FILES["a.TextGrid"]}
    assert texts(read(files)) == ["listed"]
    assert texts(read(files, tiers=["s"])) == ["un café", "merci"]


def test_several_languages_matter_only_for_transcripts(read, caplog):
    files = {"a.en.srt": srt("hello"), "a.pt-BR.vtt": FILES["a.vtt"]}
    assert texts(read(files, needs_transcripts=False)) == [None] and not caplog.text
    with pytest.raises(InputError, match=r"several languages: a.en.srt, a.pt-BR.vtt"):
        read(files)
    assert texts(read({"a.en.wav": AUDIO})) == ["hello", "un café merci"]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.srt", srt("a", "b").replace("02,000 -->", "02,000 ->"), "line 6: expected times"),
        ("a.srt", "just text", "has no times"),
        ("a.srt", srt("a" * 20_001), "longer than 20,000"),
        ("a.ass", ASS.replace("0:00:03.00", "soon"), "line 5: expected times"),
        ("a.ass", ASS.replace("Style, Name", "Name, Style"), "line 3: expected the fields"),
        ("a.ctm", "a 1 0 1 two words\n", "line 1: expected a recording"),
        ("a.ctm", "b 1 0 1 x\nc 1 0 1 y\n", "expected one called a"),
        ("a.TextGrid", FILES["a.TextGrid"].partition("intervals [2]")[0], "cut short"),
        ("a.TextGrid", FILES["a.TextGrid"].replace("size = 2", "size = 1"), "line 20: expected no more"),
        ("a.TextGrid", FILES["a.TextGrid"].replace("1.2", "1,2"), "line 17: expected a time"),
        ("a.TextGrid", "ooBinaryFile\x08TextGrid\0", "binary"),
        ("a.TextGrid", textgrid({"s": [(2, 1, "x")]}), "tier 's': 'x' cannot start at 2 s"),
        ("a.TextGrid", textgrid({"fr": SAID, "en": TRANSLATED}), r"'fr' \('un café'\), 'en' \('a coffee'\)"),
        ("a.TextGrid", textgrid({"utterances": SAID, "words": TRANSLATED}), "cover the same speech"),
        ("a.TextGrid", textgrid({"text": [], "en": TRANSLATED}), "may be translations"),
        ("a.TextGrid", textgrid({"phones": SAID}), "no tier looks like"),
        ("a.TextGrid", textgrid({"s": [(0, 1, " ")]}), "no text in the tier 's'"),
        ("a.TextGrid", textgrid({"fr": SAID, "English text": TRANSLATED}), "cover the same speech"),
        ("a.TextGrid", "", "is empty"),
        ("a.eaf", "\n", "is empty"),
        ("a.eaf", FILES["a.eaf"][:-9], "not valid XML.*line"),
        ("a.eaf", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        ("a.eaf", eaf(('TIER_ID="s"', [(0, "x", "lost")])), "annotation lost has no times"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_stops_only_what_needs_transcripts(read, caplog, name, content, complaint):
    with pytest.raises(InputError, match=f"{name}.*{complaint}"):
        read({name: content})
    assert rows(read({}, needs_transcripts=False)) == [(0, math.inf, None, None)]
    assert name in caplog.text


def test_the_size_limit(read, monkeypatch):
    monkeypatch.setattr(file_text, "MAX_MEBIBYTES", 1)
    with pytest.raises(InputError, match="larger than 1 MiB"):
        read({"a.ctm": "a 1 0 1 word\n" * 100_000})


def test_textgrids_in_short_form_with_points_and_awkward_text(read):
    short = '"ooTextFile"\n"TextGrid"\n0 9 <exists> 2 ! two "tiers"\n"TextTier" "p" 0 9 1 4 "H*"\n'
    short += '"IntervalTier" "s" 0 9 1\n5e-01 2 "item [2] is\n""it"" !"'
    assert rows(read({"a.TextGrid": short})) == [(0.5, 2, 'item [2] is "it" !', None)]


def test_speakers_tiers_and_empty_ones(read, caplog):
    files = {
        "a.TextGrid": textgrid({"Ann B": [(0, 1, "x"), (5, 7, "z")], "Bob": [(0, 3, "y")], "Cy": []}),
        "b.wav": AUDIO,
        "b.TextGrid": textgrid({"Di": []}),
    }
    utterances = read(files)
    assert rows(utterances) == [(0, 1, "x", "Ann_B"), (0, 3, "y", "Bob"), (5, 7, "z", "Ann_B")]
    assert "a.TextGrid: there is no text in the tier 'Cy'" in caplog.text
    assert "b.TextGrid: there is no text in the tier 'Di'. Its recording is left out" in caplog.text


def test_a_tier_called_the_transcription_wins_with_a_warning(read, caplog):
    tiers = {"en": TRANSLATED, "Transcription": SAID, "Free translation": TRANSLATED}
    assert texts(read({"a.TextGrid": textgrid(tiers)})) == ["un café", "merci"]
    assert "reading the tier 'Transcription' and not 'en'" in caplog.text


def test_named_tiers(read):
    files = {"a.TextGrid": textgrid({"fr": SAID, "en": TRANSLATED, "phones": SAID})}
    assert texts(read(files, tiers=["fr"])) == ["un café", "merci"]
    for names, complaint in (
        (["de"], "no tier 'de'.*'fr'"),
        (["fr", "de"], "'de'.*'en'"),
        (["phones"], "no text"),
    ):
        with pytest.raises(InputError, match=complaint):
            read(files, needs_transcripts=False, tiers=names)


@pytest.mark.parametrize(("words", "phones", "speaker"), [("A - words", "A - phones", "A"), ("1", "2", None)])
def test_words_are_grouped_at_pauses_and_phones_are_no_text(read, words, phones, speaker):
    starts = [number * 0.3 + 0.1 * (number >= 40) + 2 * (number >= 90) for number in range(100)]
    tiers = {
        words: [(round(start, 2), round(start + 0.3, 2), "go") for start in starts] + [(40, 41, "<eps>")],
        phones: [(number / 10, (number + 1) / 10, "G") for number in range(300)],
    }
    assert rows(read({"a.TextGrid": textgrid(tiers)})) == [
        (0, 12, " ".join(["go"] * 40), speaker),
        (12.1, 27.1, " ".join(["go"] * 50), speaker),
        (29.1, 32.1, " ".join(["go"] * 10), speaker),
    ]


def test_elans_participants_dependent_tiers_and_offset(read):
    content = eaf(
        ('TIER_ID="one" PARTICIPANT="Ann"', [(0, 5000, "un & café")]),
        ('TIER_ID="en" PARENT_REF="one"', [("un &amp; café", "a coffee")]),
        ('TIER_ID="parts" PARENT_REF="one"', [(0, "x", "un"), ("x", 5000, "café")]),
        ('TIER_ID="two" PARTICIPANT="Bob"', [(1000, 2000, "oui")]),
        header='<MEDIA_DESCRIPTOR MEDIA_URL="file:///a.mp4"/>'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///a.wav" TIME_ORIGIN="500"/>',
    )
    assert rows(read({"a.eaf": content})) == [(0.5, 5.5, "un & café", "Ann"), (1.5, 2.5, "oui", "Bob")]
    assert rows(read({}, tiers=["en"])) == [(0.5, 5.5, "a coffee", "Ann")]
    assert rows(read({}, tiers=["parts"])) == [(0.5, 5.5, "un café", "Ann")]


def test_toolboxs_labels_and_a_translator_are_not_speech(read):
    toolbox = eaf(
        ('TIER_ID="ref@A" PARTICIPANT="A"', [(0, 900, "story.001")]),
        ('TIER_ID="tx@A" PARENT_REF="ref@A"', [("story.001", "merci")]),
        ('TIER_ID="ft@A" PARENT_REF="ref@A"', [("story.001", "thanks")]),
    )
    assert rows(read({"a.eaf": toolbox})) == [(0, 0.9, "merci", "A")]
    twins = [(f'TIER_ID="{name}" PARTICIPANT="{name}"', [(0, 900, name)]) for name in ("Ann", "Bob")]
    with pytest.raises(InputError, match="cover the same speech"):
        read({"a.eaf": eaf(*twins)})


def test_a_ctms_channels_and_other_recordings(read):
    utterances = read({"a.ctm": "a B 0 1 right\nb A 0 1 other\na A 0 1 left\n"})
    assert [(one.key, one.channel, one.text) for one in utterances] == [
        ("a-ch0", 0, "left"),
        ("a-ch1", 1, "right"),
    ]


@pytest.mark.parametrize(
    ("shown", "spoken"),
    [
        ('{\\an8}<i>Well,</i> <font color="red">R&amp;D</font> <unk>', [("Well, R&D <unk>", None)]),
        ("a<00:00:01.200><c> b</c><00:00:01.400><c.x> c</c>", [("a b c", None)]),
        ("- Hi.\n- MARY ANN (V.O.): Bye,\nnow.", [("Hi.", None), ("Bye, now.", "MARY ANN")]),
        ("<v.loud John>Hi</v> <v Jo>there", [("Hi", "John"), ("there", "Jo")]),
        ("&gt;&gt; Yes. &gt;&gt; No.", [("Yes.", None), ("No.", None)]),
        ("[door\nslams] Oh (laughs) no\n♪ la la ♪", [("Oh no", None)]),
        (
            "Note: 1 < 2 > 0\n-5 at 0:01:02.5 or 0:01:03.5",
            [("Note: 1 < 2 > 0 -5 at 0:01:02.5 or 0:01:03.5", None)],
        ),
        ("5\u00a0000 men&nbsp;in\n1999", [("5\u00a0000 men in 1999", None)]),
    ],
)
def test_cleaning(read, shown, spoken):
    (utterance,) = read({"a.srt": srt("[music]", shown)})
    assert [(cue.text, cue.speaker) for cue in utterance.cues] == spoken
    assert utterance.text == " ".join(text for text, _ in spoken)


def test_names_in_a_meeting(read):
    (utterance,) = read({"a.srt": srt("Jo Li: a", "Jo Li: b", "Jo Li: Note: c")})
    assert (utterance.text, utterance.speaker) == ("a b Note: c", "Jo_Li")


def test_rolling_captions_lose_their_repeats_and_keep_what_is_said_twice(read):
    vtt = "WEBVTT\nKind: captions\n\n"
    above = " "
    for second, line in enumerate(["one", "go on", "go on", "two"], 10):
        vtt += f"00:{second}.000 --> 00:{second}.990\n{above}\n<c>{line}</c>\n\n"
        vtt += f"00:{second}.990 --> 00:{second + 1}.000\n{line}\n \n\n"
        above = line
    assert texts(read({"a.en.vtt": vtt})) == ["one go on go on two"]
    assert texts(read({"a.srt": srt("a", "a\nb", "b\nb", "b\nc")})) == ["a b b c"]
    assert texts(read({"a.srt": srt("No.", "No.", "No.\nWhy?")})) == ["No. No. No. Why?"]


@pytest.mark.parametrize("name", FILES)
def test_damage_never_gives_a_traceback(read, tmp_path, name):
    assert " ".join(texts(read({name: FILES[name]}))) == "un café merci"
    rng = random.Random(0)
    pieces = ["", "\n", '"', "-", "9" * 30, "e999", "<", "{\\", ",", ":", "nan", " ", "²", "&#0;", "<v a>"]
    for _ in range(300):
        text = FILES[name]
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text))
            text = text[:place] + rng.choice(pieces) + text[place + rng.randrange(4) :]
        (tmp_path / name).write_text(text)
        try:
            utterances = read_corpus(tmp_path, needs_transcripts=True)
        except InputError as error:
            assert name in str(error)
        else:
            assert all(0 <= one.start < one.end and one.text for one in utterances)
