"""Building a model from nothing, judged by the vosk package."""

import errno
import filecmp
import json
import os
import re
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import soundfile

import descant as api
from experiments.demo_speech import RATE, WORDS, say, write_recordings
from runner.pipeline import features, graph, presets
from runner.pipeline.read import read_dictionary
from runner.pipeline.workspace import Workspace
from runner.runs.audio_record import AudioRecord
from runner.runs.build_record import BuildRecord
from runner.training.initial_model import outline
from storage.corpus.reading import read_corpus
from storage.io.local_folder import LocalFolder
from storage.io.locations import open_folder
from tests.audio import some_of, voice, write_folder, write_spoken
from tests.made_up_language import make_words
from tests.s3 import s3  # noqa: F401
from tests.training import contents
from tests.vosk_models import heard_by_vosk

QUICK = "--epochs", 1, "--threads", 1
TINY = """input dim=40 name=input
batchnorm-component name=batchnorm0
relu-batchnorm-layer name=tdnn1 input=Append(-3,0,3) dim=64
relu-batchnorm-layer name=tdnn2 input=Append(-3,0,3) dim=64
output-layer name=output include-log-softmax=false dim=2500
"""


def folder_size(folder):
    return sum(map(len, contents(folder).values()))


def heard(model, folder, *sentences):
    paths = write_spoken(folder, sentences)
    return [" ".join(words) for words in heard_by_vosk(model, paths)]


@pytest.fixture(scope="module")
def built(descant, tmp_path_factory):
    """From a bare folder, in which a few things are wrong."""
    home = tmp_path_factory.mktemp("bare")
    write_recordings(audio := home / "a", 90, seed=1)
    (audio / "a001.txt").write_text("\n")
    soundfile.write(audio / "a002.wav", np.zeros(RATE), RATE)
    (audio / "a003.txt").write_text("folen sima " * 40)
    soundfile.write(
        audio / "a007.wav", say(["ami", "mano", "elo", "folen", "ami"], np.random.default_rng(0)), RATE
    )
    (audio / "a007.txt").write_text("sule fasu")
    (audio / "a005.txt").write_text((audio / "a005.txt").read_text().title().replace(" ", ", ") + "!")
    (audio / "a006.txt").write_text("42 42 7")
    return home, descant("build", "a", "--out", "out", *QUICK, cwd=home)


def test_a_bare_folder_gives_a_model_that_vosk_recognises_with(built, tmp_path):
    (home, done), sentences = built, ["ami osa nefi", "ulan folen mano elo"]
    assert heard(home / "out/vosk", tmp_path, *sentences) == sentences
    assert dict(line.split(" ", 1) for line in (home / "out/left_out.txt").read_text().splitlines()) == {
        "a001": "the transcript is empty",
        "a002": "the audio is silent",
        "a003": "the transcript has more words than the audio can hold",
        "a007": "the transcript does not fit the audio",
        "a006": "the transcript has digits",
    }
    assert done.stderr.index("key a002") < done.stderr.index("computing the features")
    assert (home / "out/missing_words.txt").read_text() == "42 2\n7 1\n"
    assert (home / "out/vosk/graph/words.txt").read_text().split()[2:-6:2] == [*sorted(WORDS), "[unk]"]
    wer = json.loads((home / "out/run.json").read_text())["result"]["valid_wer"]
    assert wer < 10 and f"held-out WER: {wer:.2f}%" in done.stdout
    assert "whole held-out recordings. The speakers are unknown" in done.stdout


