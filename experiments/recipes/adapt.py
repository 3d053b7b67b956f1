"""`descant adapt`: from a Vosk model and transcribed audio to a better Vosk model."""

from contextlib import nullcontext
from functools import partial

from components.formats.vosk_folder import VoskFolder
from experiments.progress import Display
from experiments.session import Session
from runner.adaptation import choice, delivery, method, supervision
from runner.adaptation.inputs import Inputs, read_inputs
from runner.adaptation.request import Request
from runner.cluster.connection import connect
from runner.cluster.processes import keeping_processes
from runner.events import Listener, Notice
from runner.features.clip_features import make_features
from runner.recognition.model_files import files_in
from runner.runs.run_folder import Record
from runner.runs.scratch import Scratch
from runner.settings import Settings
from storage.io.folder import Folder


def _settings(request: Request, work: Folder, frames: int, size: method.WeightSize) -> Settings:
    made = {"train": "features", "lat-dir": "lattices", "chain-dir": "chain"}
    places = {
        "init": request.model,
        "out": request.out,
        **{flag: work.url_of(own) for flag, own in made.items()},
    }
    return Settings.parse(
        {**method.training_settings(frames, size, request.strength), **places, **request.flags}
    )


def _score_original(request: Request, inputs: Inputs, listener: Listener) -> choice.Score:
    original = {request.model: files_in(inputs.original.home.folder)}
    (score,) = choice.score(original, inputs.held_out, request.address, "scoring the original", listener)
    listener(Notice(f"the original's WER is {score.own.wer:.2f}%, on {score.own.words:,} held-out words"))
    return score


def _prepare(request: Request, inputs: Inputs, work: Folder, listener: Listener) -> Settings:
    original, lexicon, clips, address = inputs.original, inputs.lexicon, inputs.training, request.address
    store = make_features(original.front_end, request.audio, clips, work / "features", address, listener)
    settings = _settings(request, work, int(store.rows.sum()), method.WeightSize.of(original.model.network))
    supervision.align(original, lexicon, clips, store, work / "lattices", settings, listener)
    supervision.make_chain_folder(original, lexicon, work / "lattices", work / "chain", listener)
    return settings


def adapt(request: Request) -> Record:
    """Returns the run's record. The same request resumes it."""
    home, out = VoskFolder(request.model), request.folder
    settings = _settings(request, out, 1, method.WeightSize())  # a bad flag stops it now
    delivery.check_room(request)
    with Display() as listener:
        inputs = read_inputs(request, home, listener)
    work = Scratch(out / "data", is_unmarked=False).claim("adaptation")
    cluster = connect(request.address) if request.address else nullcontext()
    with work.lock(), cluster, keeping_processes(), Session(settings) as session:
        session.warm_up()
        listener = session.display
        inputs.list_missing_words(work, listener)
        before = _score_original(request, inputs, listener)
        settings = _prepare(request, inputs, work, listener)
        return session.train(settings, partial(delivery.deliver, request, inputs, before, work))
