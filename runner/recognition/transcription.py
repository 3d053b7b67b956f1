"""Running Vosk models over a corpus, in processes or on Ray."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from components.backends.memory import host_memory
from runner.cluster.cores import local_cores
from runner.cluster.tasks import RayTasks, StreamingProcesses, TaskRunner, map_tasks, never_finished
from runner.recognition.model_files import ModelFiles, total_size
from runner.recognition.vosk_worker import Recognised, RecognitionJob, Update, VoskModel, recognise_spans
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance, spans_in_groups
from storage.errors import InputError
from storage.io.streams import check_readable, is_s3

_SECONDS_PER_TASK = 30
_MEMORY_PER_MODEL_BYTE = 3  # while Vosk decodes
_MEMORY_PER_PROCESS = 200 << 20


class Follower:
    """Is told of a recognition while it goes on. This base class does nothing."""

    def progress(self, utterance: Utterance, seconds: float, likely_seconds: float | None) -> None:
        """So much of an utterance has been recognised. Utterances come by recording."""

    def sentence(self, utterance: Utterance, text: str) -> None:
        """This is the next sentence of the utterance whose result will come next."""


def check_model_files(files: ModelFiles) -> None:
    """Name any file that cannot be read. Vosk would pass over a broken link, and wait on a pipe."""
    for source in files.values():
        if isinstance(source, str) and not is_s3(source):
            check_readable(source)


def process_memory(files: ModelFiles) -> int:
    """Estimate the bytes that a process takes while it recognises with this model."""
    return _MEMORY_PER_MODEL_BYTE * total_size(files) + _MEMORY_PER_PROCESS


def _usual_processes(models: Iterable[ModelFiles]) -> int:
    """Count the processes that fit in half the memory, each with a model."""
    fitting = host_memory() // 2 // max(map(process_memory, models))
    return max(1, min(local_cores(), fitting))


def _updates(runner: TaskRunner, models: Sequence[VoskModel], corpus: Corpus) -> Iterator[tuple[int, Update]]:
    """Yield each update after its result's number. Results are numbered by model, then by utterance."""
    order = corpus.recording_order()

    def jobs() -> Iterator[RecognitionJob]:
        for model in models:
            for spans in spans_in_groups(corpus[order], _SECONDS_PER_TASK) if corpus else [[]]:
                yield RecognitionJob(model, spans)

    spans_before = 0
    with map_tasks(runner, partial(recognise_spans, str(Path.cwd())), jobs(), never_finished) as results:
        for job, updates in results:
            for update in updates:
                model_number, place = divmod(spans_before + update.span, len(corpus))
                yield model_number * len(corpus) + int(order[place]), update
            spans_before += len(job.spans)


def _result(utterance: Utterance, updates: Sequence[Update]) -> Recognised | InputError:
    if error := updates[-1].error:
        return InputError(f"{utterance.label}: {error}")
    sentences = [update.sentence for update in updates if update.sentence]
    words = [word for sentence in sentences for word in sentence.words]
    text = " ".join(sentence.text for sentence in sentences)
    return Recognised(text, words, updates[-1].seconds, updates[-1].cpu_seconds)


def recognise(
    models: Mapping[str, ModelFiles],
    corpus: Corpus,
    address: str | None,
    workers: int | None = None,
    follower: Follower | None = None,
    grammar: str | None = None,
) -> Iterator[tuple[str, Utterance, Recognised | InputError]]:
    """Yield a model's name, an utterance and its result: for each model in turn, each utterance in turn.

    The work goes by recording, so a result waits here until those before it are in.
    With no utterances, the models are only loaded.
    """
    for files in models.values():
        check_model_files(files)
    vosk_models = [VoskModel(name, files, uuid.uuid4().hex, grammar) for name, files in models.items()]
    processes = min(workers or _usual_processes(models.values()), len(models) * max(1, len(corpus)))
    runner = RayTasks(address, workers, streams=True) if address else StreamingProcesses(processes)
    follower = follower or Follower()
    waiting: dict[int, list[Update]] = defaultdict(list)
    next_result = 0
    followed_count = 0  # of the next result's updates
    for result_number, update in _updates(runner, vosk_models, corpus):
        follower.progress(corpus[result_number % len(corpus)], update.seconds, update.likely_seconds)
        waiting[result_number].append(update)
        while updates := waiting.get(next_result):
            model_number, position = divmod(next_result, len(corpus))
            utterance = corpus[position]
            for new_update in updates[followed_count:]:
                if new_update.sentence:
                    follower.sentence(utterance, new_update.sentence.text)
            followed_count = len(updates)
            if not updates[-1].is_last:
                break
            yield vosk_models[model_number].name, utterance, _result(utterance, waiting.pop(next_result))
            next_result += 1
            followed_count = 0


def check_vosk_loads(name: str, files: ModelFiles) -> None:
    list(recognise({name: files}, Corpus(), address=None))
