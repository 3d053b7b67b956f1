"""Utterances that a program has made, and paths that look like commands."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from storage.corpus.reading import read_corpus
from storage.corpus.utterance import Utterance
from storage.errors import InputError
from storage.kaldi.tables import read_table
from storage.kaldi.wire import Reader

GOOD = Utterance("good", "/good.wav", "go on")


def test_utterances_get_absolute_paths_and_names_with_no_spaces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = [
        GOOD,
        Utterance("a b", Path("a b.wav"), "two", "Ann Lee", start=1, end=2.5, channel=np.int64(1)),
        Utterance(7, "s3://bucket/c.wav", speaker=" ", end=None),
    ]
    assert list(read_corpus(iter(given))) == [
        GOOD,
        Utterance("a_b", str(tmp_path / "a b.wav"), "two", "Ann_Lee", 1.0, 2.5, 1),
        Utterance("7", "s3://bucket/c.wav", None, None, 0.0, math.inf),
    ]
    assert list(read_corpus(GOOD)) == [GOOD]


@pytest.mark.parametrize(
    ("item", "complaint"),
    [
        (("a", "/a.wav"), "item 1 of the list of utterances is tuple, not descant.Utterance"),
        (Utterance(" ", "/a.wav"), "item 1 of the list of utterances has an empty key"),
        (Utterance(None, "/a.wav"), "item 1 of the list of utterances has an empty key"),
        (Utterance("a", "/a.wav", channel=True), "key a: True is not a channel"),
        (Utterance("a", "/a.wav", speed=0), "key a: its speed and gain must stay 1"),
        (Utterance("a", np.zeros(3)), "key a: its audio must be the path of a file, not ndarray"),
        (Utterance("a", b"/a.wav"), "key a: its audio must be the path of a file, not bytes"),
        (Utterance("a", " "), "key a: its audio's path is empty"),
        (Utterance("a", "cat a.wav | "), "key a: .* is a shell command"),
        (Utterance("a", "/a.wav", ["go", "on"]), "key a: its text is list, not str"),
        (Utterance("a", "/a.wav", channel=-1), "key a: -1 is not a channel"),
        (Utterance("a", "/a.wav", channel="left"), "key a: 'left' is not a channel"),
        (Utterance("a", "/a.wav", start="soon"), "key a: expected times in seconds"),
        (Utterance("a", "/a.wav", start=None), "key a: expected times in seconds"),
        (Utterance("a", "/a.wav", start=-1), "key a: it cannot start at -1 s"),
        (Utterance("a", "/a.wav", start=math.nan), "key a: it cannot start at nan s"),
        (Utterance("a", "/a.wav", start=2, end=1), "key a: it cannot start at 2 s and end at 1 s"),
        (Utterance("good", "/a.wav", "two"), "/good.wav and /a.wav have the same key, good"),
        (Utterance("a", "/a.wav"), "key a has no transcript: its text is None"),
    ],
)
def test_a_fault_is_named(item, complaint):
    with pytest.raises(InputError, match=complaint):
        read_corpus([GOOD, item], needs_transcripts=True, allow_commands=True)


def test_a_list_must_hold_something():
    with pytest.raises(InputError, match="the list of utterances is empty"):
        read_corpus([])
    with pytest.raises(InputError, match="all its transcripts are empty"):
        read_corpus([GOOD._replace(text=" ")], needs_transcripts=True)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl"])
@pytest.mark.parametrize("start", ["touch", "/usr/bin/touch"])
@pytest.mark.parametrize("allow_commands", [False, True])
def test_a_manifests_path_is_never_run_as_a_command(descant_inline, tmp_path, name, start, allow_commands):
    command = f"{start} {tmp_path}/ran | "
    texts = {
        "a.csv": f"path,text\n{command},go\n",
        "a.tsv": f"path\ttext\n{command}\tgo\n",
        "a.jsonl": "\n" + json.dumps({"path": command, "text": "go"}),
    }
    (tmp_path / name).write_text(texts[name])
    with pytest.raises(InputError, match=f"{name} line 2: .* is a shell command"):
        read_corpus(tmp_path / name, allow_commands=allow_commands)
    (tmp_path / "mfcc.conf").write_text("--dither=0\n")
    flags = ["--allow-commands"] if allow_commands else []
    done = descant_inline(
        "compress", name, "store", "--features", "mfcc.conf", *flags, status=2, cwd=tmp_path
    )
    assert "is a shell command" in " ".join(done.stderr.split())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", ["/usr/bin/touch {} |:0", "s3://bucket/a; touch {} |/"])
def test_a_command_is_refused_though_an_offset_or_a_slash_follows_it(tmp_path, form):
    place = form.format(tmp_path / "ran")
    (tmp_path / "feats.scp").write_text(f"a {place}\n")
    with pytest.raises(InputError) as refusal:
        list(read_table(f"scp:{tmp_path}/feats.scp", Reader.matrix))
    assert not (tmp_path / "ran").exists()
    assert "is a shell command" in str(refusal.value)


def test_an_utterance_is_checked_for_a_command_once_its_path_is_absolute():
    with pytest.raises(InputError, match=r"key a: .* is a shell command"):
        read_corpus([Utterance("a", "s3://bucket/a; true |/")])
