"""Kaldi's folders of alignments, lattices or graphs: a file for each job, and the model that made them."""

import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from runner.cluster.tasks import TaskRunner, map_tasks, never_finished
from storage.errors import error_context, require
from storage.io.folder import Folder
from storage.io.streams import file_stamp, open_input, stamped_size
from storage.kaldi.tables import read_entries, read_table
from storage.kaldi.wire import Reader

T = TypeVar("T")
_LARGEST_TASK_FILE = 2 << 20  # bytes, as stored


def _read_job_count(folder: Folder) -> int:
    text = folder.read_text("num_jobs").strip()
    require(
        re.fullmatch(r"0*[1-9][0-9]{0,8}", text),
        f"{folder.url_of('num_jobs')}: expected one positive integer",
    )
    return int(text)


def job_files(folder: Folder, prefix: str, expected: str, suffix: str = "gz") -> list[str]:
    """List the paths of PREFIX.1.SUFFIX and so on. `expected` tells a user what the folder should be."""
    pattern = re.compile(rf"{prefix}\.([0-9]+)\.{suffix}")
    jobs = sorted({int(match[1]) for match in map(pattern.fullmatch, folder.names()) if match})
    require(
        jobs, f"{folder} has no {prefix}.1.{suffix}, nor any other {prefix}.*.{suffix}; expected {expected}"
    )
    if folder.exists("num_jobs"):  # an earlier run with more jobs leaves files behind
        job_count = _read_job_count(folder)
        jobs = [job for job in jobs if 0 < job <= job_count]
        missing = next((number for number, job in enumerate(jobs, 1) if job != number), len(jobs) + 1)
        require(
            missing > job_count,
            f"{folder} has no {prefix}.{missing}.{suffix}, and its num_jobs is {job_count}",
        )
    require(folder.exists("final.mdl"), f"{folder} has no final.mdl to say what its transition ids mean")
    return [folder.url_of(f"{prefix}.{job}.{suffix}") for job in jobs]


def read_jobs(paths: list[str], read_value: Callable[[Reader], T]) -> Iterator[tuple[str, str, T]]:
    """Yield each entry's file, key and value."""
    for path in paths:
        for key, value in read_table(path, read_value):
            yield path, key, value


def _parse(read_value: Callable[[Reader], T], file: tuple[str, bytes]) -> list[tuple[str, T]]:
    path, data = file
    return list(read_entries(io.BytesIO(data), path, read_value))


def parse_jobs(
    paths: list[str], read_value: Callable[[Reader], T], runner: TaskRunner
) -> Iterator[tuple[str, T]]:
    """Yield each key and value, parsed by tasks. Large files would not fit in a task, and are parsed here."""

    def files() -> Iterator[tuple[str, bytes]]:
        for path in paths:
            with open_input(path) as stream, error_context(path):
                data = stream.read()
            yield path, data

    if len(paths) == 1 or any((stamped_size(file_stamp(path)) or 0) > _LARGEST_TASK_FILE for path in paths):
        yield from ((key, value) for _, key, value in read_jobs(paths, read_value))
        return
    with map_tasks(runner, partial(_parse, read_value), files(), never_finished) as results:
        for _, entries in results:
            yield from entries
