"""Writing timed words, and naming the files."""

import random

import pympi
import pysubs2
import pytest
from praatio import textgrid

from storage.annotations.file_names import output_stems
from storage.annotations.timed_text import Passage, Phone, TimedText, Word
from storage.annotations.writing import OutputFormat, render, suffix_of
from storage.corpus.reading import read_corpus
from storage.corpus.utterance import Utterance
from tests.corpus_files import AUDIO, lay_out

AWKWARD = r"""go go go Café, end. 1999 <i> </b> <v a> < & &amp; &lt "quoted" " ' --> -> {\an8} {\p1}
{y:i} \N \h [unk] [ ] (so) ( ) JOHN: Note: - -- >> ♪ # * *a* ! ;; item
NOTE WEBVTT 00:00:01,000 1:2 ]]> שלום""".split()  # noqa: SIM905


def passage(text, start=0.0, step=0.3, speaker=None):
    texts = text.split() if isinstance(text, str) else text
    starts = [start + number * step for number in range(len(texts))]
    return Passage([Word(text, at, at + step, 0.5) for text, at in zip(texts, starts, strict=True)], speaker)


def write(folder, format, passages):
    path = folder / f"a{suffix_of(format)}"
    path.write_bytes(render(TimedText("a", str(folder / "a.wav"), 2.0, passages), format))
    return path


def cues(format, *passages):
    content = render(TimedText("a", "a.wav", 99.0, list(passages)), format).decode()
    return list(pysubs2.SSAFile.from_string(content, format_=str(format)))


@pytest.mark.parametrize("format", OutputFormat)
def test_what_is_written_reads_back_to_the_same_words(tmp_path, format):
    lay_out(tmp_path, {"a.wav": AUDIO})
    rng = random.Random(1)
    for _ in range(150):
        overlaps = rng.random() < 0.3
        passages = []
        start = 0.0
        for _ in range(rng.randint(1, 4)):
            choices = rng.sample([*AWKWARD, "5 000", "x" * 50], rng.choice([1, 3, 30]))
            speaker = rng.choice([None, "Ann", 'B <"&> {\\N - words', "phones"])
            words = rng.choices(choices, k=rng.randint(1, 40))
            passages.append(passage(words, start, rng.choice([0, 0.01, 0.3, 4]), speaker))
            start = rng.random() if overlaps else passages[-1].words[-1].end + rng.choice([0.1, 2])
        write(tmp_path, format, passages)
        written = " ".join(word.word for one in passages for word in one.words).split()
        read = [word for one in read_corpus(tmp_path, needs_transcripts=True) for word in one.words]
        assert sorted(read) == sorted(written)
        assert overlaps or read == written


@pytest.mark.parametrize("format", OutputFormat)
def test_no_words_make_a_valid_file(tmp_path, format, caplog):
    lay_out(tmp_path, {"a.wav": AUDIO})
    write(tmp_path, format, [Passage([]), passage([" "])])
    assert list(read_corpus(tmp_path).texts()) == [None]
    assert any(message in caplog.text for message in ("no text in the tier", "no words", "no speech"))


def test_tiers_as_other_libraries_read_them(tmp_path):
    first = passage("Hi, you\x07", 0.5, speaker="Ann")._replace(phones=[Phone("HH", 0.5, 0.6)])
    passages = [first, passage("too", 0.6, speaker="Ann"), passage("late", 1.9)]
    grid = textgrid.openTextgrid(write(tmp_path, OutputFormat.TEXTGRID, passages), False)
    path = write(tmp_path, OutputFormat.EAF, passages)
    document = pympi.Eaf(path)
    expected = {
        "Ann - utterances": [(500, 1100, "Hi, you")],
        "Ann - words": [(500, 800, "Hi,"), (800, 1100, "you")],
        "Ann - phones": [(500, 600, "HH")],
        "Ann - utterances (overlap 1)": [(600, 900, "too")],
        "Ann - words (overlap 1)": [(600, 900, "too")],
        "utterances": [(1900, 2200, "late")],
        "words": [(1900, 2200, "late")],
    }
    assert {name: document.get_annotation_data_for_tier(name) for name in document.tiers} == expected
    assert expected == {
        tier.name: [(round(1000 * start), round(1000 * end), text) for start, end, text in tier.entries]
        for tier in grid.tiers
    }
    assert document.media_descriptors[0]["MEDIA_URL"] == (tmp_path / "a.wav").as_uri()
    assert document.adocument["DATE"].startswith("2000-")


def test_ctm(tmp_path):
    content = write(tmp_path, OutputFormat.CTM, [passage(["Go", "5 000"], 1.0)]).read_text()
    assert content == "a 1 1.000 0.300 Go 0.50\na 1 1.300 0.150 5 0.50\na 1 1.450 0.150 000 0.50\n"


def test_cues_break_at_punctuation_and_pauses():
    text = "When the rain had stopped, we all went out to the yard. Nobody there had seen the dog since noon."
    late = passage("Then it barked.", 9)
    shown = cues(OutputFormat.SRT, Passage(passage(text).words + late.words))
    assert [(cue.start, cue.end, cue.plaintext) for cue in shown] == [
        (0, 3600, "When the rain had stopped,\nwe all went out to the yard."),
        (3600, 6000, "Nobody there had seen the dog since noon."),
        (9000, 10000, "Then it barked."),
    ]


def test_cues_keep_their_limits():
    rng = random.Random(2)
    for step in 0.1, 0.9:
        words = ["x" * rng.randint(1, 15) + rng.choice(["", "", ",", "."]) for _ in range(300)]
        shown = cues(OutputFormat.VTT, passage(words, step=step))
        assert " ".join(cue.plaintext for cue in shown).split() == words
        for cue in shown:
            lines = cue.plaintext.split("\n")
            assert len(lines) <= 2 and max(map(len, lines)) <= 42 and cue.duration <= 7000


@pytest.mark.parametrize("is_split", [True, False])
def test_chinese_gets_short_lines_with_no_spaces(is_split):
    words = ["今天", "天气", "很好。", "我们", "一起", "去", "公园", "散步。"] * 6
    spoken = passage(words) if is_split else passage(["".join(words)], step=14)
    shown = cues(OutputFormat.SRT, spoken)
    lines = [line for cue in shown for line in cue.plaintext.split("\n")]
    assert "".join(lines) == "".join(words)
    assert max(map(len, lines)) <= 21 and all(cue.text.endswith("。") for cue in shown)


def test_output_stems(tmp_path):
    def stems(source):
        return sorted(output_stems(source, read_corpus(source, allow_commands=True)).values())

    lay_out(
        tmp_path, dict.fromkeys(["c/x/a b.wav", "c/x/y/a.1.wav", "d/a.wav", "d/a.flac", "d/a-2.wav"], AUDIO)
    )
    lay_out(
        tmp_path, {"c/in.csv": "path,start\nx/a b.wav,0\nx/a b.wav,1\n", "k/wav.scp": "../../up cat a |\n"}
    )
    lay_out(tmp_path, {"c/out.csv": "path\n../d/a.wav\nx/a b.wav\n"})
    assert stems(tmp_path / "c") == ["x/a b", "x/y/a.1"]
    assert stems(tmp_path / "c/x/y/a.1.wav") == ["a.1"]
    assert stems(tmp_path / "c/in.csv") == ["x/a b"]
    assert stems(tmp_path / "c/out.csv") == ["c/x/a b", "d/a"]
    assert stems(tmp_path / "k") == ["up"]
    assert stems([Utterance(path.name, path) for path in (tmp_path / "d").iterdir()]) == ["a", "a-2", "a-3"]
