"""A first look at all the audio, so that a bad file is named before the long work starts."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runner.cluster.stage import Job, Made, digest_of, map_jobs
from runner.cluster.tasks import process_runner
from runner.events import Listener, start_progress
from storage.audio.excerpts import Excerpt, stream_spans
from storage.audio.spans import Clip, grouped
from storage.errors import InputError
from storage.io.folder import Folder
from storage.io.streams import file_stamp

_SECONDS_A_TASK = 600
_FAINTEST = 16  # from the lowest sample to the highest, of 65,536
_FAULTS_TO_SHOW = 10


class Heard(NamedTuple):
    seconds: float
    rate: int
    is_silent: bool


def _hear(excerpt: Excerpt) -> Heard:
    count = 0
    lowest, highest = math.inf, -math.inf
    for block in excerpt.blocks:
        count += len(block)
        lowest = min(lowest, float(block.min()))
        highest = max(highest, float(block.max()))
    return Heard(count / excerpt.rate, excerpt.rate, highest - lowest < _FAINTEST)


def _listen(folder: str, job: Job) -> Made:
    found: list[Heard | str] = [""] * len(job.given)
    for number, excerpt in stream_spans(job.given, folder):
        try:
            found[number] = str(excerpt) if isinstance(excerpt, InputError) else _hear(excerpt)
        except InputError as error:
            found[number] = str(error)
    return Made({}, {"found": found})


def _jobs(clips: Sequence[Clip]) -> Iterator[Job]:
    for number, group in enumerate(grouped(clips, _SECONDS_A_TASK)):
        spans = [clip.span for clip in group]
        stamps = [file_stamp(span.recording.path) for span in spans]
        yield Job(number, digest_of(spans, stamps) if all(stamps) else None, spans)


def listen(
    name: str, clips: Sequence[Clip], folder: Folder, address: str | None, listener: Listener
) -> list[Heard]:
    found, meter = [], start_progress(listener, f"checking {name}", len(clips))
    with map_jobs(
        process_runner(address), partial(_listen, str(Path.cwd())), _jobs(clips), folder
    ) as results:
        for _, notes in results:
            found += notes["found"]
            meter(len(found))
    if faults := [
        f"{clips[number].label}: {own}" for number, own in enumerate(found) if isinstance(own, str)
    ]:
        folder.delete("receipts")  # a fault may pass without its file changing
        more = [f"and {len(faults) - _FAULTS_TO_SHOW:,} more"] * (len(faults) > _FAULTS_TO_SHOW)
        raise InputError("\n  ".join([*faults[:_FAULTS_TO_SHOW], *more]))
    return [Heard(*own) for own in found]
