"""Steps that `build` and `adapt` share: from their lists to speech that has text, and is split."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from runner.pipeline.label import VALID, Teaching, by_text
from runner.pipeline.read import CorpusReader, Sources
from runner.pipeline.self_training import FIRST
from runner.pipeline.split import without_copies_of
from runner.pipeline.survey import survey
from runner.pipeline.workspace import Workspace
from runner.teachers.vosk import VoskTeacher
from storage.corpus.corpus import NO_TEXT, Corpus
from storage.corpus.reading import MissingTranscriptError
from storage.corpus.splitting import HeldOutUnit, Split, with_more_training
from storage.errors import InputError, require
from storage.io.folder import Folder

# Takes the speech to train on, that to judge by, and a run folder. Returns the path of a Vosk model.
FirstRecipe = Callable[[Corpus, Corpus, str], str]


class GivenAudio(NamedTuple):
    """A command's AUDIO, --valid and --keep."""

    corpus: Corpus
    valid: Corpus | None
    keep: Corpus | None
    untranscribed: Corpus  # the rest of AUDIO, which waits for the first model of `--teacher self`

    @classmethod
    def read(
        cls,
        audio: Sources,
        valid: Sources | None,
        keep: Sources | None,
        reader: CorpusReader,
        teaching: Teaching,
    ) -> "GivenAudio":
        def read_other(source: Sources | None) -> Corpus | None:
            if source is None:
                return None
            other = reader.read_for_training(source, may_lack_text=teaching.is_outside)
            lacking = other[other.text_lengths() == NO_TEXT]
            if lacking and by_text(other)[0]:
                raise InputError(
                    f"{lacking[0].label} has no transcript. What is scored must have text throughout, or none"
                )
            return other

        try:
            corpus = reader.read_for_training(audio, may_lack_text=teaching.is_outside or teaching.is_self)
        except MissingTranscriptError as error:
            raise InputError(f"{error}. With --teacher, a model writes what is missing") from None
        untranscribed = Corpus()
        if teaching.is_self:
            corpus, untranscribed = by_text(corpus)
            require(corpus, f"--teacher self learns from transcripts first, and {corpus.name} has none")
            require(
                untranscribed, f"--teacher self has nothing to label, since all of {corpus.name} has text"
            )
        return cls(corpus, read_other(valid), read_other(keep), untranscribed)

    def check_for_adapting(self, teaching: Teaching, model: str) -> None:
        """Refuse now what would fail only once a model is trained."""
        if teaching.is_self:
            VoskTeacher.of(model)
        elif teaching.is_by(model):
            require(
                by_text(self.valid or self.corpus)[0],
                f"no model can agree with {model} better than it does itself. To adapt it on its own labels,"
                " give true transcripts as --valid",
            )

    def labelled(self, teaching: Teaching) -> "GivenAudio":
        """Have any outside teacher label what lacks text. The long work comes last."""
        valid = self.valid
        keep = self.keep
        # Among transcripts, an empty one says that nothing is spoken.
        if valid and not by_text(valid)[0]:
            valid = teaching.label(valid, flag=VALID)
        if keep and not by_text(keep)[0]:
            keep = teaching.label(keep, flag="keep")
        corpus = teaching.label(self.corpus, chain(self.valid or (), self.keep or ()))
        return self._replace(corpus=corpus, valid=valid, keep=keep)

    def self_labelled(
        self, split: Split, train_first: FirstRecipe, teaching: Teaching, run_folder: Folder, work: Workspace
    ) -> tuple[Split, str]:
        """Train a first model, and add what it labels to the training side. Returns its path too."""
        training = split.training
        if split.unit is not HeldOutUnit.GIVEN:  # the first run would take a copy for the user's mistake
            held_out = survey(split.held_out, "held-out", work)
            transcribed = survey(training, "transcribed", work)
            training = without_copies_of(held_out, transcribed, work.silenced()).corpus
        work.start(f"training on the transcripts alone, in {run_folder / FIRST}")
        model = train_first(training, split.held_out, (run_folder / FIRST).url)
        others = chain(self.corpus, self.valid or (), self.keep or ())
        labelled = teaching.label_by_first_model(self.untranscribed, model, others)
        return with_more_training(split, labelled), model
