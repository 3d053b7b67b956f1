"""The model that a run starts from."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from components.backends.reference import Backend
from components.formats import config, files, xconfig
from components.formats.nnet3 import Model
from components.formats.transition_model import TransitionModel
from components.graph.network import Network
from components.layers.base.options import numbered_lines
from components.planner.minibatch import Minibatch
from components.training.lda import build_network
from runner.data.dataset import Dataset
from runner.settings import Settings
from runner.training import fine_tuning
from storage.errors import InputError, blame
from storage.kaldi.specifiers import existing_folder

_LDA_FRAMES = 4_000_000


@dataclass(frozen=True)
class InitialModel:
    """The model to start from. Until its LDA is estimated, a network has placeholders for it."""

    network: Network
    transitions: TransitionModel | None
    digest: str
    text: str | None  # the description, unless the model is a trained one


def read_initial_model(settings: Settings) -> InitialModel:
    if settings.init:
        model = files.load_model(settings.init)
        network, text = model.network, None
        if settings.new_output_dim:
            network = fine_tuning.with_new_output(network, settings.new_output_dim)
        inherited = None if settings.new_output_dim else model.transitions
        digest = hashlib.sha256(files.model_bytes(Model(network))).hexdigest()
    else:
        assert settings.network
        text, inherited = files.read_network_text(settings.network), None
        with blame(settings.network):
            network = _outline(text, settings.seed)
        # Not of the text, so that a comment may change, nor of the random start, which NumPy may draw anew.
        outline = [*map(str, network.nodes.values()), *(str(c.info()) for c in network.components.values())]
        digest = hashlib.sha256("\n".join(outline).encode()).hexdigest()
    network.context()
    transitions, objective = _transitions(settings, network, inherited), settings.training_objective
    objective.check_output(objective.trainable(network))
    return InitialModel(network, transitions, digest, text)


def _outline(text: str, seed: int) -> Network:
    lines = list(numbered_lines(text))
    if not any(line.split()[0] == "fixed-affine-layer" for _, line in lines):
        return files.network_from_text(text, seed)
    return config.build_network(xconfig.expand(lines, lambda missing: None), np.random.default_rng(seed))


def _transitions(
    settings: Settings, network: Network, inherited: TransitionModel | None
) -> TransitionModel | None:
    path = settings.transition_model or settings.training_objective.transition_model()
    if (
        not path
        and (alignments := existing_folder(settings.train_targets))
        and alignments.exists("final.mdl")
    ):
        path = alignments.url_of("final.mdl")
    transitions = files.load_transition_model(path) if path else inherited
    if transitions and transitions.pdf_count != network.dims["output"]:
        raise InputError(
            f"{path or settings.init} has {transitions.pdf_count} pdfs, but the network has"
            f" {network.dims['output']} outputs" + "; see --new-output-dim" * bool(settings.init)
        )
    return transitions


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
