"""CuPy binds to its driver once, so the tests on the idle one need a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cuda_host


# zarr's plugin would import CuPy. And as an interpreter ends, CuPy calls a driver that is already gone.
SCRIPT = """
import os, sys, pytest
status = pytest.main(["--noconftest", "-p", "no:zarr", "-q", "--tb=short", sys.argv[1]])
sys.stdout.flush()
os._exit(status)
"""


def test_the_cuda_path_runs_through_the_real_cupy(tmp_path):
    command = [sys.executable, "-c", SCRIPT, Path(__file__).parent / "harness/on_idle_driver.py"]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "TMPDIR": str(tmp_path)}
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
