import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from experiments.cli import main

pytest_plugins = ["tests.training"]

settings.register_profile(
    "quick", derandomize=True, max_examples=50, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

PATH_WITHOUT_KALDI = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])


# A worker takes whole files, so one of these at the end would leave the other idle.
SLOWEST_FILES = (
    "test_vosk_models.py",
    "test_cluster.py",
    "test_hub_teachers.py",
    "test_vosk_teachers.py",
    "test_tracking.py",
    "test_train_command.py",
    "test_autoscaling.py",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*SLOWEST_FILES, item.path.name).index(item.path.name))


def unavailable(reason):
    """Skip on a user's machine. CI has everything, so there a skip would hide a fault."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def kaldi():
    """Runs a shell command line of Kaldi binaries, and returns the finished process."""
    if not shutil.which("nnet3-train"):
        unavailable("Kaldi's binaries are not on PATH")

    def run(command, cwd=None, check=True):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=cwd,
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert not check or done.returncode == 0, f"{command}\n{done.stderr[-3000:]}"
        return done

    return run


@pytest.fixture(scope="session")
def corpora():
    folder = os.environ.get("DESCANT_CORPORA")
    if not folder or not Path(folder, "fsdd").is_dir():
        unavailable("DESCANT_CORPORA does not name the folder that holds fsdd/ and an4/")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def descant():
    """Runs the command in a process of its own, with no Kaldi on PATH, and checks its exit status."""

    def run(*arguments, status=0, env=None, **options):
        done = subprocess.run(
            [sys.executable, "-m", "descant", *map(str, arguments)],
            env={**os.environ, "PATH": PATH_WITHOUT_KALDI, **(env or {})},
            **{"capture_output": True, "text": True, "timeout": 600, **options},
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    return run


@pytest.fixture
def descant_inline(capfd):
    """The same in this process, which is quicker. pytest keeps warnings and logs out of its stderr."""

    def run(*arguments, status=0, cwd="."):
        capfd.readouterr()
        with (
            chdir(cwd),
            mock.patch.dict(os.environ, PATH=PATH_WITHOUT_KALDI),
            pytest.raises(SystemExit) as stop,
        ):
            main([str(word) for word in arguments])
        done = subprocess.CompletedProcess(arguments, stop.value.code, *capfd.readouterr())
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return run
