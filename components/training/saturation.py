"""How far a model's sigmoids and tanhs have left their steep middles."""

import copy
import statistics

from components.network.network import Network
from components.network.weights import Weights


def saturation(network: Network, weights: Weights) -> float:
    """Return the mean share of their slope that the sigmoids and tanhs have lost, from 0 to 1.

    It is judged by the statistics in `weights`, and is 0 for a model that has no such units.
    """
    shares = []
    for name, component in network.components.items():
        view = copy.copy(component)
        view.statistics = network.statistics_of(name, weights.statistics)
        shares += view.saturations()
    return statistics.fmean(shares or [0])
