"""Typed words, overlapping speakers, and the manifest that `align` writes."""

import csv
import io
import random

import pytest

from storage.corpus.annotation_files.subtitles import read_subtitles
from storage.corpus.corpus import Corpus
from storage.corpus.lists.writing import Trusted, manifest_bytes
from storage.corpus.overlaps import find_overlaps
from storage.corpus.reading import read_corpus
from storage.corpus.utterance import Utterance
from storage.text.normaliser import Normaliser
from storage.text.typed_words import WordSplitter, as_typed

TOKENS = [
    "Well,",
    "—",
    "\"Don't",
    'go!"',
    "[door slams]",
    "=1+1",
    "-",
    "@home",
    "mother-in-law",
    "12",
    "Maße…",
]


@pytest.mark.parametrize("seed", range(20))
def test_typed_words_give_back_the_text_and_its_normalised_words(seed):
    rng = random.Random(seed)
    text = " ".join([*rng.choices(TOKENS, k=6), "word", *rng.choices(TOKENS, k=6)])
    normaliser = Normaliser((), is_open=True, language="en")
    words = WordSplitter(normaliser).split(text)
    assert as_typed(words) == text
    spoken = [word for word in normaliser.normalise(text).split() if not normaliser.is_noise(word)]
    assert [word for typed in words for word in typed.words] == spoken


def test_only_a_known_word_is_mended_at_a_hyphen():
    text = "The man- ager of pre- and post-war op- era, th- the opera."
    mended = WordSplitter(Normaliser(["manager"])).mend_broken_words(text)
    assert mended == "The manager of pre- and post-war opera, th- the opera."


def test_text_with_no_spaces_is_cut_where_the_models_words_begin():
    words = WordSplitter(Normaliser(["今天", "天气", "很好"])).split("今天天气很好。")
    assert [word.typed for word in words] == ["今天", "天气", "很好。"]
    assert as_typed(words) == "今天天气很好。" and words[-1].ends_sentence


@pytest.mark.parametrize("seed", range(20))
def test_a_manifest_reads_back_whole_and_holds_no_formula(seed, tmp_path):
    rng = random.Random(seed)
    utterances = [
        Utterance(
            key=f"{rng.choice('=-a@')}{number}",
            audio=str(tmp_path / rng.choice(["a b.wav", 'a"b.wav'])),
            text=" ".join(rng.choices(TOKENS, k=3)),
            speaker=rng.choice([None, "+ann"]),
            start=number + 0.25,
            end=number + 1.5,
            channel=rng.choice([None, 0, 1]) if seed % 2 else None,
        )
        for number in range(8)
    ]
    data = manifest_bytes([Trusted(utterance, 0.9) for utterance in utterances])
    (tmp_path / "manifest.tsv").write_bytes(data)
    assert [own[:7] for own in read_corpus(tmp_path / "manifest.tsv")] == [own[:7] for own in utterances]
    rows = list(csv.reader(io.StringIO(data.decode()), delimiter="\t"))
    assert [row[5].strip() for row in rows[1:]] == [utterance.text for utterance in utterances]
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


@pytest.mark.parametrize(
    ("changes", "times"),
    [
        ({}, [(3, 5)]),
        ({"end": 4}, [(3, 4)]),
        ({"start": 4.9}, []),
        ({"speaker": "ann"}, []),
        ({"speaker": None}, []),
        ({"speaker": "second"}, []),
        ({"channel": 1}, []),
        ({"audio": "other.wav"}, []),
    ],
)
def test_speakers_overlap_only_on_one_channel_of_one_recording(changes, times):
    first = Utterance("first", "talk.wav", "a", "ann", 0, 5, channel=0)
    second = Utterance("second", "talk.wav", "b", "bob", 3, 8, channel=0)._replace(**changes)
    assert [(overlap.start, overlap.end) for overlap in find_overlaps(Corpus([first, second]))] == times


def test_cues_whose_times_are_off_keep_the_order_of_their_file(tmp_path):
    cues = [(10, 12, "second"), (9, 13, "third"), (1, 2, "first")]
    lines = (f"00:00:{start:02},000 --> 00:00:{end:02},000\n{text}\n" for start, end, text in cues)
    (tmp_path / "a.srt").write_text("\n".join(lines))
    assert [cue.text for cue in read_subtitles(str(tmp_path / "a.srt"))] == ["first", "second", "third"]
