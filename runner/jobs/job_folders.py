"""Kaldi's folders of alignments, lattices or graphs: a file for each job, and the model that made them."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from storage.errors import require
from storage.io.folder import Folder
from storage.kaldi.tables import read_table
from storage.kaldi.wire import Reader

T = TypeVar("T")


def job_files(folder: Folder, prefix: str, expected: str, suffix: str = "gz") -> list[str]:
    """An earlier run with more jobs leaves files behind, so num_jobs says which count."""
    pattern = re.compile(rf"{prefix}\.([0-9]+)\.{suffix}")
    jobs = found = sorted({int(match[1]) for name in folder.names() if (match := pattern.fullmatch(name))})
    if found and folder.exists("num_jobs"):
        text = folder.read_text("num_jobs").strip()
        require(
            re.fullmatch(r"0*[1-9][0-9]{0,8}", text),
            f"{folder.url_of('num_jobs')}: expected one positive integer",
        )
        jobs = [job for job in found if 0 < job <= int(text)]
        missing = next((job for job, own in enumerate(jobs, 1) if job != own), len(jobs) + 1)
        require(
            missing > int(text),
            f"{folder} has no {prefix}.{missing}.{suffix}, and its num_jobs is {int(text)}",
        )
    require(
        found, f"{folder} has no {prefix}.1.{suffix}, nor any other {prefix}.*.{suffix}; expected {expected}"
    )
    require(folder.exists("final.mdl"), f"{folder} has no final.mdl to say what its transition ids mean")
    return [folder.url_of(f"{prefix}.{job}.{suffix}") for job in jobs]


def read_jobs(paths: list[str], read_value: Callable[[Reader], T]) -> Iterator[tuple[str, str, T]]:
    """Each entry's file, key and value."""
    for path in paths:
        for key, value in read_table(path, read_value):
            yield path, key, value
