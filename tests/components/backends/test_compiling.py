"""Kernels are compiled once on a machine, and again when any of their sources changes."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba

import components
from components.backends.cpu import cache
from components.backends.cpu.products.processor import Unit
from components.checks import units
from components.checks.startup import open_backend

SCRIPT = """
import sys
import numpy as np
from components.backends.cpu.kernels import update
from components.backends.cpu import cache
print(cache.is_cold(), flush=True)
sys.stdin.read()
update.orthonormal_step(np.eye(3, dtype=np.float32), 1.0)
print(update.orthonormal_step.stats.cache_misses.total())
"""


def start_together(count, folder):
    """Whether each process found the cache cold, and how many of them compiled."""
    options = {"cwd": folder, "env": os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}, "text": True}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )
        for _ in range(count)
    ]
    cold = [process.stdout.readline() == "True\n" for process in processes]
    for process in processes:
        process.stdin.close()
    return cold, sum(int(process.stdout.read()) + process.wait() for process in processes)


def test_one_process_compiles_and_the_others_wait_for_it(tmp_path):
    shutil.copytree(
        Path(components.__file__).parent, tmp_path / "components", ignore=lambda *_: ["__pycache__"]
    )
    assert start_together(3, tmp_path) == ([True] * 3, 1)
    assert start_together(1, tmp_path) == ([False], 0)
    with (tmp_path / "components/backends/cpu/jit.py").open("a") as inlined:
        inlined.write("# another release\n")
    assert start_together(1, tmp_path) == ([True], 1)


def test_an_index_that_names_a_type_which_is_gone_is_started_afresh(tmp_path):
    assert start_together(1, tmp_path) == ([True], 1)
    for index in (tmp_path / "cache").rglob("*.nbi"):
        index.write_bytes(pickle.dumps(numba.__version__) + b"ccomponents.rounding\nGone\n.")
    assert start_together(1, tmp_path) == ([False], 1)


def test_a_backend_knows_that_it_was_cold_though_its_check_compiles(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_STAMP", stamp := tmp_path / "stamp")
    monkeypatch.setattr(units, "bf16_units", lambda: [Unit.PAIRS])
    monkeypatch.setattr(units, "compare", lambda *_: stamp.touch() or SimpleNamespace(holds=True))
    assert [open_backend("cpu", "bf16").is_cold for _ in range(2)] == [True, False]
