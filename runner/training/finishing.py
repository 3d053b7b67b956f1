"""The finished model, with what Kaldi's mkgraph.sh and decode.sh expect beside it."""

import io
import time

import numpy as np

from components.formats.files import model_bytes
from components.formats.nnet3 import Model
from components.graph.network import Network
from components.graph.weights import Weights
from runner.data.features import CMVN_OPTIONS, beside
from runner.schedule import DropoutSchedule
from runner.settings import Settings
from runner.training.checkpoint import Checkpoints, RunState
from runner.training.defaults import Choices
from runner.training.preparation import PreparedRun
from runner.training.run_folder import Record
from runner.workers.scoring import Scoring
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import is_command
from storage.kaldi.specifiers import existing_folder, is_specifier
from storage.kaldi.wire import Writer


def write_matrix(folder: Folder, name: str, matrix: np.ndarray) -> None:
    stream = io.BytesIO()
    Writer.open(stream, True).matrix(matrix)
    folder.write(name, stream.getvalue())


def as_saved(network: Network, weights: Weights, choices: Choices) -> Network:
    """The network with these weights, and the rates and dropout of the last round."""
    network.weights.assign(weights)
    for component in network.components.values():
        component.set_learning_rate(choices.final_lr)
        if choices.dropout_schedule:
            component.set_dropout(DropoutSchedule.parse(choices.dropout_schedule).at(1.0))
    return network


def finish(
    run: PreparedRun, network: Network, state: RunState, checkpoints: Checkpoints, scoring: Scoring
) -> Record:
    """Combine the last models, and write the final one. Returns the `result` of run.json."""
    earlier = (checkpoints.candidate(number, state.model) for number in reversed(state.candidates))
    weights, combined = scoring.combine(state.model, filter(None, earlier))
    weights = scoring.calibrate(weights)
    model = Model(as_saved(network, weights, run.choices), run.initial.transitions)
    model = run.settings.training_objective.finish(model, weights, scoring)
    scores = scoring.validate(weights) if "valid" in run.datasets else {}
    return {
        "model": _write_model(run.folder, model, run.settings, run.cmvn),
        "finished": time.time(),
        "rounds": state.round,
        "combined": combined,
        **{f"valid_{name}": value for name, value in scores.items()},
    }


def _write_model(folder: Folder, model: Model, settings: Settings, cmvn: str) -> str:
    """Returns the name of the file to decode with."""
    folder.write("cmvn_opts", f"{CMVN_OPTIONS[cmvn]}\n".encode())
    if (stride := settings.stride) > 1:
        folder.write("frame_subsampling_factor", f"{stride}\n".encode())
    # The tree must be the one that goes with the transition model, so only that folder is asked.
    objectives_own = settings.training_objective.transition_model()
    origins = [
        beside(objectives_own) if objectives_own else None,
        beside(settings.transition_model) if settings.transition_model else None,
        existing_folder(settings.train_targets),
        beside(settings.init) if settings.init and not settings.new_output_dim else None,
    ]
    origin = next(filter(None, origins), None)
    _copy(origin if model.transitions else None, folder, "tree", "phones.txt")
    if "ivector" in model.network.inputs and not (is_specifier(settings.train) or is_command(settings.train)):
        _copy(open_folder(settings.train), folder, "final.ie.id")
    folder.write("final.raw", model_bytes(Model(model.network)))
    if not model.transitions:
        return "final.raw"
    folder.write("final.mdl", model_bytes(model))
    return "final.mdl"


def _copy(origin: Folder | None, folder: Folder, *names: str) -> None:
    for name in names:
        if origin and origin.exists(name):
            folder.write(name, origin.read(name))
