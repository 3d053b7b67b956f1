"""Running Vosk models over clips, in processes or on Ray."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from components.backends.memory import host_memory
from runner.cluster.cores import local_cores
from runner.cluster.tasks import RayTasks, StreamingProcesses, TaskRunner, map_tasks, never_finished
from runner.recognition.model_files import ModelFiles, size_of
from runner.recognition.vosk_worker import Model, Recognised, Update, recognise_spans
from storage.audio.spans import Clip, grouped
from storage.corpus.corpus import ClipTable
from storage.errors import InputError

_SECONDS_A_TASK = 30
_MEMORY_A_BYTE = 3  # of a model's files, while Vosk decodes
_MEMORY_A_PROCESS = 200 << 20


class Follower:
    """Hears of a recognition while it goes on. This one does nothing."""

    def progress(self, clip: Clip, seconds: float, likely_seconds: float | None) -> None:
        """So much of a clip has been heard. Clips come by recording."""

    def sentence(self, clip: Clip, text: str) -> None:
        """The next sentence of the clip whose result will come next."""


def _usual_processes(models: Iterable[ModelFiles]) -> int:
    """Each holds a model, and together they may take half the memory."""
    largest = max(sum(map(size_of, files.values())) for files in models)
    fitting = host_memory() // 2 // (_MEMORY_A_BYTE * largest + _MEMORY_A_PROCESS)
    return max(1, min(local_cores(), fitting))


def _updates(
    runner: TaskRunner, models: Sequence[Model], clips: ClipTable
) -> Iterator[tuple[int, Clip, Update]]:
    """Each with its clip, and that clip's turn among all the models' results."""
    order = clips.recording_order()

    def tasks() -> Iterator[tuple]:
        for model in models:
            for group in grouped(clips[order], _SECONDS_A_TASK) if clips else [[]]:
                yield model, [clip.span for clip in group]

    done = 0
    with map_tasks(runner, partial(recognise_spans, str(Path.cwd())), tasks(), never_finished) as results:
        for (_, spans), updates in results:
            for update in updates:
                model_number, place = divmod(done + update.span, len(clips))
                position = int(order[place])
                yield model_number * len(clips) + position, clips[position], update
            done += len(spans)


def _result(clip: Clip, updates: Sequence[Update]) -> Recognised | InputError:
    if error := updates[-1].error:
        return InputError(f"{clip.label}: {error}")
    sentences = [update.sentence for update in updates if update.sentence]
    words = [word for sentence in sentences for word in sentence.words]
    return Recognised(" ".join(sentence.text for sentence in sentences), words)


def recognise(
    models: Mapping[str, ModelFiles],
    clips: Sequence[Clip],
    address: str | None,
    workers: int | None = None,
    follower: Follower | None = None,
) -> Iterator[tuple[str, Clip, Recognised | InputError]]:
    """Each clip in turn, by each model in turn. With no clips, the models are only loaded.

    The work goes by recording, so a result waits here until those before it are in.
    """
    table = clips if isinstance(clips, ClipTable) else ClipTable(clips)
    named = [Model(name, files, uuid.uuid4().hex) for name, files in models.items()]
    processes = min(workers or _usual_processes(models.values()), len(named) * max(1, len(table)))
    runner = RayTasks(address, workers, streams=True) if address else StreamingProcesses(processes)
    follower = follower or Follower()
    waiting: dict[int, list[Update]] = defaultdict(list)
    turn = followed = 0  # the next result, and how many of its updates the follower has had
    for own_turn, clip, update in _updates(runner, named, table):
        follower.progress(clip, update.seconds, update.likely_seconds)
        waiting[own_turn].append(update)
        while updates := waiting.get(turn):
            model_number, position = divmod(turn, len(table))
            due = table[position]
            for each in updates[followed:]:
                if each.sentence:
                    follower.sentence(due, each.sentence.text)
            followed = len(updates)
            if not updates[-1].is_last:
                break
            yield named[model_number].name, due, _result(due, waiting.pop(turn))
            turn += 1
            followed = 0
