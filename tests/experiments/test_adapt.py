"""Adapting the AN4 model to spoken digits, judged by the vosk package."""

import json
import re
import shutil
import sqlite3

import numpy as np
import pytest

from runner.pipeline import mix
from runner.pipeline.train import rehearsal_weight
from runner.recognition.scoring import ErrorCounts, Scorer, scoring_normaliser
from storage.io.folder import walk
from storage.io.locations import open_folder
from tests.audio import some_of, voice, write_folder
from tests.s3 import s3  # noqa: F401
from tests.vosk_models import (
    copy_of,
    heard_by_vosk,
    older_layout,
    with_ngram_grammar,
    with_online_cmvn,
    with_rescoring,
)

QUICK = "--epochs", 0.5, "--no-tracking", "--threads", 1


def contents(folder):
    return {name: open_folder(folder).read(name) for name in walk(open_folder(folder))}


def heard(model, data, word_list=None):
    paths = [line.split()[1] for line in (data / "wav.scp").read_text().splitlines()]
    return [" ".join(words).lower() for words in heard_by_vosk(model, paths, word_list)]


def wer(model, data):
    scorer = Scorer(scoring_normaliser([]))
    for line, text in zip((data / "text").read_text().splitlines(), heard(model, data), strict=True):
        scorer.add(line, *(re.sub(r"\boh\b", "o", own.lower()) for own in (line.partition(" ")[2], text)))
    return scorer.counts.wer


@pytest.fixture
def digits(corpora, tmp_path):
    return some_of(corpora / "fsdd/audio/adapt", tmp_path / "digits", slice(0, 160, 5))


@pytest.fixture
def unseen(corpora, tmp_path):
    return some_of(corpora / "fsdd/audio/test", tmp_path / "unseen", slice(0, 40, 3))


def test_it_learns_the_new_speech_and_keeps_the_old(descant, corpora, unseen, tmp_path):
    model, out = copy_of(corpora / "an4/vosk", tmp_path / "model"), tmp_path / "out"
    (model / "README.gz").write_text("carried over as it is")
    (model / "uuid").write_text("5f0c1b1e-6f0b-4a53-9d52-0c6b1d0f7a11\n")
    before = contents(model)
    command = "adapt", model, "audio/adapt", "--out", out, "--epochs", 1, "--threads", 1
    done = descant(*command, cwd=corpora / "fsdd")
    result = json.loads((out / "run.json").read_text())["result"]
    assert f"WER: {result['valid_wer_before']:.2f}% before, {result['valid_wer']:.2f}% after" in done.stdout
    assert result["valid_wer"] < 15 < 50 < result["valid_wer_before"]
    assert wer(out / "vosk", unseen) < 12
    assert wer(out / "vosk", some_of(corpora / "an4/audio/dev", tmp_path / "dev", slice(0, 78, 3))) < 12
    after = contents(out / "vosk")
    assert contents(model) == before and after.keys() == before.keys()
    assert {name for name in after if after[name] != before[name]} == {"am/final.mdl", "uuid"}
    assert f"before adapting: {result['valid_wer_before']:.2f}%" in (out / "report.html").read_text()
    logged = dict(sqlite3.connect(out / "mlflow.db").execute("select key, value from latest_metrics"))
    assert logged["final_valid_wer"] == result["valid_wer"]

    again = descant(*command, "--no-tracking", cwd=corpora / "fsdd")
    assert again.stdout == done.stdout and "is up to date" in again.stderr and "aligning" not in again.stderr


