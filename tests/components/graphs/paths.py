"""Listing every path of a small FST."""

from collections import defaultdict

import numpy as np
import pytest


def all_paths(fst, max_inputs):
    """Yield the input labels, the output labels and the cost of each path. Epsilons may form no cycle."""
    stack = [(fst.start, (), (), 0.0)]
    while stack:
        state, inputs, outputs, cost = stack.pop()
        if len(inputs) > max_inputs:
            continue
        if fst.finals[state] < np.inf:
            yield inputs, outputs, cost + float(fst.finals[state])
        for arc in range(fst.first_arcs[state], fst.first_arcs[state + 1]):
            next_inputs = (*inputs, int(fst.inputs[arc])) if fst.inputs[arc] else inputs
            next_outputs = (*outputs, int(fst.outputs[arc])) if fst.outputs[arc] else outputs
            stack.append((fst.targets[arc], next_inputs, next_outputs, cost + float(fst.costs[arc])))


def _costs_by_labels(paths):
    costs = defaultdict(list)
    for inputs, outputs, cost in paths:
        costs[inputs, outputs].append(cost)
    return costs


def assert_same_paths(paths, expected_paths):
    """Each path must be there as many times as it is expected, at the same costs."""
    costs = _costs_by_labels(paths)
    expected = _costs_by_labels(expected_paths)
    assert expected and costs.keys() == expected.keys()
    for labels, path_costs in costs.items():
        assert sorted(path_costs) == pytest.approx(sorted(expected[labels]), abs=1e-4), labels
