import resource
import subprocess
import sys
import time

import numpy as np
import pytest

from descant import Store
from storage.kaldi.tables import TableWriter
from storage.store.shards import SHARD_SLOTS


def write_ark(path, count, rows):
    random = np.random.default_rng(0)
    with TableWriter(f"ark:{path}") as table:
        for i in range(count):
            table.write(f"u{i}", random.normal(size=(rows, 5)).astype(np.float32))
    return path


@pytest.fixture
def ark(tmp_path):
    return write_ark(tmp_path / "in.ark", 20, 50)


def test_compress_export_and_verify(descant, kaldi, ark, tmp_path):
    store = tmp_path / "store"
    done = descant("compress", ark, store, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "20 utterances" in done.stdout and "ratio" in done.stdout and "RMS" in done.stdout
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"ray", "zarr"}

    descant("export", store, "ark:| cat >packed.ark", "--compressed", cwd=tmp_path)
    descant("export", store, "ark,t,scp:out.ark,out.scp", cwd=tmp_path)
    kaldi(
        "copy-feats --compress=true ark:in.ark ark:- | cmp - packed.ark && "
        "cmp <(copy-feats ark:packed.ark ark:-) <(copy-feats scp:out.scp ark:-)",
        tmp_path,
    )
    assert "intact" in descant("verify", store).stdout
    with (store / "features/c.0").open("r+b") as shard:
        shard.seek(Store(store).array("locations")[7, 1] + 12)
        shard.write(b"damage")
    assert [line.split(":")[0] for line in descant("verify", store, status=2).stdout.splitlines()] == ["u7"]
    assert "key u7" in descant("export", store, f"ark:{tmp_path}/x.ark", status=2).stderr
    assert not (tmp_path / "x.ark").exists()


def test_a_killed_job_goes_on_from_its_finished_shards(descant, tmp_path):
    ark, store = write_ark(tmp_path / "in.ark", 4 * SHARD_SLOTS, 2), tmp_path / "store"
    arguments = ["compress", "ark:-", store, "--workers", "1"]
    with subprocess.Popen([sys.executable, "-m", "descant", *arguments], stdin=subprocess.PIPE) as job:
        job.stdin.write(ark.read_bytes()[:-5000])
        job.stdin.flush()
        deadline = time.monotonic() + 120
        while not (store / "unfinished/1.json").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        job.kill()
    assert "unfinished" in descant("verify", store, status=2).stderr
    with ark.open("rb") as stream:
        assert "Resumed" in descant(*arguments, stdin=stream).stdout
    descant("compress", ark, tmp_path / "whole")
    assert Store(store).digest == Store(tmp_path / "whole").digest and not list(Store(store).damage())


def test_a_full_disk_stops_the_job_and_names_the_key(descant, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    ark, store = write_ark(tmp_path / "in.ark", 30, 10_000), tmp_path / "store"
    error = descant("compress", ark, store, "--skip-bad", status=2, preexec_fn=small_disk).stderr
    assert "in.ark: key u" in error and f"cannot write to {store}" in error
    assert not list(store.rglob("*.partial")) and not (store / "zarr.json").exists()


def test_skipped_utterances_are_listed(descant, ark, tmp_path):
    (tmp_path / "more.ark").write_text("odd [ 1 2 nan 4 5 ]\n")
    done = descant("compress", ark, tmp_path / "more.ark", tmp_path / "store", "--skip-bad")
    assert "more.ark: key odd: NaN" in done.stdout and len(Store(tmp_path / "store")) == 20
