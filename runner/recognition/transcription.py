"""Running Vosk models over clips, in processes or on Ray."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from components.backends.memory import host_memory
from runner.cluster.cores import local_cores
from runner.cluster.tasks import Processes, RayTasks, map_tasks, never_finished
from runner.recognition.model_files import ModelFiles, size_of
from runner.recognition.vosk_worker import Model, Recognised, recognise_spans
from storage.audio.clips import Clip, grouped
from storage.errors import InputError

_SECONDS_A_TASK = 60
_MOST_SECONDS_A_TASK = 1800  # of one recording, which each of its tasks has to decode
_MOST_PROCESSES = 8
_MEMORY_A_BYTE = 3  # of a model's files, while Vosk decodes


def _usual_processes(models: Iterable[ModelFiles]) -> int:
    """Each holds a model, and together they may take half the memory."""
    largest = max(sum(map(size_of, files.values())) for files in models)
    return max(1, min(local_cores(), _MOST_PROCESSES, host_memory() // 2 // (_MEMORY_A_BYTE * largest + 1)))


def recognise(
    models: Mapping[str, ModelFiles], clips: Sequence[Clip], address: str | None, workers: int | None = None
) -> Iterator[tuple[str, Clip, Recognised | InputError]]:
    """Each clip in turn, by each model in turn. With no clips, the models are only loaded."""
    named = [Model(name, files, uuid.uuid4().hex) for name, files in models.items()]
    groups = list(grouped(clips, _SECONDS_A_TASK, _MOST_SECONDS_A_TASK)) or [[]]
    processes = min(workers or _usual_processes(models.values()), len(named) * len(groups))
    runner = RayTasks(address, workers) if address else Processes(processes, isolated=True)
    tasks = ((model, [clip.span for clip in group]) for model in named for group in groups)
    with map_tasks(runner, partial(recognise_spans, str(Path.cwd())), tasks, never_finished) as done:
        for ((model, _), results), group in zip(done, groups * len(named), strict=True):
            for clip, result in zip(group, results, strict=True):
                yield (
                    model.name,
                    clip,
                    InputError(f"{clip.label}: {result}") if isinstance(result, InputError) else result,
                )
