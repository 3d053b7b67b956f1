import pickle
import subprocess
import sys

import pytest

from descant import InputError
from storage.io.folder import LOCK_NAME
from storage.io.locations import open_folder
from tests.s3 import s3  # noqa: F401
from tests.training import wait_until


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    root = tmp_path if request.param == "disk" else request.getfixturevalue("s3")
    monkeypatch.setenv("DESCANT_LEASE_SECONDS", "1")
    return open_folder(root) / tmp_path.name


def test_files_and_folders(folder):
    assert folder.names() == [] and not folder.exists("a")
    folder.write("a/b é", [b"12", memoryview(b"3")])
    folder.write("ab", b"")
    copy = pickle.loads(pickle.dumps(folder))
    assert (copy / "a").read("b é") == b"123" and (copy / "a").names() == ["b é"]
    assert folder.names() == ["a", "ab"] and folder.exists("a") and folder.exists("ab")
    with pytest.raises(KeyError), folder.create("ab") as stream:
        stream.write(b"half")
        raise KeyError
    folder.delete("a")
    folder.delete("absent")
    assert folder.names() == ["ab"] and folder.read("ab") == b""
    with pytest.raises(FileNotFoundError):
        folder.read("a/b é")


def test_ranges_and_logs(folder):
    assert not folder.is_folder()
    log = folder.start_log("log", [b"one\n"])
    log.append(b"two\n")
    log.sync()
    assert folder.is_folder() and not (folder / "log").is_folder()
    ranges = folder.range_reader()
    assert (
        [ranges.read("log", 2, 3) for _ in range(6)]
        == [ranges.reader_of_all("log")(2, 3)] * 6
        == [b"e\nt"] * 6
    )
    with pytest.raises(FileNotFoundError):
        ranges.read("absent", 0, 1)


def test_the_lock_has_one_holder_and_outlives_no_process(folder, monkeypatch):
    program = (
        "import sys, storage.io.locations as s\n"
        "with s.open_folder(sys.argv[1]).lock(): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, folder.url], **pipes) as holder:
        holder.stdout.readline()
        with monkeypatch.context() as patient:
            patient.setenv("DESCANT_LEASE_SECONDS", "60")  # so that a slow holder is not taken for dead
            with pytest.raises(InputError, match="another job"), folder.lock():
                pass
        holder.kill()
    for _ in range(2):
        with folder.lock():
            assert folder.names() == []


def test_a_job_that_lost_its_lease_cannot_write(s3, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DESCANT_LEASE_SECONDS", "0.3")
    folder = open_folder(s3) / "lost"
    with folder.lock(), pytest.raises(InputError, match="lost its lock"):
        folder.write(LOCK_NAME, b"another job")
        wait_until(lambda: folder.write("file", b""))  # until it raises
    assert folder.read(LOCK_NAME) == b"another job"
