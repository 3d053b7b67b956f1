"""From a finished training run to the new Vosk model, and its place in run.json."""

import hashlib

from components.formats.files import load_model
from runner.adaptation import choice, method
from runner.adaptation.choice import Score
from runner.adaptation.inputs import Inputs
from runner.adaptation.new_graph import with_new_graph
from runner.adaptation.request import Request
from runner.events import Listener, Notice, RunError, StageStarted
from runner.recognition.model_files import ModelFiles, files_in, write_model
from runner.runs.run_folder import Record, check_no_foreign_files, read_run, write_run
from runner.training.run import open_run_folder
from storage.errors import require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import file_stamp

_TRIED_AT_ONCE = 2


def check_room(request: Request) -> None:
    out, target = open_run_folder(request.out), request.target
    ours, theirs = f"{target.url}/", f"{open_folder(request.model).url}/"
    is_apart = not (ours.startswith(theirs) or theirs.startswith(ours))
    require(is_apart, f"--out {request.out} would change {request.model}; choose a folder outside it")
    if not (run := read_run(out)):
        check_no_foreign_files(out, has_metrics=False)
    is_free = (run and "adaptation" in run) or not (target.names() or target.is_obstructed())
    require(is_free, f"{out} already holds vosk, which this run did not write; choose another --out")


def _stamp(request: Request, inputs: Inputs) -> str:
    """Of what the choice depends on, beside the training."""
    clips = [*inputs.held_out.own, *inputs.held_out.general]
    paths = [*files_in(inputs.original.home.folder).values(), request.lexicon, request.lm]
    paths += (clip.span.recording.path for clip in clips)
    stamps = [path and file_stamp(str(path)) for path in paths]
    described = [(clip.span, clip.text) for clip in clips], stamps, request.lm_weight, request.strength
    return hashlib.sha256(ascii(described).encode()).hexdigest()


def _candidates(
    request: Request, inputs: Inputs, scratch: Folder, listener: Listener
) -> dict[float, ModelFiles]:
    """By the trained model's share. With a new graph, the original's network is one too."""
    original, shares = inputs.original, method.shares(request.strength)
    files, trained = files_in(original.home.folder), load_model(request.out).network.weights
    if request.changes_graph:
        files = with_new_graph(original, inputs.lexicon, inputs.domain, request.lm_weight, scratch, listener)
        shares.append(0.0)
    for share in shares:
        scratch.write(f"{share:g}.mdl", choice.mixture(original.model, trained, share))
    return {
        share: files | {original.home.path("final.mdl"): scratch.url_of(f"{share:g}.mdl")} for share in shares
    }


def _scores(
    request: Request, inputs: Inputs, candidates: dict[float, ModelFiles], before: Score, listener: Listener
) -> list[Score]:
    """A few at a time, until they are clearly past the best. Decoding can cost as much as training did."""
    named, scores = [(f"the mixture {share:g}", files) for share, files in candidates.items()], list[Score]()
    for first in range(0, len(named), _TRIED_AT_ONCE):
        some = dict(named[first : first + _TRIED_AT_ONCE])
        scores += choice.score(
            some, inputs.held_out, request.address, "trying mixtures with the original", listener
        )
        best = choice.best_of(scores, before, request.changes_graph)
        if best is not None and scores[-1].cost > scores[best].cost + scores[best].noise:
            break
    return scores


def _figures(score: Score, suffix: str) -> Record:
    general = {"keep_wer": score.general.wer} if score.general.words else {}
    figures = {"wer": score.own.wer, "cer": score.own.cer, **general}
    return {f"valid_{name}{suffix}": value for name, value in figures.items()}


def deliver(
    request: Request, inputs: Inputs, before: Score, work: Folder, run: Record, listener: Listener
) -> None:
    """Try mixtures of the trained model and the original in Vosk, and write the best."""
    out, target, stamp = request.folder, request.target, _stamp(request, inputs)
    earlier = run.get("adaptation", {})
    if earlier.get("stamp") == stamp and all(map(target.exists, earlier["files"])):
        return
    candidates = _candidates(request, inputs, work / "candidates", listener)
    scores = _scores(request, inputs, candidates, before, listener)
    tried = (f"{score.own.wer:.1f}% at {share:g}" for share, score in zip(candidates, scores, strict=False))
    listener(Notice(f"held-out WER by the adapted model's share: {', '.join(tried)}"))
    if (best := choice.best_of(scores, before, may_tie=request.changes_graph)) is None:
        raise RunError(
            f"nothing beats the original, whose held-out WER is {before.own.wer:.2f}%, so no model is"
            " written. Check that the transcripts match the audio, or bring more of the speech"
            " that the model gets wrong"
        )
    listener(StageStarted(f"writing {target}"))
    share, files = list(candidates.items())[best]
    run["adaptation"] = {"stamp": None, "files": list(files), "share": share, "words": before.own.words}
    write_run(out, run)  # from here on, the folder is known to be this run's
    for name in files.keys() | earlier.get("files", []):
        target.delete(name)
    write_model(files, target)
    run["adaptation"]["stamp"] = stamp
    run["result"] |= _figures(before, "_before") | _figures(scores[best], "")
    write_run(out, run)
    work.delete("candidates")
