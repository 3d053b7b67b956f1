"""Testing a guess at CMVN against the statistics that a trained model keeps of its first layer."""

from collections.abc import Iterator, Sequence

import numpy as np

from components.backends.reference import Backend
from components.formats.model_folder import CMVN_OPTIONS
from components.layers.batch_norm import BatchNorm
from components.layers.nonlinear import Relu, SelfRepairing
from components.network.descriptor import node as descriptor_of
from components.network.network import Network, Node
from runner.inference.windows import WindowedInference
from storage.ingest.utterances import UtteranceFeatures, normalised
from storage.kaldi.cmvn import statistics_of

_SAMPLE_FRAMES = 6000
_FRAMES_PER_UTTERANCE = 2000
_FEWEST_FRAMES = 50
# Three models on three corpora of real speech: at most 0.8 when fed rightly, and at least 1.6 when not.
_CLEAR_MISFIT = 0.7
_CLEARLY_BETTER = 0.5


def take_sample(utterances: Iterator[UtteranceFeatures]) -> list[UtteranceFeatures]:
    """Take utterances from the iterator until they make a large enough sample. The rest stay in it."""
    sample = []
    frames = 0
    while frames < _SAMPLE_FRAMES and (utterance := next(utterances, None)) is not None:
        sample.append(utterance)
        frames += len(utterance.features)
    return sample


def _node_with_statistics(network: Network) -> Node | None:
    """Return the first batch-norm after the features that has statistics, or else the first nonlinearity."""
    after_features = {"input"}
    nonlinearities = []
    for node in network.order:
        if node.input and after_features.intersection(node.input.nodes()):
            after_features.add(node.name)
            component = network.components.get(node.component)
            if isinstance(component, BatchNorm) and component.count:
                return node
            if isinstance(component, SelfRepairing) and component.count and len(component.mean_value):
                nonlinearities.append(node)
    return nonlinearities[0] if nonlinearities else None


def _up_to(network: Network, node: Node) -> Network:
    """Return the layers that compute what the node keeps statistics of.

    That is a batch-norm's input, or a nonlinearity's output.
    """
    is_norm = isinstance(network.components[node.component], BatchNorm)
    output = Node("output", "output", node.input if is_norm else descriptor_of(node.name))
    return network.up_to([output])


def _misfit(component: object, rows: np.ndarray) -> float:
    """Return how far the rows are from the component's statistics.

    It is the shift of the mean in standard deviations, or the size of the log of the scale if that is more.
    """
    if isinstance(component, BatchNorm):
        rows = rows.reshape(-1, component.block_dim)
        mean = component.mean
        variance = component.variance.sum()
        squared_scale = rows.var(axis=0).sum() / variance
    else:
        assert isinstance(component, SelfRepairing)
        mean = component.mean_value
        variance = rows.var(axis=0).sum()  # a nonlinearity keeps no variance
        squared_scale = 1
        if isinstance(component, Relu):  # only a ReLU's mean scales with its input
            squared_scale = np.square(rows.mean(axis=0)).sum() / np.square(mean).sum()
    shift = np.sqrt(np.square(rows.mean(axis=0) - mean).sum() / variance)
    misfit = max(shift, abs(np.log(squared_scale)) / 2)
    return float(misfit) if np.isfinite(misfit) else np.inf


def _prepared(utterance: UtteranceFeatures, mode: str) -> UtteranceFeatures:
    """Return the utterance's first frames, with CMVN in this mode.

    If its speaker has no usable statistics, the utterance's own stand in for them.
    """
    statistics = utterance.statistics
    if statistics is None or np.isnan(statistics).any():
        statistics = statistics_of(utterance.features)
    start = utterance._replace(
        features=utterance.features[:_FRAMES_PER_UTTERANCE], statistics=statistics, stored_span=0.0
    )
    return normalised(start, mode)


class InputTest:
    """Compares CMVN modes by how well their features match the statistics in a trained network."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._node = _node_with_statistics(network)

    @property
    def is_possible(self) -> bool:
        """Whether the network keeps any statistics to compare with."""
        return self._node is not None

    def better_mode(self, guess: str, sample: Sequence[UtteranceFeatures]) -> str | None:
        """Return a mode that clearly suits the model better than `guess` on these raw utterances, if any."""
        sample = [utterance for utterance in sample if len(utterance.features)]
        if not self._node or sum(len(utterance.features) for utterance in sample) < _FEWEST_FRAMES:
            return None
        component = self._network.components[self._node.component]
        inference = WindowedInference(_up_to(self._network, self._node), Backend())

        def misfit(mode: str) -> float:
            with np.errstate(all="ignore"):
                blocks = inference.blocks(_prepared(utterance, mode) for utterance in sample)
                return _misfit(component, np.concatenate([block.rows for block in blocks], dtype=float))

        guess_misfit = misfit(guess)
        if guess_misfit <= _CLEAR_MISFIT:
            return None
        best_misfit, best_mode = min((misfit(mode), mode) for mode in CMVN_OPTIONS if mode != guess)
        return best_mode if best_misfit < _CLEARLY_BETTER * guess_misfit else None
