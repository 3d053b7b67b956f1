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
_FRAMES_EACH = 2000
_FEWEST_FRAMES = 50
# Three models on three corpora of real speech: at most 0.8 when fed rightly, and at least 1.6 when not.
_CLEAR_MISFIT = 0.7
_CLEARLY_BETTER = 0.5


def take_sample(utterances: Iterator[UtteranceFeatures]) -> list[UtteranceFeatures]:
    """The first few. The rest stay in the iterator."""
    sample, frames = [], 0
    while frames < _SAMPLE_FRAMES and (utterance := next(utterances, None)) is not None:
        sample.append(utterance)
        frames += len(utterance.features)
    return sample


def _witness(network: Network) -> Node | None:
    """The first batch-norm that has seen the features, or failing that the first nonlinearity."""
    fed, candidates = {"input"}, []
    for node in network.order:
        if node.input and fed.intersection(node.input.nodes()):
            fed.add(node.name)
            component = network.components.get(node.component)
            if isinstance(component, BatchNorm) and component.count:
                return node
            if isinstance(component, SelfRepairing) and component.count and len(component.mean_value):
                candidates.append(node)
    return next(iter(candidates), None)


def _up_to(network: Network, witness: Node) -> Network:
    """The layers that give what the witness keeps statistics of: a batch-norm's input, or else its output."""
    is_norm = isinstance(network.components[witness.component], BatchNorm)
    output = Node("output", "output", witness.input if is_norm else descriptor_of(witness.name))
    return network.up_to([output])


def _misfit(component: object, rows: np.ndarray) -> float:
    """How far the mean is off, in standard deviations, or else the logarithm of how far the scale is."""
    if isinstance(component, BatchNorm):
        rows = rows.reshape(-1, component.block_dim)
        mean, variance = component.mean, component.variance.sum()
        squared_scale = rows.var(axis=0).sum() / variance
    else:
        assert isinstance(component, SelfRepairing)
        mean, variance = component.mean_value, rows.var(axis=0).sum()  # it keeps no variance
        squared_scale = (
            np.square(rows.mean(axis=0)).sum() / np.square(mean).sum() if isinstance(component, Relu) else 1
        )
    shift = np.sqrt(np.square(rows.mean(axis=0) - mean).sum() / variance)
    misfit = max(shift, abs(np.log(squared_scale)) / 2)
    return float(misfit) if np.isfinite(misfit) else np.inf


def _prepared(utterance: UtteranceFeatures, mode: str) -> UtteranceFeatures:
    """Where its speaker's statistics will not do, the utterance's own show as well what CMVN would give."""
    statistics = utterance.statistics
    if statistics is None or np.isnan(statistics).any():
        statistics = statistics_of(utterance.features)
    start = utterance._replace(
        features=utterance.features[:_FRAMES_EACH], statistics=statistics, stored_span=0.0
    )
    return normalised(start, mode)


class InputTest:
    def __init__(self, network: Network) -> None:
        self._network, self._witness = network, _witness(network)

    @property
    def is_possible(self) -> bool:
        return self._witness is not None

    def better_mode(self, guess: str, sample: Sequence[UtteranceFeatures]) -> str | None:
        """A mode that clearly suits the model better than `guess` does, on these raw utterances."""
        sample = [utterance for utterance in sample if len(utterance.features)]
        if not self._witness or sum(len(utterance.features) for utterance in sample) < _FEWEST_FRAMES:
            return None
        component = self._network.components[self._witness.component]
        inference = WindowedInference(_up_to(self._network, self._witness), Backend())

        def misfit(mode: str) -> float:
            with np.errstate(all="ignore"):
                blocks = inference.blocks(_prepared(utterance, mode) for utterance in sample)
                return _misfit(component, np.concatenate([block.rows for block in blocks], dtype=float))

        if (own := misfit(guess)) <= _CLEAR_MISFIT:
            return None
        best, mode = min((misfit(mode), mode) for mode in CMVN_OPTIONS if mode != guess)
        return mode if best < _CLEARLY_BETTER * own else None
