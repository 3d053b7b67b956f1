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
    """The table, and the component of each of its blocks."""
    network, ops = executor.network, executor.ops
    reached = network.wanted(dict.fromkeys(objective.outputs, np.arange(network.modulus)))
    used = {network.nodes[name].component for name in reached}
    names, bounds, rules = [], [], []
    for name, component in network.components.items():
        start = network.parameter_span(name).start
        for rule in component.update_rules() if name in used else ():
            if factor := rule.rate_factor * rates.get(name, 1.0):
                names.append(name)
                bounds.append((start, start + rule.size))
                own = momentum if rule.momentum is None else rule.momentum
                rules.append((factor, rule.l2, rule.max_change, own))
            start += rule.size
    if not names:
        raise InputError("the network has nothing to train: every component is fixed or frozen")
    shape = executor.parameters.shape
    table = UpdateTable(
        executor.parameters,
        ops.zeros(shape),
        ops.zeros(shape) if any(rule[3] for rule in rules) else None,
        ops.to_device(np.array(bounds, np.int64)),
        ops.to_device(np.array(rules, np.float64)),
        ops.to_device(np.ones(len(names))),
        executor.controls,
        ops.zeros((len(names) + 2,), np.float64),
    )
    return table, names