def test_new_words_and_sentences_in_a_model_laid_out_as_released_ones_are(
    descant, kaldi, corpora, digits, unseen, tmp_path
):
    model, out = (
        with_ngram_grammar(kaldi, copy_of(corpora / "an4/vosk", tmp_path / "model")),
        tmp_path / "out",
    )
    text = (digits / "text").read_text().replace("zero", "Zéro,").replace("\n", ".\r\n")
    (digits / "text").write_bytes(("\ufeff" + text.replace(" one", " zebra", 1)).encode())
    (tmp_path / "lexicon").write_text(
        (corpora / "an4/lexicon.txt").read_text() + "ZÉRO Z IH R OW\nZÉRO Z IY R OW\nSIXTHS = six\n"
    )
    (tmp_path / "lm").write_text("".join(line.partition(" ")[2] + "\n" for line in text.splitlines()))
    flags = (
        "--lexicon",
        tmp_path / "lexicon",
        "--lm",
        tmp_path / "lm",
        "--keep",
        some_of(corpora / "an4/audio/train", tmp_path / "keep", slice(0, 400, 40)),
    )
    done = descant("adapt", model, digits, "--out", out, *flags, *QUICK)
    assert "lexicon: 4" in done.stderr and "ZEBRA (1)" in done.stderr and "WER on --keep" in done.stdout
    assert (out / "data/adaptation/missing_words.txt").read_text() == "ZEBRA 1\n"
    said, spoken = (
        " ".join(own).split() for own in (heard(out / "vosk", unseen), [(unseen / "text").read_text()])
    )
    assert said.count("zéro") >= 0.7 * spoken.count("zero") > 0
    assert set(" ".join(heard(out / "vosk", unseen, ["ZÉRO ONE", "TWO"])).split()) == {"zéro", "one", "two"}
    assert "\nZÉRO p" in descant("model", "lexicon", out / "vosk", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_new_words_on_a_finished_run_make_only_the_graph(descant_inline, corpora, digits, unseen, tmp_path):
    command = "adapt", corpora / "an4/vosk", digits, "--out", (out := tmp_path / "out"), *QUICK
    descant_inline(*command)
    network = (out / "final.mdl").read_bytes()
    (tmp_path / "lexicon").write_text("SEVVEN = SEVEN\n")
    words = "--lexicon", tmp_path / "lexicon", "--add", "sevven:20"
    assert "aligning" not in descant_inline(*command, *words).stderr
    assert "sevven" in " ".join(heard(out / "vosk", unseen)) and (out / "final.mdl").read_bytes() == network
    assert "started with other --epochs" in descant_inline(*command, *words, "--epochs", 2, status=2).stderr
    (out / "adaptation.json").unlink()  # as in a run of format 2
    done = descant_inline(*command, *words, "--epochs", 2, status=2)
    assert "run the command that made it" in done.stderr and "--init" not in done.stderr
    assert "is up to date" in descant_inline(*command, *words).stderr
    (digits / "text").write_text((digits / "text").read_text().replace("one", "two"))
    assert "other audio or transcripts" in descant_inline(*command, *words, status=2).stderr


def test_an_older_model_with_one_graph_and_online_cmvn_into_s3(descant, corpora, digits, tmp_path, s3):  # noqa: F811
    model, out = with_online_cmvn(older_layout(corpora, tmp_path / "model")), f"{s3}/adapted"
    shutil.copyfile(corpora / "an4/chain/tree", model / "tree")
    descant("adapt", model, digits, "--out", out, *QUICK, "--epochs", 3, "--strength", 1)
    run = json.loads(open_folder(out).read("run.json"))
    assert (
        run["chosen"]["cmvn"] == "online"
        and run["result"]["valid_wer"] < 0.7 * run["result"]["valid_wer_before"]
    )
    assert contents(f"{out}/vosk").keys() == contents(model).keys()


def test_it_says_so_when_nothing_beats_the_original(descant, corpora, digits, tmp_path):
    known = some_of(corpora / "an4/audio/dev", tmp_path / "known", slice(2, 3))
    done = descant(
        "adapt",
        corpora / "an4/vosk",
        digits,
        "--valid",
        known,
        "--out",
        tmp_path / "out",
        *QUICK,
        "--epochs",
        0.1,
        status=1,
    )
    assert "nothing beats the original" in done.stderr and not (tmp_path / "out/vosk").exists()
    assert "held-out WER: 0.00% before" in done.stderr


def test_a_large_model_keeps_its_rescoring_with_a_new_graph(descant_inline, kaldi, corpora, digits, tmp_path):
    """Its large language model all but forbids SEVEN. Another word that sounds the same takes its place."""
    model = with_rescoring(kaldi, corpora, older_layout(corpora, tmp_path / "model"), unlikely_word="SEVEN")
    (tmp_path / "lexicon").write_text("SEVVEN = SEVEN\n")
    (tmp_path / "lm").write_text("seven seven\n")
    flags = "--lexicon", tmp_path / "lexicon", "--lm", tmp_path / "lm", *QUICK
    descant_inline("adapt", model, digits, "--out", tmp_path / "out", *flags)
    said = " ".join(heard(tmp_path / "out/vosk", digits)).split()
    assert said.count("sevven") > said.count("seven")  # a lattice may be pruned of the alternative
    shutil.rmtree(tmp_path / "out/vosk/rescore")
    said = " ".join(heard(tmp_path / "out/vosk", digits)).split()
    assert said.count("seven") > 5 and "sevven" not in said


def test_adapt_and_transcribe_score_alike_where_the_models_words_are_parts_of_written_ones(
    descant_inline, corpora, digits, unseen, tmp_path
):
    """As in Korean: each digit becomes a syllable, and the transcripts join them without spaces."""
    names = ["ZERO", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE"]
    syllables = dict(zip(names, "영일이삼사오육칠팔구", strict=True))
    model = older_layout(corpora, tmp_path / "model")
    symbols = [line.split() for line in (model / "words.txt").read_text().splitlines()]
    (model / "words.txt").write_text("".join(f"{syllables.get(word, word)} {n}\n" for word, n in symbols))
    for folder in digits, unseen:
        rows = [line.upper().split() for line in (folder / "text").read_text().splitlines()]
        (folder / "text").write_text(
            "".join(f"{key.lower()} {''.join(map(syllables.get, words))}\n" for key, *words in rows)
        )

    done = descant_inline("adapt", model, digits, "--valid", unseen, "--out", tmp_path / "out", *QUICK)
    pattern = r"held-out CER: (\S+) before, (\S+) after, on (\d+) characters .WER (\S+) before, (\S+) after"
    cer_before, cer, count, wer_before, wer = re.match(pattern, done.stdout).groups()
    assert int(count) == sum(len(row) - 1 for row in rows)
    for folder, *rates in (model, cer_before, wer_before), (tmp_path / "out/vosk", cer, wer):
        last_line = descant_inline("transcribe", folder, unseen).stdout.splitlines()[-1]
        assert last_line == f"CER {rates[0]}, WER {rates[1]}, on {count} characters"


def spoil(kind, model, digits, out):
    if kind == "unreadable":
        (digits / "bad.wav").write_text("not audio")
        (digits / "wav.scp").write_text(
            "".join(f"{line.split()[0]} bad.wav\n" for line in (digits / "text").open())
        )
    elif kind == "untranscribed":
        (digits / "text").write_text((digits / "text").read_text().partition("\n")[2])
    elif kind == "foreign":
        (digits / "text").write_text(
            "".join(f"{line.split()[0]} uno dos\n" for line in (digits / "text").open())
        )
    elif kind == "shuffled":
        keys, texts = zip(*(line.split(" ", 1) for line in (digits / "text").open()), strict=True)
        (digits / "text").write_text("".join(map("{} {}".format, keys, texts[1:] + texts[:1])))
    elif kind in ("silent", "hiss"):
        rng = np.random.default_rng(0)
        keys = [line.split()[0] for line in (digits / "text").open()]
        write_folder(digits, {key: rng.normal(0, 0.003 if kind == "hiss" else 0, 32000) for key in keys})
    elif kind == "occupied":
        copy_of(model, out)
    elif kind == "few":
        write_folder(digits, {"long": voice()}, text="long one", utt2spk="")
    elif kind == "pitch":
        (model / "conf/pitch.conf").write_text("")
    elif kind == "misfit":
        (model / "graph/disambig_tid.int").write_text("1000\n")
    elif kind == "taken":
        copy_of(model, out / "vosk")


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        ("unreadable", "bad.wav: it is damaged, or is not audio"),
        ("untranscribed", "line 1: key jackson-adapt-00 has no transcript"),
        ("foreign", "has words that the model lacks: UNO"),
        ("shuffled", "the transcript does not fit the audio"),
        ("silent", "the audio is silent"),
        ("hiss", "the transcript does not fit the audio"),
        ("occupied", "holds a Vosk model"),
        ("few", "too few to hold some out"),
        ("pitch", "pitch features are not supported"),
        ("misfit", "HCLr.fst: the graph does not fit the model"),
        ("taken", "already holds vosk"),
        ("inside", "would change"),
    ],
)
def test_a_fault_is_named_before_training(descant_inline, corpora, digits, tmp_path, kind, complaint):
    model = copy_of(corpora / "an4/vosk", tmp_path / "model")
    spoil(kind, model, digits, out := (model if kind == "inside" else tmp_path) / "out")
    assert complaint in descant_inline("adapt", model, digits, "--out", out, *QUICK, status=2).stderr
    assert not (out / "run.json").exists() and not (model / "out").exists()


def test_the_dial_and_the_choice():
    weights = [rehearsal_weight(strength) for strength in (0.1, 0.5, 0.75, 1)]
    assert (
        weights == sorted(set(weights), reverse=True)
        and mix.shares_to_try(0.25, has_new_graph=False)[0]
        == 0.5 * mix.shares_to_try(1, has_new_graph=False)[0]
    )

    def best(*errors, may_tie=False):
        original, *scores = (
            mix.Score(ErrorCounts(100, own), ErrorCounts(100, general)) for own, general in errors
        )
        return mix.best_of(scores, original, may_tie=may_tie)

    assert best((50, 0), (10, 0), (9, 0)) == 0 and best((50, 0), (20, 0), (9, 0)) == 1
    assert best((50, 5), (5, 40), (15, 6)) == 1
    assert best((5, 0), (5, 0), (6, 0)) is None and best((5, 0), (6, 0), (5, 0), may_tie=True) == 1
