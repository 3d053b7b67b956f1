"""A map over tasks whose results are a few files and some notes, and last until their inputs change."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

from runner.cluster.tasks import TaskRunner, map_tasks
from storage.errors import DamageError
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json


class Job(NamedTuple):
    number: int
    made_from: str | None  # a digest of its inputs. With None, it is always done anew
    given: Any


class Made(NamedTuple):
    files: dict[str, bytes]
    notes: dict[str, Any]  # as JSON takes them


def digest_of(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def digest_of_list(items: Iterable[object]) -> str:
    """The same as `digest_of(list(items))`, without the list."""
    digest = hashlib.sha256(b"([")
    separator = ""
    for item in items:
        digest.update(f"{separator}{item!a}".encode())
        separator = ", "
    digest.update(b"],)")
    return digest.hexdigest()


def earlier_notes(folder: Folder, first: int) -> Iterator[dict[str, Any]]:
    """Those of the jobs from number `first` on, as far as their receipts go."""
    with suppress(FileNotFoundError, DamageError, KeyError):
        for number in itertools.count(first):
            yield read_json(folder, f"receipts/{number}.json")["notes"]


def map_jobs(
    runner: TaskRunner, work: Callable[[Job], Made], jobs: Iterable[Job], folder: Folder
) -> AbstractContextManager[Iterator[tuple[Job, dict[str, Any]]]]:
    """Each job with its notes, in order. Its files are in `folder`."""

    def finished(job: Job) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, DamageError, KeyError):
            receipt = read_json(folder, f"receipts/{job.number}.json")
            if job.made_from and receipt["made_from"] == job.made_from:
                found = {name: hashlib.sha256(folder.read(name)).hexdigest() for name in receipt["files"]}
                return receipt["notes"] if found == receipt["files"] else None
        return None

    def keep(job: Job, made: Made) -> dict[str, Any]:
        for name, data in made.files.items():
            folder.write(name, data)
        files = {name: hashlib.sha256(data).hexdigest() for name, data in made.files.items()}
        receipt = {"made_from": job.made_from, "files": files, "notes": made.notes}
        write_json(folder, f"receipts/{job.number}.json", receipt)
        return made.notes

    return map_tasks(runner, work, jobs, finished, keep)
