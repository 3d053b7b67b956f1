"""Which parameters are trained, and by what rules."""

from collections.abc import Mapping

import numpy as np

from components.backends.arguments import UpdateTable
from components.objectives.base import Objective
from components.planner.execution import Executor
from storage.errors import InputError


def build_table(
    executor: Executor, objective: Objective, momentum: float, rates: Mapping[str, float]
) -> tuple[UpdateTable, list[str]]:
    """Return the table of the blocks of parameters that are trained, and the component of each block.

    `rates` scales the learning rates of components, by name. A block is left out if its rate is 0, or if the
    objective's outputs do not depend on it.
    """
    network = executor.network
    ops = executor.ops
    reached = network.wanted(dict.fromkeys(objective.outputs, np.arange(network.modulus)))
    used = {network.nodes[name].component for name in reached}
    names = []
    bounds = []
    rules = []
    for name, component in network.components.items():
        if name not in used:
            continue
        start = network.parameter_span(name).start
        for rule in component.update_rules():
            rate_factor = rule.rate_factor * rates.get(name, 1.0)
            if rate_factor:
                names.append(name)
                bounds.append((start, start + rule.size))
                block_momentum = momentum if rule.momentum is None else rule.momentum
                rules.append((rate_factor, rule.l2, rule.max_change, block_momentum))
            start += rule.size
    if not names:
        raise InputError("the network has nothing to train: every component is fixed or frozen")
    shape = executor.parameters.shape
    has_momentum = any(block_momentum for *_, block_momentum in rules)
    table = UpdateTable(
        parameters=executor.parameters,
        gradient=ops.zeros(shape),
        velocity=ops.zeros(shape) if has_momentum else None,
        bounds=ops.to_device(np.array(bounds, np.int64)),
        rules=ops.to_device(np.array(rules, np.float64)),
        gains=ops.to_device(np.ones(len(names))),
        controls=executor.controls,
        counts=ops.zeros((len(names) + 2,), np.float64),
    )
    return table, names
