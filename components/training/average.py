"""The average of several models of one network, as Kaldi's nnet3-average takes it."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from components.formats.files import load_model
from components.formats.nnet3 import Model
from components.network.network import Network
from storage.errors import error_context, require

log = logging.getLogger(__name__)


def _structure(network: Network) -> dict[str, Any]:
    """All that must agree for an average to mean something. Training settings may differ."""
    components = {f"component {name}": each.structure() for name, each in network.components.items()}
    return {**{f"node {name}": node for name, node in network.nodes.items()}, **components}


def average_models(paths: Sequence[str]) -> Model:
    """Settings, fixed components, the transition model and the priors are the first model's."""
    model = load_model(paths[0])
    network, structure = model.network, _structure(model.network)
    totals = {
        name: [each.parameters.astype(np.float64), each.statistics.copy()]
        for name, each in network.components.items()
    }
    for path in paths[1:]:
        other = load_model(path).network
        theirs = _structure(other)
        with error_context(path):
            for part in {**structure, **theirs}:
                same = structure.get(part) == theirs.get(part)
                require(same, f"it is not the same network as {paths[0]}: they differ in {part}")
        for name, each in other.components.items():
            if not each.update_rules() and (each.parameters != network.components[name].parameters).any():
                log.warning("%s: the fixed component %s differs; the first model's is kept", path, name)
            totals[name][0] += each.parameters
            totals[name][1] += each.statistics
    for name, each in network.components.items():
        if each.update_rules():
            each.parameters[...] = totals[name][0] / len(paths)
        each.statistics[...] = totals[name][1] / len(paths)
    return model