def test_new_words_or_sentences_make_only_the_graph_again(built, descant, tmp_path):
    shutil.copytree(built[0] / "out", out := tmp_path / "out", ignore=shutil.ignore_patterns("data"))
    model, command = (out / "final.mdl").read_bytes(), ("build", built[0] / "a", "--out", out, *QUICK)
    (tmp_path / "text").write_text("Ami sofa. Sofa, elo <b>! Ami zebra\n")
    (tmp_path / "words").write_text("Ü u l i\n")
    alone = "--lm-weight", 1
    done = descant(
        *command, "--lm", tmp_path / "text", "--lexicon", tmp_path / "words", *alone, "--allow-worse"
    )
    assert "has not heard: zebra" in done.stderr and "features" not in done.stderr
    assert heard(out / "vosk", tmp_path, "sofa ami", "elo uli") == ["sofa ami", "elo Ü"]
    assert (out / "final.mdl").read_bytes() == (out / "vosk/am/final.mdl").read_bytes() == model
    run, report = json.loads((out / "run.json").read_text()), (out / "report.html").read_text()
    assert run["build"]["worst"][0]["key"] in report and "The commonest confusions" in report
    logged = dict(sqlite3.connect(out / "mlflow.db").execute("select key, value from latest_metrics"))
    assert logged["final_valid_wer"] == run["result"]["valid_wer"] > 30

    grammar = (out / "vosk/graph/Gr.fst").read_bytes()
    (tmp_path / "text").write_text("iiiiiiiiiiiiiiiiiiiiiiiiiiiiiiiiiiii\n")
    done = descant(*command, "--lm", tmp_path / "text", *alone, status=1)
    rejected = json.loads((out / "run.json").read_text())["rejected"]["verdict"]
    assert rejected["unknown_words"] == rejected["words"] and rejected["wer"]["value"] == 100
    for text in done.stderr, (out / "report.html").read_text():
        assert "so it is not written" in text and "100.00%" in text and "give --lm much more text" in text
        assert f"{rejected['words']} of the {rejected['words']} held-out words" in text
    (tmp_path / "words").write_text("uli u l i\nzoo ZH u\n")
    done = descant(*command, "--lexicon", tmp_path / "words", status=2)
    assert "words line 2: the model was trained without the phone ZH" in done.stderr
    assert "was started with other --epochs" in descant(*command, "--epochs", 2, status=2).stderr
    assert (out / "vosk/graph/Gr.fst").read_bytes() == grammar


def test_the_verdict_has_the_size_the_speed_and_the_perplexity(built):
    home, done = built
    verdict = json.loads((home / "out/run.json").read_text())["build"]["verdict"]
    assert verdict["model_bytes"] == folder_size(home / "out/vosk")
    assert 0 < verdict["real_time_factor"] < 10 and len(WORDS) / 2 < verdict["perplexity"] < 2 * len(WORDS)
    for text in done.stdout, (home / "out/report.html").read_text():
        assert f"{verdict['model_bytes'] / 1e6:.1f} MB" in text and f"{verdict['perplexity']:.1f}" in text
        assert "times real time" in text and "held-out words (0.0%)" in text


def test_a_grammar_hears_its_commands_and_calls_other_speech_unknown(built, descant_inline, tmp_path):
    (spoken := tmp_path / "spoken").mkdir()
    paths = write_spoken(spoken, ["ami osa", "lume", "folen sima", "nefi"])
    model = built[0] / "out/vosk"
    first, second, *others = heard_by_vosk(model, paths, ["ami osa", "lume", "[unk]"])
    assert (first, second) == (["ami", "osa"], ["lume"]) and [set(words) for words in others] == [
        {"[unk]"}
    ] * 2
    (tmp_path / "grammar").write_text("\ufeffAmi, osa!\r\n\r\n# lights\r\nLume\r\n")
    done = descant_inline("transcribe", model, spoken, "--grammar", tmp_path / "grammar")
    assert done.stdout.startswith("spoken-0 ami osa\nspoken-1 lume\nspoken-2 [unk]")
    (tmp_path / "grammar").write_text("lume\nami zebra\n")
    done = descant_inline("transcribe", model, spoken, "--grammar", tmp_path / "grammar", status=2)
    assert "grammar line 2: the model lacks zebra" in done.stderr


def test_negatives_teach_a_model_to_call_other_sounds_unknown(built, descant_inline, tmp_path):
    write_folder(tmp_path / "other", {f"n{seed}": voice(6, RATE, seed) for seed in range(15)}, RATE)
    (tmp_path / "net").write_text(TINY)
    flags = "--negatives", tmp_path / "other", "--network", tmp_path / "net", "--no-tracking", *QUICK
    descant_inline("build", built[0] / "a", "--out", tmp_path / "out", *flags, "--epochs", 2)
    soundfile.write(tmp_path / "buzz.wav", voice(2, RATE, seed=99), RATE)
    assert set(*heard_by_vosk(tmp_path / "out/vosk", [tmp_path / "buzz.wav"])) == {"[unk]"}
    assert heard(tmp_path / "out/vosk", tmp_path, "ami osa nefi") == ["ami osa nefi"]
    done = descant_inline(
        "build", built[0] / "a", "--out", tmp_path / "out", *flags[2:], "--epochs", 2, status=2
    )
    assert "other --negatives" in done.stderr


def test_the_same_command_again_does_nothing(built, descant):
    home, first = built
    done = descant("build", "a", "--out", "out", *QUICK, "--no-tracking", cwd=home)
    assert done.stdout == first.stdout and "is up to date" in done.stderr


