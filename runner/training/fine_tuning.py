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
    """Return the components' names that match a glob. A layer's name matches all its components."""
    names = list(names)
    matches = [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
    require(matches, f"{flag} {pattern} matches no component; they are {', '.join(names)}")
    return matches


def rate_factors(network: Network, settings: ModelSettings) -> dict[str, float]:
    """Return the rate factor of each component that --rate-scale or --freeze names.

    The last pattern that matches wins, and freezing wins over all.
    """
    rates = {}
    for pattern, factor in settings.rate_scale.items():
        rates.update(dict.fromkeys(_matching(network.components, pattern, "--rate-scale"), factor))
    for pattern in settings.freeze:
        rates.update(dict.fromkeys(_matching(network.components, pattern, "--freeze"), 0.0))
    return rates


def with_frozen_statistics(network: Network, rates: dict[str, float], everywhere: bool = False) -> Network:
    """Return a copy to train, in which frozen batch-norms keep the statistics that they came with.

    With `everywhere`, all of them do.
    """
    network = copy.deepcopy(network)
    for name, component in network.components.items():
        if everywhere or rates.get(name) == 0:
            component.fix_statistics()
    return network


def with_new_output(network: Network, dim: int) -> Network:
    """Return a copy in which each output's last affine layer is zero, with `dim` rows.

    That layer keeps its other settings, and any nonlinearities after it are resized too.
    """
    components = copy.deepcopy(network.components)
    rng = np.random.default_rng(0)
    for output in network.outputs:
        node = network.nodes[output]
        complaint = f"--new-output-dim cannot find the affine layer that feeds {output}"
        while True:
            sources = list(node.input.nodes()) if node.input else []
            require(len(sources) == 1, complaint)
            node = network.nodes[sources[0]]
            require(node.kind == "component", complaint)
            old = network.components[node.component]
            if isinstance(old, TrainedProduct):
                components[node.component] = _resized(old, dim)
                break
            require(isinstance(old, Nonlinear), complaint)
            components[node.component] = type(old).from_config(Options(f"component dim={dim}"), rng)
    return Network(list(network.nodes.values()), components)


def _resized(old: TrainedProduct, dim: int) -> Component:
    """Return a layer like `old`, with `dim` rows of zeros."""
    values = {field.name: getattr(old, field.name) for field in old.fields}
    values["linear"] = np.zeros((dim, old.columns), np.float32)
    values["bias"] = np.zeros(dim if old.has_bias else 0)
    if "rank_out" in values:
        values["rank_out"] = -1  # chosen again for the new size
    return type(old)(values)
