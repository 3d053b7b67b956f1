import asyncio
import gzip
import io
import os
import re
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from descant import CompressedMatrix, InputError, Store
from runner.features.compress import compress
from storage.ingest.utterances import read_utterances
from storage.io.locations import open_folder
from storage.kaldi.tables import TableWriter, read_table
from storage.kaldi.wire import Reader
from tests.s3 import s3  # noqa: F401

RANDOM = np.random.default_rng(0)
FEATURES = {f"u{i:02}": RANDOM.normal(3, 2, (5 + 3 * i, 4)).astype(np.float32) for i in range(12)}
BLOBS = {key: CompressedMatrix.encode(matrix).blob for key, matrix in FEATURES.items()}


def write(wspecifier, pairs):
    with TableWriter(wspecifier) as table:
        for key, matrix in pairs:
            table.write(key, matrix)


def blobs(store):
    return dict(Store(store).blobs())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("storage.ingest.batches.SHARD_VALUES", 250)
    write("ark,scp:in.ark,in.scp", FEATURES.items())


def test_every_kind_of_source_gives_the_same_store():
    write("ark,t:text.ark", FEATURES.items())
    write("ark:packed.ark", ((key, CompressedMatrix(blob)) for key, blob in BLOBS.items()))
    Path("in.ark.gz").write_bytes(gzip.compress(Path("in.ark").read_bytes()))
    np.savez_compressed("in.npz", **FEATURES)
    Path("npy").mkdir()
    for key, matrix in FEATURES.items():
        np.save(f"npy/{key}.npy", np.asfortranarray(matrix, ">f8"))
    sources = [
        "in.ark",
        "scp,s,cs:in.scp",
        "ark,t:text.ark",
        "in.ark.gz",
        "ark:cat in.ark |",
        "in.npz",
        "npy",
    ]
    for i, source in enumerate([*sources, sorted(Path("npy").iterdir()), "s0"]):
        summary = compress(source, f"s{i}", workers=1 + i % 3)
        assert blobs(f"s{i}") == BLOBS and Store(f"s{i}").digest == Store("s0").digest
        assert (summary.utterances, summary.frames) == (12, 258) and summary.shards > 0
    assert compress("packed.ark", "kept", method=5).passed_through == 12 and blobs("kept") == BLOBS


BAD = {
    "NaN": (("bad", np.full((9, 4), np.nan)), r"x\.ark: key bad: NaN"),
    "duplicate": (("u01", np.ones((9, 4))), r"x\.ark: key u01: a duplicate"),
    "dimension": (("bad", np.ones((9, 5))), r"x\.ark: key bad: has dimension 5"),
}


@pytest.mark.parametrize("fault", [*BAD, "ragged", "cut", "pipe", "empty", "missing"])
def test_bad_input_stops_the_job_unless_it_is_skipped(fault):
    good, source, expected = list(FEATURES.items()), "x.ark", dict(BLOBS)
    if fault in BAD:
        write("ark:x.ark", [*good[:7], BAD[fault][0], *good[7:]])
        message = BAD[fault][1]
    elif fault == "ragged":
        Path("x.ark").write_bytes(b"bad [\n1 2 3 4\n1 2 ]\n" + Path("in.ark").read_bytes())
        message = r"x\.ark: key bad: row 2"
    elif fault == "cut":
        Path("x.ark").write_bytes(Path("in.ark").read_bytes()[:-3])
        message, _ = r"x\.ark: key u11: the file is cut short", expected.pop("u11")
    elif fault == "pipe":
        source, message = "ark:cat in.ark; exit 1 |", "cat in.ark.*u11.*status 1"
    elif fault == "empty":
        Path("x.ark").touch()
        source, message = ["in.ark", "x.ark"], r"x\.ark: holds no features"
    else:
        Path("x.scp").write_text("bad absent.ark:3\n" + Path("in.scp").read_text())
        source, message = "x.scp", r"x\.scp line 1: key bad: .*absent\.ark"
    with pytest.raises(InputError, match=message):
        compress(source, "store")
    with pytest.raises(InputError, match="unfinished"):
        Store("store")
    [skipped] = compress(source, "store", skip_bad=True).skipped
    assert blobs("store") == expected
    assert re.search(message, skipped)


def test_an_npy_file_is_never_unpickled():
    np.save("x.npy", np.array([[{}]], object))
    with pytest.raises(InputError, match="expected real numbers"):
        compress("x.npy", "store")


def interrupt(summary):
    if summary.shards == 2:
        raise KeyboardInterrupt


