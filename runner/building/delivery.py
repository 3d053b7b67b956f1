"""From a finished training run to the Vosk model and `lang`, and their place in run.json."""

from collections.abc import Sequence

from components.formats.vosk_folder import newer_path
from runner.building import method
from runner.building.basis import Basis
from runner.building.graph import Vocabulary, make_vocabulary
from runner.building.inputs import Inputs
from runner.building.language import Language, of_sentences
from runner.building.request import Request
from runner.building.scoring import score
from runner.cluster.digests import files_stamp
from runner.cluster.stage import digest_of
from runner.events import Listener, Notice, RunError, StageStarted
from runner.recognition.errors import Errors
from runner.recognition.model_files import ModelFiles, write_model
from runner.recognition.packaging import with_own_graph
from runner.runs.run_folder import Record, write_run
from runner.targets.tree_folder import TreeFolder
from storage.audio.spans import Clip
from storage.io.folder import Folder
from storage.io.streams import file_stamp

_USELESS_WER, _USELESS_CER = 70, 50
_POOR_WER = 50


def _stamp(request: Request, inputs: Inputs) -> str | None:
    """Of what the graph and its score depend on."""
    held_out = [(clip.span, clip.text, file_stamp(clip.span.recording.path)) for clip in inputs.held_out]
    paths = filter(None, [request.folder.url_of("final.mdl"), request.lm])
    return files_stamp(paths, digest_of(inputs.dictionary.words, held_out))


def _of_transcripts(request: Request, clips: Sequence[Clip]) -> Language:
    return of_sentences(request.audio, (str(clip.text).split() for clip in clips))


def _model(
    request: Request, inputs: Inputs, language: Language, scratch: Folder, listener: Listener
) -> tuple[Vocabulary, ModelFiles]:
    basis = Basis.read(request.folder)
    vocabulary = make_vocabulary(basis, inputs.dictionary, language, not request.lm, listener)
    listener(StageStarted(f"making a graph of {len(vocabulary.words) - 1:,} words"))
    vocabulary.write_graph(TreeFolder(request.folder, "final.mdl").hmms, scratch)
    scratch.write("mfcc.conf", method.features_conf(basis.sample_rate))
    return vocabulary, with_own_graph(request.out, scratch, scratch.url_of("mfcc.conf"), basis.phones.edges)


def check_lexicon(inputs: Inputs, basis: Basis) -> None:
    """For a model that is trained."""
    known = {*basis.silences, *basis.sounds, *basis.unheard}
    inputs.dictionary.check_phones(known, "the model was trained without")


def _judge(request: Request, inputs: Inputs, language: Language, errors: Errors, listener: Listener) -> None:
    if errors.wer >= _USELESS_WER and errors.cer >= _USELESS_CER and not request.flags.get("allow-worse"):
        raise RunError(
            f"the model gets {errors.wer:.1f}% of the held-out words wrong, and {errors.cer:.1f}% of their"
            " letters, so it is not written. Check that the transcripts, the lexicon and the language model"
            " match the audio, or bring more of it. To have it all the same, run again with --allow-worse"
        )
    if errors.wer >= _POOR_WER:
        unknown = sum(word not in language.words for c in inputs.held_out for word in str(c.text).split())
        cause = f": the language model lacks {unknown:,} of {errors.words:,} held-out words" * bool(unknown)
        listener(Notice(f"the WER is high{cause}", "wer"))


def deliver(request: Request, inputs: Inputs, work: Folder, run: Record, listener: Listener) -> None:
    """Vosk tries the model before any of it is written."""
    out, target, stamp, scratch = request.folder, request.target, _stamp(request, inputs), work / "graph"
    earlier = run.get("build", {})
    if stamp and earlier.get("stamp") == stamp and all(map(out.exists, earlier["files"])):
        listener(Notice(f"{target} is up to date"))
        return
    language = inputs.language or _of_transcripts(request, inputs.training)
    vocabulary, files = _model(request, inputs, language, scratch, listener)
    errors, findings = score(files, inputs.held_out, request.address, listener)
    _judge(request, inputs, language, errors, listener)
    if not (request.lm or request.valid):  # the held-out sentences have served, and their words are wanted
        language = _of_transcripts(request, [*inputs.training, *inputs.held_out])
        vocabulary, files = _model(request, inputs, language, scratch, lambda event: None)
    listener(StageStarted(f"writing {target}"))
    run.pop("build", None)
    write_run(out, run)
    target.delete(newer_path("final.mdl"))
    lang = vocabulary.write_lang(out / "lang")
    write_model(files, target)
    names = [*(f"vosk/{name}" for name in files), *(f"lang/{name}" for name in lang)]
    run["build"] = {"stamp": stamp, "files": names, **findings}
    run["result"] |= {"valid_wer": errors.wer, "valid_cer": errors.cer}
    write_run(out, run)
    work.delete("graph")
