"""Every command, from end to end, on synthesised speech. These tests need no corpus and no Kaldi."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import PATH_WITHOUT_KALDI


@pytest.fixture(scope="session")
def python():
    """Runs a program that has no file, as a notebook's has none, and returns the finished process."""

    def run(program, cwd):
        environment = {**os.environ, "PATH": PATH_WITHOUT_KALDI, "PYTHONPATH": str(Path(__file__).parents[2])}
        done = subprocess.run(
            [sys.executable, "-"], input=program, cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    return run
