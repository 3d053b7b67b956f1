"""The evenly spaced times at which each node is computed. They cover those at which it is read."""

import math
from dataclasses import dataclass

import numpy as np

from components.network.cycles import Cycle
from components.network.network import Network
from storage.errors import require


@dataclass(frozen=True)
class Grid:
    """The times at which a node is computed, for an utterance of any length."""

    first: int
    step: int  # 0 for a node that is read at one time only
    beyond: int  # how far it reaches past the last output


def plan_grids(network: Network, output: str, stride: int, pools_utterance: bool) -> dict[str, Grid]:
    """Return the grid of each node that `output` reads.

    With `pools_utterance` there is one output frame, and the input has no context added to it. Optional reads
    can reach far outside the utterance, so a grid stops at the first time where its node is undefined.
    """
    period = math.lcm(stride, network.modulus)
    left, right = network.context((output,))
    reach = 2 * (left + right + period)

    # The outputs of one period show how each node is read, and a sample utterance where it is defined.
    last = period * (reach // period + 1)
    if pools_utterance:
        period_outputs = range(1)
        sample_outputs = np.array([0])
        sample_inputs = range(last + 1)
    else:
        period_outputs = range(0, period + 1, stride)
        sample_outputs = np.arange(0, last + 1, stride)
        sample_inputs = range(-left, last + right + 1)
    reads = {time: network.wanted({output: np.array([time])}, reach=reach) for time in period_outputs}
    wanted = network.wanted({output: sample_outputs}, reach=reach)
    computable = network.computable(wanted, {"input": sample_inputs})

    grids = {}
    bounded_before: set[str] = set()  # the nodes that are undefined at the earliest times that are read
    bounded_after: set[str] = set()
    for name in reads[0]:
        times_by_output = {time: read[name] for time, read in reads.items() if len(read[name])}
        if not times_by_output:
            continue
        times = np.concatenate(list(times_by_output.values()))
        first = int(times.min())
        step = int(np.gcd.reduce(times - first))
        beyond = max(int(read[-1]) - time for time, read in times_by_output.items())
        defined = computable[name]
        if len(defined) and defined[0] != wanted[name][0]:
            bounded_before.add(name)
            first = max(first, int(defined[0]) - step)
        if len(defined) and defined[-1] != wanted[name][-1]:
            bounded_after.add(name)
            beyond = min(beyond, int(defined[-1]) - last + step + period)
        grids[name] = Grid(first, step, max(beyond, first))

    for cycle in network.cycles:
        if cycle.links.keys() <= grids.keys():
            bounded = bounded_before if cycle.direction > 0 else bounded_after
            grids |= dict.fromkeys(cycle.links, _cycle_grid(cycle, grids, bounded))
    return grids


def _cycle_grid(cycle: Cycle, grids: dict[str, Grid], bounded: set[str]) -> Grid:
    """Return one grid for all of a cycle's nodes, which begins where its `bounded` nodes do.

    A node that reads only the cycle's past is always defined, but matters only near the others.
    """
    all_grids = [grids[name] for name in cycle.links]
    bounded_grids = [grids[name] for name in cycle.links if name in bounded]
    require(bounded_grids, f"the cycle through {next(iter(cycle.links))} has no beginning")
    if cycle.direction > 0:
        first = min(grid.first for grid in bounded_grids)
        beyond = max(grid.beyond for grid in all_grids)
    else:
        first = min(grid.first for grid in all_grids)
        beyond = max(grid.beyond for grid in bounded_grids)
    longest_delay = max(map(abs, cycle.delays))
    return Grid(first - longest_delay, all_grids[0].step, beyond + longest_delay)