@pytest.fixture
def finished(built, tmp_path):
    """A copy of the finished run, and the command that made it."""
    shutil.copytree(built[0] / "out", out := tmp_path / "out", ignore=shutil.ignore_patterns("data"))
    return out, ("build", built[0] / "a", "--out", out, *QUICK, "--no-tracking")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 1000)])
def test_a_lost_or_cut_graph_is_made_again_and_the_users_files_stay(built, finished, descant_inline, damage):
    out, command = finished
    settings = (out / "vosk/conf/model.conf").read_text() + "--beam=9\n"
    (out / "vosk/conf/model.conf").write_text(settings)
    (out / "vosk/README").write_text("mine")
    assert "is up to date" in descant_inline(*command).stderr
    damage(out / "vosk/graph/Gr.fst")
    assert "is up to date" not in descant_inline(*command).stderr
    mine = {"conf/model.conf": settings.encode(), "README": b"mine"}
    assert contents(out / "vosk") == contents(built[0] / "out/vosk") | mine


@pytest.fixture
def books(tmp_path):
    """Many more words than the transcripts have, in the letters that the model has heard."""
    rng = np.random.default_rng(0)
    words = make_words(3000, onsets="flmns", vowels="aeiou")
    (folder := tmp_path / "books").mkdir()
    for name in "ab":
        sentences = np.array(words)[rng.zipf(1.2, (4000, 8)) % len(words)]
        (folder / f"{name}.txt").write_text("".join(" ".join(sentence) + ".\n" for sentence in sentences))
    return folder


@pytest.mark.parametrize("kind", [(), ("--whole-graph",)])
def test_a_model_is_pruned_to_its_size_or_stays_as_it_was(finished, books, descant_inline, tmp_path, kind):
    out, command = finished
    limit = folder_size(out / "vosk") + 400_000
    done = descant_inline(*command, "--lm", books, *kind, "--max-size", limit / 1e6)
    assert "to fit --max-size" in done.stderr and limit - 150_000 < folder_size(out / "vosk") <= limit
    assert (out / "vosk/graph/HCLG.fst").exists() == bool(kind) != (out / "vosk/graph/Gr.fst").exists()
    assert heard(out / "vosk", tmp_path, "ami osa nefi") == ["ami osa nefi"]
    before = contents(out / "vosk")
    done = descant_inline(*command, "--lm", books, *kind, "--max-size", "1MB", status=2)
    assert "--max-size of 1.0 MB cannot be met" in done.stderr and contents(out / "vosk") == before


def test_a_larger_size_puts_the_full_model_in_rescore(finished, books, descant_inline, tmp_path, monkeypatch):
    out, command = finished
    monkeypatch.setattr(graph, "SMALL_MODEL_BYTES", folder_size(out / "vosk") + 900_000)
    done = descant_inline(*command, "--lm", books, "--max-size", 20)
    assert "to fit" not in done.stderr
    assert folder_size(out / "vosk") - folder_size(out / "vosk/rescore") <= graph.SMALL_MODEL_BYTES
    paths = write_spoken(tmp_path, ["ami osa nefi", "folen"])
    assert heard_by_vosk(out / "vosk", paths) == [["ami", "osa", "nefi"], ["folen"]]
    assert heard_by_vosk(out / "vosk", paths[1:], ["ami", "[unk]"]) == [["[unk]"]]


def test_a_built_model_takes_new_words_by_their_letters(finished, descant_inline, tmp_path):
    out, command = finished
    result = api.vocabulary(out / "vosk", out=tmp_path / "new", add=["Salomi", "mano nefu"])
    assert result.new_word_count == 2 and result.model_bytes == folder_size(tmp_path / "new/vosk")
    assert heard(tmp_path / "new/vosk", tmp_path, "ami salomi", "mano nefu") == ["ami salomi", "mano nefu"]

    # A whole graph's language model is found in lang/.
    descant_inline(*command, "--whole-graph")
    (tmp_path / "grammar").write_text("ami\n")
    done = descant_inline("transcribe", out / "vosk", tmp_path, "--grammar", tmp_path / "grammar", status=2)
    assert "Vosk would ignore --grammar" in done.stderr
    (out / "vosk/graph/G.fst").unlink()
    descant_inline("vocabulary", out / "vosk", "--out", tmp_path / "new", "--add", "salomi")
    assert heard(tmp_path / "new/vosk", tmp_path, "ami salomi") == ["ami salomi"]