def test_finished_shards_are_kept_only_while_their_input_is_unchanged():
    for store in ("same", "changed"):
        with pytest.raises(KeyboardInterrupt):
            compress("in.ark", store, progress=interrupt)
    with pytest.raises(InputError, match=r"unfinished work on .*in\.ark"):
        compress("in.scp", "same")
    Path("same/features/c.0").write_bytes(b"cut")
    assert compress("in.ark", "same").resumed_shards >= 1 and blobs("same") == BLOBS
    write("ark:in.ark", ((key, -matrix) for key, matrix in FEATURES.items()))
    assert compress("in.ark", "changed").resumed_shards == 0 and Store("changed")["u00"].mean() < 0


def test_a_second_job_and_a_folder_of_other_files_are_refused():
    def second_job(_):
        with pytest.raises(InputError, match="another job"):
            compress("in.scp", "store", overwrite=True)

    compress("in.ark", "store", progress=second_job)
    assert blobs("store") == BLOBS
    with pytest.raises(InputError, match="holds other files"):
        compress("in.ark", ".", overwrite=True)


def test_reuse_goes_by_content():
    assert not compress("in.scp", "store", reuse=True).reused
    assert compress("in.scp", "store", reuse=True).shards == 0
    os.utime("in.ark", (1, 1))
    assert compress("in.scp", "store", reuse=True).reused
    write("ark:in.ark", ((key, -matrix) for key, matrix in FEATURES.items()))
    with pytest.raises(InputError, match="has changed"):
        compress("in.scp", "store", reuse=True)
    assert blobs("store") == BLOBS


def test_it_works_in_a_notebook(monkeypatch):
    """An event loop runs, standard output is not a file, and the current folder changes between calls."""

    async def cell():
        compress("in.ark", "store")
        first = Store("store")
        Path("other").mkdir()
        monkeypatch.chdir("other")
        write("ark:in.ark", [("new", FEATURES["u00"])])
        await asyncio.to_thread(compress, "in.ark", "store")
        return dict(first.blobs()), blobs("store")

    with redirect_stdout(io.StringIO()):
        assert asyncio.run(cell()) == (BLOBS, {"new": BLOBS["u00"]})


def test_source_and_store_on_s3(s3):  # noqa: F811
    data = open_folder(s3) / "data"
    data.write("in.ark", Path("in.ark").read_bytes())
    data.write("feats.scp", Path("in.scp").read_text().replace("in.ark", data.url_of("in.ark")).encode())
    with pytest.raises(KeyboardInterrupt):
        compress(data.url_of("in.ark"), f"{s3}/store", progress=interrupt)
    assert compress(data.url_of("in.ark"), f"{s3}/store").resumed_shards >= 2
    compress(data.url, "local")
    assert blobs(f"{s3}/store") == blobs("local") == BLOBS


@pytest.mark.parametrize("mode", ["mean", "mean-var"])
def test_a_data_folder_brings_its_companions(kaldi, corpora, tmp_path, monkeypatch, mode):
    monkeypatch.setattr("storage.ingest.batches.SHARD_VALUES", 300_000)
    monkeypatch.chdir(corpora / "an4")
    compress("dev", tmp_path / "store")
    options = f"--norm-vars={str(mode == 'mean-var').lower()} --utt2spk=ark:dev/utt2spk"
    kaldi(f"apply-cmvn {options} scp:dev/cmvn.scp scp:dev/feats.scp ark:{tmp_path}/theirs.ark")
    theirs = dict(read_table(tmp_path / "theirs.ark", Reader.matrix))
    ivectors = dict(read_table("dev/ivector_online.scp", Reader.matrix))
    store = Store(tmp_path / "store")
    offset, scale = store.cmvn(mode)
    for (key, matrix), speaker in zip(store.items(), store.speakers, strict=True):
        np.testing.assert_allclose(matrix * scale[speaker] + offset[speaker], theirs[key], atol=1e-5)
    for source in ("dev", store.url):
        for (key, matrix, online, period, *_), wanted in zip(
            read_utterances(source, mode), theirs, strict=True
        ):
            np.testing.assert_allclose(matrix, theirs[wanted], atol=1e-5)
            assert np.array_equal(online, ivectors[key]) and period == 10
    with pytest.raises(InputError, match="features alone"):
        compress("train/feats.scp", store.url, append=True)


def test_utt2spk_may_be_untidy_but_not_incomplete():
    Path("data").mkdir()
    shutil.copy("in.scp", "data/feats.scp")
    lines = [f"{key}\tñ{i % 2} \r\n\r\n" for i, key in enumerate(FEATURES)]
    Path("data/utt2spk").write_bytes(("\ufeff" + "".join(reversed(lines))).encode())
    compress("data", "store")
    assert Store("store").speakers.tolist() == [0, 1] * 6
    for kept, message in [(lines[1:], "key u00: .*utt2spk"), ([lines[0], *lines], "u00 appears twice")]:
        Path("data/utt2spk").write_bytes("".join(kept).encode())
        with pytest.raises(InputError, match=message):
            compress("data", "store", overwrite=True)
