"""Giving text to the audio of `build` or `adapt` that has none, and accounting for its hours."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain

from runner.events import Listener, Notice
from runner.pipeline.clean import left_out_labels
from runner.pipeline.labelling.labeller import Labels, label_recordings
from runner.pipeline.survey import Surveyed
from runner.pipeline.workspace import Workspace
from runner.recognition.verdict import TRAINED_ON, describe_hours
from runner.runs.cuts_record import CutsRecord, Labelling, Part
from runner.runs.identity import transcripts_digest
from runner.runs.listings import write_listing
from runner.runs.run_folder import read_run
from runner.sections import WorkerSettings
from runner.teachers.finding import SELF, find_teacher
from runner.teachers.teacher import Teacher
from runner.teachers.vosk import VoskTeacher
from storage.corpus.corpus import Corpus
from storage.corpus.lists.writing import fits_manifest, manifest_bytes
from storage.corpus.utterance import Utterance
from storage.errors import require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.text.language import Language

VALID = "valid"  # its labels may change on a finished run, as --valid may

_HELD_OUT = "it is held out, or goes with what is"
_TRAINING = "labels"  # the stem of the files for AUDIO


def by_text(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """Return the utterances that have text, and those that lack it."""
    has_text = corpus.text_lengths() > 0
    return corpus[has_text], corpus[~has_text]


def in_hours(seconds: Mapping[str, float]) -> dict[str, float]:
    return {fate: amount / 3600 for fate, amount in seconds.items()}


def describe_labels(labels: Labels) -> str:
    return describe_hours(in_hours({"kept": labels.seconds, **labels.lost_seconds}))


class Teaching:
    """What `--teacher` does in one command. A run that has begun keeps the labels that it had."""

    def __init__(
        self,
        flag: str | None,
        language: str | None,
        machines: WorkerSettings,
        run_folder: Folder,
        open_work: Callable[[], Workspace],
        listener: Listener,
    ) -> None:
        self.language = language  # that was given, or else the one that the teacher found
        self._flag = flag
        self._machines = machines
        self._folder = run_folder
        self._open_work = open_work
        self._listener = listener
        self._training_record: CutsRecord | None = None

    @property
    def is_outside(self) -> bool:
        """Whether there is a teacher from the start, and not only once a first model is trained."""
        return self._flag not in (None, SELF)

    @property
    def is_self(self) -> bool:
        return self._flag == SELF

    def is_by(self, model: str) -> bool:
        return bool(self._flag and open_folder(self._flag) == open_folder(model))

    def _find(self) -> Teacher:
        assert self._flag
        return find_teacher(self._flag, self.language, self._listener)

    def _earlier(self, untranscribed: Corpus, stem: str) -> CutsRecord:
        record = CutsRecord.read(self._folder, f"{stem}.json")
        advice = "restore that, or choose another --out"
        require(
            record and record.texts == transcripts_digest(untranscribed),
            f"{self._folder} was started with other audio or transcripts; {advice}",
        )
        assert record
        assert record.labelling
        assert self._flag
        earlier = record.labelling
        is_same = earlier.teacher in (self._flag, open_folder(self._flag).url)
        require(
            is_same or (self.is_outside and self._find().digest == earlier.digest),
            f"{self._folder} was started with --teacher {earlier.teacher}; {advice}",
        )
        return record

    def _new(
        self, untranscribed: Corpus, teacher: Teacher, others: Iterable[Utterance], stem: str
    ) -> CutsRecord:
        work = self._open_work()
        role = stem.replace(_TRAINING, "untranscribed")
        labels = label_recordings(untranscribed, teacher, self._machines, work, others, role)
        parts = {key: [Part.of(row.utterance) for row in rows] for key, rows in labels.parts.items()}
        labelling = Labelling(teacher.name, teacher.digest, labels.language, labels.lost_seconds)
        record = CutsRecord(transcripts_digest(untranscribed), parts, labelling)
        manifest = manifest_bytes([row for row in labels.rows() if fits_manifest(row.utterance)])
        path = write_listing(self._folder, stem, manifest.decode(), suffix=".tsv")
        work.note(f"{path} has the model-labelled text. {describe_labels(labels)}")
        return record

    def _labelled(
        self, corpus: Corpus, find: Callable[[], Teacher], others: Iterable[Utterance], stem: str
    ) -> Corpus:
        transcribed, untranscribed = by_text(corpus)
        is_trained_on = not stem.endswith(VALID)
        if is_trained_on and read_run(self._folder):
            record = self._earlier(untranscribed, stem)
        else:
            record = self._new(untranscribed, find(), chain(transcribed, others), stem)
            if is_trained_on:
                record.write(self._folder, f"{stem}.json")
        assert record.labelling
        if record.labelling.language and not self.language:
            self.language = str(Language.parse(record.labelling.language))
        if stem == _TRAINING:
            self._training_record = record
        return record.apply(corpus)

    def label(self, corpus: Corpus, others: Iterable[Utterance] = (), flag: str | None = None) -> Corpus:
        """With an outside teacher, put model-labelled parts in the place of each utterance that lacks text.

        Audio that the `others` have too is not labelled. `flag` names the corpus's, if it is not AUDIO.
        """
        if not self.is_outside:
            return corpus
        if not by_text(corpus)[1]:
            self._listener(Notice(f"--teacher is not used for {corpus.name}, which all has text"))
            return corpus
        labelled = self._labelled(corpus, self._find, others, f"{_TRAINING}_{flag}" if flag else _TRAINING)
        require(labelled, f"{self._flag} found no speech that it could label in {corpus.name}")
        return labelled

    def label_by_first_model(self, untranscribed: Corpus, model: str, others: Iterable[Utterance]) -> Corpus:
        """Return the parts that the Vosk model of `--teacher self` is sure of."""
        return self._labelled(untranscribed, lambda: VoskTeacher.of(model, SELF), others, _TRAINING)

    def hours(self, training: Surveyed) -> dict[str, float]:
        """Add up the audio that a teacher was given: what was trained on, and the rest by why it was not."""
        seconds: dict[str, float] = defaultdict(float)
        labelled = training.corpus[training.corpus.is_model_labelled()]
        if (record := self._training_record) and record.labelling:
            seconds.update(record.labelling.lost_seconds)
            keys = set(labelled.keys())
            for part in chain.from_iterable(record.parts.values()):
                if part.key not in keys:
                    seconds[_HELD_OUT] += part.end - part.start
        reasons = left_out_labels(self._folder)
        for key in labelled.keys():  # noqa: SIM118
            seconds[reasons.get(key, TRAINED_ON)] += training.facts[key].seconds
        return in_hours({TRAINED_ON: 0.0, **seconds}) if seconds else {}


def texts_for_language_model(training: Corpus, run_folder: Folder) -> Corpus:
    """Leave out the labels that the audio belied, and a first model's, which would only echo its own text."""
    if not training.is_model_labelled().any():
        return training
    left_out = left_out_labels(run_folder)

    def is_wanted(utterance: Utterance) -> bool:
        return not utterance.teacher or (utterance.teacher != SELF and utterance.key not in left_out)

    return training.where(is_wanted) or training