def test_settings_from_before_digests_were_kept_are_not_taken_for_the_users(finished, descant_inline):
    out, command = finished
    settings = (path := out / "vosk/conf/model.conf").read_text()
    path.write_text(settings.replace("=2000", "=7000").replace("=11.0", "=13.0"))
    run = json.loads((out / "run.json").read_text())
    run["build"] = {"stamp": "5e", "files": list(run["build"]["digests"])}
    (out / "run.json").write_text(json.dumps(run))
    assert "as you edited it" not in descant_inline(*command).stderr and path.read_text() == settings


def test_missing_words_that_are_filled_in_serve_as_a_lexicon_and_stay(finished, descant_inline):
    out, command = finished
    (out / "missing_words.txt").write_text("42 f o l i\n")
    descant_inline(*command, "--lexicon", out / "missing_words.txt")
    assert (out / "missing_words.txt").read_text() == "42 f o l i\n"
    assert (out / "missing_words-2.txt").read_text() == "7 1\n"
    assert "42" in (out / "vosk/graph/words.txt").read_text().split()[::2]


@pytest.mark.parametrize("name", ["graph/HCLr.fst", "am/final.mdl", "L.fst"])
def test_a_full_disk_leaves_the_working_model(finished, descant_inline, tmp_path, monkeypatch, name):
    out, command = finished
    before = contents(out / "vosk"), contents(out / "lang"), sorted(out.iterdir())
    (tmp_path / "words").write_text("uli u l i\n")
    create = LocalFolder.create

    def create_unless_full(folder, file_name, *arguments):
        if file_name == name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return create(folder, file_name, *arguments)

    with monkeypatch.context() as patches:
        patches.setattr(LocalFolder, "create", create_unless_full)
        with pytest.raises(OSError, match="No space"):
            api.build(command[1], out=out, lexicon=tmp_path / "words", epochs=1, threads=1, tracking=False)
    shutil.rmtree(out / "data")
    assert (contents(out / "vosk"), contents(out / "lang"), sorted(out.iterdir())) == before
    assert "is up to date" in descant_inline(*command).stderr


def test_replaced_audio_is_noticed_and_audio_that_moved_is_not(built, finished, descant_inline, tmp_path):
    out, (_, _, *flags) = finished
    shutil.copytree(built[0] / "a", audio := tmp_path / "a", copy_function=shutil.copyfile)
    assert "features" not in descant_inline("build", audio, *flags).stderr
    assert contents(out / "vosk") == contents(built[0] / "out/vosk")
    samples, _ = soundfile.read(audio / "a005.wav")
    soundfile.write(audio / "a005.wav", samples[::-1], RATE)
    assert "was started with other audio" in descant_inline("build", audio, *flags, status=2).stderr


def test_mlflow_gets_the_verdict_and_none_of_the_users_words(finished, descant, tmp_path):
    out, command = finished
    (tmp_path / "text").write_text("Ami sofa. Sofa, elo\n")
    server = tmp_path / "server"
    server.mkdir()
    environment = {"MLFLOW_TRACKING_URI": f"sqlite:///{server}/mlflow.db"}
    descant(
        *command[:-1],
        "--lm",
        tmp_path / "text",
        "--lm-weight",
        1,
        "--allow-worse",
        env=environment,
        cwd=server,
    )
    said = json.loads((out / "run.json").read_text())["build"]["worst"][0]["said"]
    assert said in (out / "report.html").read_text()
    sent = contents(server)
    (report,) = (data.decode() for name, data in sent.items() if name.endswith("report.html"))
    assert "held-out WER" in report and any(name.endswith("run.json") for name in sent)
    assert [name for name, data in sent.items() if re.search(rb"\b(folen|mano|nefi|ulan|sima)\b", data)] == []


def test_an_interrupted_build_keeps_its_finished_stages(built, descant):
    home, _ = built
    shutil.copytree(home / "out/data", (out := home / "again") / "data")
    (out / "data/building/lattices/lat.1.gz").write_bytes(b"damaged")
    done = descant("build", "a", "--out", "again", *QUICK, "--no-tracking", cwd=home)
    assert "first model" not in done.stderr and "clustering" not in done.stderr
    assert filecmp.cmp(out / "final.mdl", home / "out/final.mdl", shallow=False)


