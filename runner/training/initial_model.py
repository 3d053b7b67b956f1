"""The model that a run starts from."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from components.backends.reference import Backend
from components.formats import config, files, xconfig
from components.formats.model_folder import ModelFolder
from components.formats.nnet3 import Model
from components.hmm.transition_model import TransitionModel
from components.layers.base.options import numbered_lines
from components.network.network import Network
from components.planner.minibatch import Minibatch
from components.training.lda import build_network
from runner.data.dataset import Dataset
from runner.inference.trees import Numbering, check_same_tree
from runner.settings import Settings
from runner.training import fine_tuning
from storage.errors import InputError, error_context
from storage.io.folder import Folder

_LDA_FRAMES = 4_000_000


@dataclass(frozen=True)
class InitialModel:
    """The model to start from. Until its LDA is estimated, a network has placeholders for it."""

    network: Network
    transitions: TransitionModel | None
    digest: str
    text: str | None  # the description, unless the model is a trained one or builds on one
    folder: ModelFolder | None  # of a trained one
    tree_folders: list[Folder]  # where its tree may be, the likeliest first


def read_initial_model(settings: Settings) -> InitialModel:
    folder, text, inherited = None, None, None
    if settings.init:
        folder = ModelFolder(settings.init)
        model = files.load_model(folder.path)
        network = model.network
        if settings.new_output_dim:
            network = fine_tuning.with_new_output(network, settings.new_output_dim)
        else:
            inherited = model.transitions
        digest = hashlib.sha256(files.model_bytes(Model(network))).hexdigest()
    else:
        assert settings.network
        text = files.read_network_text(settings.network)
        folder = ModelFolder(settings.existing_model) if settings.existing_model else None
        existing = files.load_model(folder.path).network if folder else None
        with error_context(settings.network):
            network = (
                files.network_from_text(text, settings.seed, existing)
                if existing
                else outline(text, settings.seed)
            )
        # Not of the text, so that a comment may change, nor of the random start, which NumPy may draw anew.
        lines = [*map(str, network.nodes.values()), *(str(c.info()) for c in network.components.values())]
        trained = files.model_bytes(Model(existing)) if existing else b""
        digest, text = (
            hashlib.sha256("\n".join(lines).encode() + trained).hexdigest(),
            None if existing else text,
        )
    network.context()
    own = (
        Numbering.of_model(folder, inherited)
        if folder and settings.init and not settings.new_output_dim
        else None
    )
    numberings, objective = _numberings(settings, own, network.dims["output"]), settings.training_objective
    objective.check_output(objective.trainable(network))
    transitions = numberings[0].transitions if numberings and numberings[0] is not own else inherited
    trees = [numbering.folder for numbering in numberings if numbering.folder] if transitions else []
    return InitialModel(network, transitions, digest, text, folder, trees)


def outline(text: str, seed: int) -> Network:
    """With placeholders for the matrices that are still to be estimated."""
    lines = list(numbered_lines(text))
    if not any(line.split()[0] == "fixed-affine-layer" for _, line in lines):
        return files.network_from_text(text, seed)
    return config.build_network(xconfig.expand(lines, lambda missing: None), np.random.default_rng(seed))


def _numberings(settings: Settings, own: Numbering | None, outputs: int) -> list[Numbering]:
    """Of all the inputs, which must agree. The first is the one to save the model with."""
    objective = settings.training_objective
    paths = filter(None, (settings.transition_model, objective.transition_model()))
    found = list(
        filter(None, [*map(Numbering.of_file, paths), objective.numbering(settings.train_targets), own])
    )
    advice = ". For another tree, give the model a new output layer with --new-output-dim" if own else ""
    if found and (transitions := found[0].transitions) and transitions.pdf_count != outputs:
        raise InputError(
            f"{found[0].name} has {transitions.pdf_count} pdfs, but the network has {outputs} outputs{advice}"
        )
    check_same_tree([*found, objective.numbering(settings.valid_targets)], advice)
    return found


def estimate_transforms(
    initial: InitialModel, settings: Settings, dataset: Dataset
) -> tuple[Network, dict[str, np.ndarray]]:
    """The network with its LDA estimated from the data, and the matrices that were estimated."""
    if initial.text is None:
        return initial.network, {}

    def examples(context: tuple[int, int]) -> Iterator[Minibatch]:
        for draw in dataset.sampler.draws(dataset.subset(_LDA_FRAMES)):
            batch = dataset.minibatch(Backend(), draw, context, "ivector" in initial.network.inputs)
            yield replace(batch, supervision=dataset.chunks.frame_labels(batch.supervision))

    return build_network(initial.text, settings.seed, examples)
