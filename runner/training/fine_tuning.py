"""Changing a trained model before more training: freezing, rate factors, and a new output layer."""

import copy
from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

from components.layers.affine import TrainedProduct
from components.layers.base.component import Component
from components.layers.base.options import Options
from components.layers.nonlinear import Nonlinear
from components.network.network import Network
from runner.sections import ModelSettings
from storage.errors import require


def _matching(names: Iterable[str], pattern: str, flag: str) -> list[str]:
    """A layer's name stands for all its components."""
    names = list(names)
    found = [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
    require(found, f"{flag} {pattern} matches no component; they are {', '.join(names)}")
    return found


def rate_factors(network: Network, settings: ModelSettings) -> dict[str, float]:
    """The last pattern that matches wins, and freezing wins over all."""
    rates = {}
    for pattern, factor in settings.rate_scale.items():
        rates.update(dict.fromkeys(_matching(network.components, pattern, "--rate-scale"), factor))
    for pattern in settings.freeze:
        rates.update(dict.fromkeys(_matching(network.components, pattern, "--freeze"), 0.0))
    return rates


def with_frozen_statistics(network: Network, rates: dict[str, float], everywhere: bool = False) -> Network:
    """A copy to train, in which a frozen batch-norm keeps using the statistics that it came with."""
    network = copy.deepcopy(network)
    for name, component in network.components.items():
        if everywhere or rates.get(name) == 0:
            component.fix_statistics()
    return network


def with_new_output(network: Network, dim: int) -> Network:
    """Each output's last affine layer starts again from zero, with `dim` rows and its old settings."""
    components = copy.deepcopy(network.components)
    rng = np.random.default_rng(0)
    for output in network.outputs:
        node = network.nodes[output]
        while True:
            sources = list(node.input.nodes()) if node.input else []
            complaint = f"--new-output-dim cannot find the affine layer that feeds {output}"
            require(len(sources) == 1 and (node := network.nodes[sources[0]]).kind == "component", complaint)
            old = network.components[node.component]
            if isinstance(old, TrainedProduct):
                components[node.component] = _resized(old, dim)
                break
            require(isinstance(old, Nonlinear), complaint)
            components[node.component] = type(old).from_config(Options(f"component dim={dim}"), rng)
    return Network(list(network.nodes.values()), components)


def _resized(old: TrainedProduct, dim: int) -> Component:
    values = {field.name: getattr(old, field.name) for field in old.fields}
    values.update(linear=np.zeros((dim, old.columns), np.float32), bias=np.zeros(dim * old.has_bias))
    if "rank_out" in values:
        values["rank_out"] = -1  # chosen again for the new size
    return type(old)(values)