def test_the_order_of_rows_does_not_change_the_model(built, descant, tmp_path):
    recordings = sorted((built[0] / "a").glob("*.wav"))[8:]
    rows = [f"{path}\t{path.with_suffix('.txt').read_text().strip()}\n" for path in recordings]
    (tmp_path / "net").write_text(TINY)
    for name, own in ("forward", rows), ("backward", rows[::-1]):
        (tmp_path / f"{name}.tsv").write_text("path\ttext\n" + "".join(own))
        flags = "--network", "net", "--no-tracking", *QUICK
        descant("build", f"{name}.tsv", "--out", name, *flags, cwd=tmp_path)
    assert contents(tmp_path / "forward/vosk") == contents(tmp_path / "backward/vosk")


def test_into_s3(built, descant, tmp_path, s3):  # noqa: F811
    (tmp_path / "net").write_text(TINY)
    flags = "--network", tmp_path / "net", "--no-tracking", *QUICK
    descant("build", built[0] / "a", "--out", f"{s3}/built", *flags)
    out = open_folder(f"{s3}/built")
    assert json.loads(out.read("run.json"))["result"]["valid_wer"] < 30
    assert out.read("vosk/am/final.mdl") == out.read("final.mdl") and out.exists("lang/L.fst")


def test_real_speech_with_a_lexicon_and_kaldi_takes_the_folder(descant, kaldi, corpora, tmp_path):
    an4, out = corpora / "an4", tmp_path / "out"
    train = some_of(an4 / "audio/train", tmp_path / "train", slice(0, None, 3))
    (tmp_path / "net").write_text(TINY)
    flags = "--lexicon", "lexicon.txt", "--lm", "lm.arpa", "--network", tmp_path / "net", "--no-tracking"
    flags += ("--whole-graph",)
    descant(
        "build", train, "--valid", "audio/dev", "--out", out, *flags, "--epochs", 3, "--threads", 1, cwd=an4
    )
    assert json.loads((out / "run.json").read_text())["result"]["valid_wer"] < 45  # with a tiny network
    cmvn = f"apply-cmvn-online {out}/global_cmvn.stats ark:- ark:-"
    features = f"compute-mfcc-feats --config={out}/vosk/conf/mfcc.conf scp:{tmp_path}/wav.scp ark:- | {cmvn}"
    soundfile.write(tmp_path / "go.wav", *soundfile.read(an4 / "audio/dev/fejs-an40-b.flac"))
    (tmp_path / "wav.scp").write_text(f"u {tmp_path}/go.wav\n")
    done = kaldi(
        f"{features} | nnet3-latgen-faster --acoustic-scale=1 --frame-subsampling-factor=3"
        " --word-symbol-table=lang/words.txt final.mdl vosk/graph/HCLG.fst ark:- ark:-"
        " | lattice-align-words lang/phones/word_boundary.int final.mdl ark:- ark:/dev/null"
        " && echo u 5 6 | compile-train-graphs tree final.mdl lang/L.fst ark:- ark:/dev/null"
        " && gmm-init-mono --shared-phones=lang/phones/sets.int lang/topo 10 /dev/null /dev/null",
        out,
    )
    assert "SIX FOUR FOUR" in done.stderr and "Successfully aligned 1 lattices" in done.stderr


def test_noise_is_mixed_into_the_copies_at_other_speeds(tmp_path):
    speech = read_corpus(write_folder(tmp_path / "a", {"u": say(["ami"], np.random.default_rng(0))}))
    noises = [
        noise.span for noise in read_corpus(write_folder(tmp_path / "n", {"n": voice(0.3, 8000)}, 8000))
    ]
    work = Workspace(open_folder(tmp_path), address=None, listener=print)
    front_end = features.new_front_end(RATE, work)
    copies = features.training_copies(speech)
    clean = features.compute_features(copies, front_end, work)
    noisy = features.compute_features(copies, front_end, work, noises)
    assert np.array_equal(clean["sp1.0-u"], noisy["sp1.0-u"])
    assert all(noisy[key][:10, 0].mean() > clean[key][:10, 0].mean() + 2 for key in ("sp0.9-u", "sp1.1-u"))


def cut_arpa(home):
    (home / "lm").write_text("\\data\\\nngram 1=9\n\n\\1-grams:\n-1 <s>\n-1 am")


def dict_folder(home):
    (home / "lexicon.txt").write_text("ami a m i\nelo e l 0\n")
    (home / "nonsilence_phones.txt").write_text("a\nm\ni\ne\nl\no\n")


