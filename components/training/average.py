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
    """Describe all that must agree for an average to mean something. Training settings may differ."""
    structure: dict[str, Any] = {f"node {name}": node for name, node in network.nodes.items()}
    for name, component in network.components.items():
        structure[f"component {name}"] = component.structure()
    return structure


def _require_same_structure(first: Network, other: Network, first_path: str) -> None:
    expected = _structure(first)
    actual = _structure(other)
    for part in expected | actual:
        require(
            expected.get(part) == actual.get(part),
            f"it is not the same network as {first_path}: they differ in {part}",
        )


def average_models(paths: Sequence[str]) -> Model:
    """Load the models, and return one with the mean of their trained parameters and of their statistics.

    Settings, fixed parameters, the transition model and the priors are the first model's.
    """
    model = load_model(paths[0])
    components = model.network.components
    parameter_sums = {name: component.parameters.astype(np.float64) for name, component in components.items()}
    statistics_sums = {name: component.statistics.copy() for name, component in components.items()}
    for path in paths[1:]:
        other = load_model(path).network
        with error_context(path):
            _require_same_structure(model.network, other, paths[0])
        for name, component in other.components.items():
            is_fixed = not component.update_rules()
            if is_fixed and (component.parameters != components[name].parameters).any():
                log.warning("%s: the fixed component %s differs; the first model's is kept", path, name)
            parameter_sums[name] += component.parameters
            statistics_sums[name] += component.statistics
    for name, component in components.items():
        if component.update_rules():
            component.parameters[...] = parameter_sums[name] / len(paths)
        component.statistics[...] = statistics_sums[name] / len(paths)
    return model
