"""`descant adapt`: from a Vosk model and transcribed audio to a better Vosk model."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from components.formats.files import load_model
from components.formats.lexicon_file import read_entries, with_entries
from components.formats.vosk_folder import VoskFolder
from components.hmm.lexicon import Lexicon
from experiments.progress import Display
from experiments.session import run_experiment
from runner.adaptation import choice, material, method, supervision
from runner.adaptation.choice import HeldOut, Score
from runner.adaptation.new_graph import with_new_graph
from runner.adaptation.original import Original
from runner.cluster.connection import cluster_address
from runner.events import Listener, Notice, RunError, Stage
from runner.recognition.model_files import files_in, write_model
from runner.settings import Settings
from runner.training.run_folder import Record, check_no_foreign_files, read_run, write_run
from runner.training.scratch import Scratch
from storage.audio.clips import Clip
from storage.errors import require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import check_readable, file_stamp

MODEL_FOLDER = "vosk"
MISSING_WORDS = "missing_words.txt"


@dataclass(frozen=True)
class Request:
    model: str
    audio: str
    out: str
    valid: str | None
    keep: str | None
    lexicon: str | None
    lm: str | None
    lm_weight: float
    strength: float
    allow_commands: bool
    flags: Mapping[str, Any]  # of `descant train`

    def settings(self, work: Folder, frames: int) -> Settings:
        places = {
            "train": work.url_of("features"),
            "lat-dir": work.url_of("lattices"),
            "chain-dir": work.url_of("chain"),
        }
        own = {"init": self.model, "out": self.out, **places}
        return Settings.parse(method.training_settings(frames, self.strength) | own | dict(self.flags))


@dataclass(frozen=True)
class Inputs:
    original: Original
    lexicon: Lexicon
    training: list[Clip]
    held_out: HeldOut
    domain: list[list[str]]  # the sentences of --lm
    wording: material.Wording


def _check_out(request: Request, home: VoskFolder, out: Folder) -> None:
    model, target = f"{home.folder.url}/", f"{(out / MODEL_FOLDER).url}/"
    require(
        not (target.startswith(model) or model.startswith(target)),
        f"--out {request.out} would change {request.model}; choose a folder outside it",
    )
    request.settings(out, 1)
    if not (run := read_run(out)):
        check_no_foreign_files(out, has_metrics=False)
    require(
        (run and "adaptation" in run)
        or not ((out / MODEL_FOLDER).names() or (out / MODEL_FOLDER).is_obstructed()),
        f"{out} already holds {MODEL_FOLDER}, which this run did not write; choose another --out",
    )


def _read(request: Request, home: VoskFolder, tell: Listener) -> Inputs:
    """What is quick to check comes before the graph."""
    read = partial(material.read_transcribed, allow_commands=request.allow_commands)
    clips, kept = read(request.audio), read(request.keep) if request.keep else []
    held, clips = (read(request.valid), clips) if request.valid else material.split(request.audio, clips)
    general, kept = material.split(request.keep, kept) if request.keep else ([], [])
    entries = read_entries(request.lexicon) if request.lexicon else []
    if request.lm:
        check_readable(request.lm)

    original = Original.read(home, tell)
    lexicon = original.graph.lexicon
    if entries:
        lexicon = with_entries(lexicon, entries, original.graph.phone_names())
        tell(
            Notice(f"{request.lexicon} adds {len(lexicon.words) - len(original.graph.lexicon.words):,} words")
        )
    wording = material.Wording(lexicon)
    clips = wording.trainable(request.audio, wording.spelt(clips), tell)
    kept = wording.trainable(request.keep, wording.spelt(kept), tell) if request.keep else []
    held_out, domain = (
        HeldOut(wording.spelt(held), wording.spelt(general)),
        wording.sentences(request.lm) if request.lm else [],
    )
    require(
        any(clip.text for clip in held_out.own),
        "the held-out utterances have no words; give others as --valid",
    )
    return Inputs(original, lexicon, material.training_clips(clips, kept), held_out, domain, wording)


def _list_missing(wording: material.Wording, out: Folder, tell: Listener) -> None:
    if missing := wording.missing:
        out.write(
            MISSING_WORDS, "".join(f"{word} {count}\n" for word, count in missing.most_common()).encode()
        )
        tell(
            Notice(
                f"the model lacks {len(missing):,} words, which are {missing.total():,} of the"
                f" {wording.total:,} in the text: {wording.listed()}."
                f" {out.url_of(MISSING_WORDS)} lists them, and --lexicon adds them"
            )
        )


def _stamp(request: Request, inputs: Inputs) -> str:
    """Of what the choice depends on, beside the training."""
    clips: Sequence[Clip] = [*inputs.held_out.own, *inputs.held_out.general]
    paths = [
        *map(str, files_in(inputs.original.home.folder).values()),
        *(clip.span.recording.path for clip in clips),
    ]
    paths += filter(None, (request.lexicon, request.lm))
    described = (
        [(clip.span, clip.text) for clip in clips],
        list(map(file_stamp, paths)),
        request.lm_weight,
        request.strength,
    )
    return hashlib.sha256(ascii(described).encode()).hexdigest()


def _figures(score: Score) -> Record:
    general = {"keep_wer": score.general.wer} if score.general.words else {}
    return {"wer": score.own.wer, "cer": score.own.cer, **general}


def _choose(
    request: Request, inputs: Inputs, before: Score, work: Folder, run: Record, tell: Listener
) -> None:
    """Try mixtures of the trained model and the original in Vosk, and deliver the best."""
    original, out, stamp = inputs.original, open_folder(request.out), _stamp(request, inputs)
    model_name, target = original.home.path("final.mdl"), out / MODEL_FOLDER
    if run.get("adaptation", {}).get("stamp") == stamp and all(
        map(target.exists, run["adaptation"]["files"])
    ):
        return
    files, is_rebuilt = files_in(original.home.folder), bool(request.lexicon or request.lm)
    if is_rebuilt:
        files = with_new_graph(
            original, inputs.lexicon, inputs.domain, request.lm_weight, work / "graph", tell
        )
    trained, shares = (
        load_model(out.url_of("final.mdl")).network.weights,
        method.shares(request.strength) + [0.0] * is_rebuilt,
    )
    candidates = {}
    for share in shares:
        work.write(name := f"mixtures/{share:g}.mdl", choice.mixture(original.model, trained, share))
        candidates[f"the mixture {share:g}"] = files | {model_name: work.url_of(name)}
    address = cluster_address(run["settings"]["address"])
    scores = choice.score(candidates, inputs.held_out, address, "trying mixtures with the original", tell)
    tried = ", ".join(
        f"{score.own.wer:.1f}% at {share:g}" for share, score in zip(shares, scores, strict=True)
    )
    tell(Notice(f"held-out WER by the adapted model's share: {tried}"))
    if (best := choice.best_of(scores, before, may_tie=is_rebuilt)) is None:
        raise RunError(
            f"nothing beats the original, whose held-out WER is {before.own.wer:.2f}%, so no model is"
            " written. Check that the transcripts match the audio, or bring more of the speech"
            " that the model gets wrong"
        )
    tell(Stage(f"writing {target}"))
    chosen = list(candidates.values())[best]
    run["adaptation"] = {
        "stamp": None,
        "files": list(chosen),
        "share": shares[best],
        "words": before.own.words,
    }
    write_run(out, run)
    out.delete(MODEL_FOLDER)
    write_model(chosen, target)
    run["adaptation"]["stamp"] = stamp
    run["result"] |= {f"valid_{name}_before": value for name, value in _figures(before).items()}
    run["result"] |= {f"valid_{name}": value for name, value in _figures(scores[best]).items()}
    write_run(out, run)
    work.delete("mixtures")
    work.delete("graph")


def adapt(request: Request) -> Record:
    """Returns the run's record. The same request resumes it."""
    home, out = VoskFolder(request.model), open_folder(request.out)
    _check_out(request, home, out)
    address = cluster_address(request.flags.get("address"))
    with Display() as tell:
        inputs = _read(request, home, tell)
    work = Scratch(out / "data", is_unmarked=False).claim("adaptation")
    with work.lock():
        with Display() as tell:
            _list_missing(inputs.wording, out, tell)
            original, lexicon, clips = inputs.original, inputs.lexicon, inputs.training
            (before,) = choice.score(
                {request.model: files_in(home.folder)}, inputs.held_out, address, "scoring the original", tell
            )
            tell(
                Notice(f"the original's WER is {before.own.wer:.2f}%, on {before.own.words:,} held-out words")
            )
            store = supervision.make_features(
                original, request.audio, clips, work / "features", address, tell
            )
            supervision.align(original, lexicon, clips, store, work / "lattices", address, tell)
            supervision.make_chain_folder(original, lexicon, work / "lattices", work / "chain", tell)
        settings = request.settings(work, int(store.rows.sum()))
        return run_experiment(settings, conclude=partial(_choose, request, inputs, before, work))