def missing_file(home):
    (home / "a/wav.scp").write_text(
        "".join(f"u{n} {home}/a/a00{n}.wav\n" for n in range(9)) + "u9 gone.wav\n"
    )
    (home / "a/text").write_text("".join(f"u{n} ami\n" for n in range(10)))


@pytest.mark.parametrize(
    ("spoil", "flags", "cause"),
    [
        (None, [], "a is too little to build a model from: 9 utterances"),
        (missing_file, [], "wav.scp line 10: key u9: "),
        (lambda home: (home / "a/a003.txt").unlink(), [], "a003.wav has no transcript"),
        (cut_arpa, ["--lm", "lm"], "lm is cut short: it ends after 2 of its 9 1-grams"),
        (dict_folder, ["--lexicon", "."], "does not define the phone 0"),
        (lambda home: (home / "x").write_text("no n o\n"), ["--lexicon", "x"], "words have no pronunciation"),
        (
            lambda home: (home / "x").write_text("input dim=13 name=input\n" + TINY[24:]),
            ["--network", "x"],
            "has 13",
        ),
        (lambda home: (home / "out/lang/mine").mkdir(parents=True), [], "already holds lang"),
        (lambda home: open_folder(home / "out").write("am/final.mdl", b"old"), [], "holds a Vosk model"),
        (None, ["--valid", "a"], "--valid a overlaps the training audio"),
        (None, ["--preset", "huge"], "--preset takes small, medium, large"),
        (None, ["--epochs", "0"], "--epochs 0"),
        (None, ["--max-size", "big"], "--max-size takes megabytes"),
        (None, ["--lm-weight", "0.5"], "--lm-weight needs --lm"),
        (lambda home: (home / "x").write_text("\n"), ["--lm", "x"], "x has no words"),
        (lambda home: (home / "x").write_text("привет мир\n"), ["--lm", "x"], "in another script (Cyrillic)"),
    ],
)
def test_a_mistake_is_named_before_the_long_work(descant_inline, tmp_path, spoil, flags, cause):
    write_recordings(tmp_path / "a", 12, seed=0)
    if spoil:
        spoil(tmp_path)
    done = descant_inline("build", "a", "--out", "out", *flags, status=2, cwd=tmp_path)
    assert cause in done.stderr and not (tmp_path / "out/data/building/features").exists()


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"epoch": 1}, r"unknown setting 'epoch' \(did you mean 'epochs'"),
        ({"cmvn": "mean"}, "unknown setting 'cmvn'"),  # `train` has it, and it would spoil a model for Vosk
        ({"lexicon": " "}, "--lexicon is empty"),
        ({"valid": []}, "the list of utterances is empty"),
        ({"valid": [api.Utterance("u", "u.wav")]}, "key u has no transcript"),
    ],
)
def test_a_mistake_in_a_call_is_an_input_error(tmp_path, keywords, cause):
    write_recordings(tmp_path / "a", 12, seed=0)
    with pytest.raises(api.InputError, match=cause):
        api.build(tmp_path / "a", out=tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()


def test_each_preset_is_a_network_and_the_largest_is_vosks():
    sizes = [
        outline(presets.with_output_dim(own.xconfig(), 2500), 0).weights.parameters.size
        for own in presets.PRESETS.values()
    ]
    assert sizes == sorted(sizes) and 3.3e6 < sizes[-1] < 3.8e6
    assert [presets.preset_for(*own) for own in [(1, "cuda"), (30, "cpu"), (30, "cuda")]] == list(
        presets.PRESETS
    )


def test_format_1_of_audio_json_opens(tmp_path):
    (tmp_path / "audio.json").write_text(
        '{"format": 1, "samples": "5e", "stamps": null, "began_unchecked": true}'
    )
    assert AudioRecord.read(open_folder(tmp_path)) == AudioRecord("5e", None, began_unchecked=True)


def test_format_1_of_build_json_opens(tmp_path):
    (tmp_path / "build.json").write_text(
        '{"format": 1, "method": {"--preset": null}, "preset": "small", "sample_rate": 8000, "spells": true,'
        ' "silences": ["SIL"], "sounds": ["a", "b"], "unheard": ["c"], "words": []}'
    )
    assert BuildRecord.read(open_folder(tmp_path)).phones.names[5:8] == ["SIL_S", "a_B", "a_E"]
    dictionary = read_dictionary(None, BuildRecord.read(open_folder(tmp_path)), open_folder(tmp_path))
    assert list(dictionary.pronunciations("\u0e17\u0e33")) == [("\u0e17", "\u0e4d", "\u0e32")]
