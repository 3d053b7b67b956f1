"""Writing the finished Vosk model into the run's folder, and its scores into run.json."""

from collections.abc import Iterable, Mapping

from components.language.dictionary import Dictionary
from runner.cluster.digests import digest_of, files_digest
from runner.cluster.stage import Notes, Receipt, Stage
from runner.pipeline.graph import CANDIDATES
from runner.pipeline.workspace import Workspace
from runner.recognition.model_files import ModelFiles, is_network, write_model
from runner.runs.run_folder import Record, check_no_foreign_files, read_run, write_run
from storage.corpus.corpus import Corpus
from storage.errors import require
from storage.io.folder import Folder
from storage.io.streams import file_stamp

VOSK = "vosk"  # folders of the run
LANG = "lang"


class Publication(Stage):
    """The last stage. Its receipt is a section of run.json, since the workspace may be deleted.

    Its files need only exist, since users edit them.
    """

    def __init__(
        self, run_folder: Folder, run: Record, section: str, folder: Folder, inputs: str | None
    ) -> None:
        super().__init__(folder, section, inputs)
        self._run_folder = run_folder
        self._run = run

    @classmethod
    def of_build(
        cls, run_folder: Folder, run: Record, dictionary: Dictionary, lm: str | None, held_out: Corpus
    ) -> "Publication":
        """A built model's graph and score depend on these. `held_out` is normalised."""
        utterances = [
            (utterance.span, utterance.text, file_stamp(str(utterance.audio))) for utterance in held_out
        ]
        paths = filter(None, [run_folder.url_of("final.mdl"), lm])
        return cls(
            run_folder, run, "build", run_folder, files_digest(paths, digest_of(dictionary.words, utterances))
        )

    @classmethod
    def of_adaptation(
        cls,
        run_folder: Folder,
        run: Record,
        paths: Iterable[str | None],
        held_out: Iterable[Corpus],
        *values: float,
    ) -> "Publication":
        """The choice of a mixture depends on the training, and these files, normalised corpora and values."""
        utterances = [utterance for corpus in held_out for utterance in corpus]
        all_paths = [*paths, *(str(utterance.audio) for utterance in utterances)]
        stamps = [file_stamp(path) if path else None for path in all_paths]
        inputs = digest_of([(utterance.span, utterance.text) for utterance in utterances], stamps, *values)
        return cls(run_folder, run, "adaptation", run_folder / VOSK, inputs)

    def receipt(self) -> Receipt | None:
        section = self._run.get(self.name)
        return Receipt(section["stamp"], dict.fromkeys(section["files"]), notes=section) if section else None

    def publish(self, files: ModelFiles, notes: Notes, scores: Mapping[str, float], work: Workspace) -> None:
        """Replace the published files. `notes` go into the receipt, and `scores` into the run's result."""
        work.start(f"writing {self._run_folder / VOSK}")
        earlier = self.receipt()
        earlier_names = list(earlier.files) if earlier else []
        # From here on, the files are known to be this run's, and to be unfinished.
        self._write_section({"stamp": None, "files": list(dict.fromkeys([*files, *earlier_names]))})
        for name in {*files, *earlier_names}:
            if is_network(name) or name not in files:  # without a network, Vosk refuses a half-written folder
                self.folder.delete(name)
        write_model(files, self.folder)
        self._run["result"] |= scores
        self._write_section({"stamp": self.inputs, "files": list(files), **notes})
        work.folder.delete(CANDIDATES)

    def _write_section(self, section: Record) -> None:
        self._run[self.name] = section
        write_run(self._run_folder, self._run)


def inside(subfolder: str, files: ModelFiles) -> dict[str, str | bytes]:
    return {f"{subfolder}/{name}": source for name, source in files.items()}


def check_room_to_adapt(run_folder: Folder, original: Folder) -> None:
    """Refuse a run folder where publishing would change the original, or replace what no adaptation wrote."""
    target = run_folder / VOSK
    overlaps = f"{target.url}/".startswith(f"{original.url}/") or f"{original.url}/".startswith(
        f"{target.url}/"
    )
    require(not overlaps, f"--out {run_folder} would change {original}; choose a folder outside it")
    run = read_run(run_folder)
    if not run:
        check_no_foreign_files(run_folder, has_metrics=False)
    is_free = (run and "adaptation" in run) or not (target.names() or target.is_obstructed())
    require(is_free, f"{run_folder} already holds vosk, which this run did not write; choose another --out")
