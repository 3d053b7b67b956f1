"""The evenly spaced times at which each node is computed. They cover those at which it is read."""

import math
from dataclasses import dataclass

import numpy as np

from components.network.network import Network
from storage.errors import require


@dataclass(frozen=True)
class Grid:
    first: int
    step: int  # 0 for a node that is read at one time only
    beyond: int  # how far it reaches past the last output


def plan_grids(network: Network, output: str, stride: int, is_whole: bool) -> dict[str, Grid]:
    """With `is_whole`, there is one output, and the input has no context added to it.

    Optional reads can reach far outside the utterance. A grid stops at the first time that is undefined.
    """
    period, (left, right) = math.lcm(stride, network.modulus), network.context((output,))
    reach = 2 * (left + right + period)
    outputs = [0] if is_whole else range(0, period + 1, stride)
    reads = {time: network.wanted({output: np.array([time])}, reach=reach) for time in outputs}
    last = period * (reach // period + 1)  # of a sample utterance
    sample = network.wanted(
        {output: np.array([0]) if is_whole else np.arange(0, last + 1, stride)}, reach=reach
    )
    known = network.computable(
        sample, {"input": range(last + 1) if is_whole else range(-left, last + right + 1)}
    )
    grids, bounded = {}, set[tuple[str, int]]()  # by node, and the direction that leads away from its bound
    for name in reads[0]:
        if by_output := {time: read[name] for time, read in reads.items() if len(read[name])}:
            times, own = np.concatenate(list(by_output.values())), known[name]
            first, beyond = int(times.min()), max(int(read[-1]) - time for time, read in by_output.items())
            step = int(np.gcd.reduce(times - first))
            starts, ends = (bool(len(own)) and own[end] != sample[name][end] for end in (0, -1))
            bounded |= {(name, 1)} if starts else set()
            bounded |= {(name, -1)} if ends else set()
            first = max(first, int(own[0]) - step) if starts else first
            beyond = min(beyond, int(own[-1]) - last + step + period) if ends else beyond
            grids[name] = Grid(first, step, max(beyond, first))
    for cycle in (cycle for cycle in network.cycles if cycle.links.keys() <= grids.keys()):
        every = [grids[name] for name in cycle.links]
        # A node that reads only the cycle's past is always defined, but matters only near the others.
        near, slack = (
            [grids[name] for name in cycle.links if (name, cycle.direction) in bounded],
            max(map(abs, cycle.delays)),
        )
        require(near, f"the cycle through {next(iter(cycle.links))} has no beginning")
        first = min(grid.first for grid in (near if cycle.direction > 0 else every)) - slack
        beyond = max(grid.beyond for grid in (every if cycle.direction > 0 else near)) + slack
        grids |= dict.fromkeys(cycle.links, Grid(first, every[0].step, beyond))
    return grids
