"""Making a lexicon's graph quick to compose with a grammar as it is decoded.

Vosk works out all the arcs of a state as soon as any token reaches it, though most tokens are pruned at
once. That is most of its work. So a state with many arcs is put behind an epsilon arc with a toll, which its
own arcs pay back. Every path costs what it did, and only tokens that are well inside the beam get there.

That narrows the search, so only a model whose beam was chosen with the tolls has them.
"""

import numpy as np

from components.fst.fst import EPSILON, Arcs, Fst

_MIN_BRANCHES = 12
_BRANCH_TOLL = 4.5  # in nats, like the next
_WORD_START_TOLL = 5.0


def has_tolls(graph: Fst) -> bool:
    """Tell whether an HCLr.fst has them. Its final states then pay one back."""
    return bool((np.abs(graph.finals + _WORD_START_TOLL) < 0.01).any())


def with_tolls(lexicon: Fst) -> Fst:
    """Put tolls in the graph that `lexicon_graph` made of a loop of words. Its final states start words."""
    arcs = lexicon.arcs()
    tolls = np.where(np.diff(lexicon.first_arcs) >= _MIN_BRANCHES, _BRANCH_TOLL, 0.0)
    tolls[np.isfinite(lexicon.finals)] = _WORD_START_TOLL
    tolls[lexicon.start] = 0

    # A phone's self-loop is on the state that it leads to, so that must be a gate before the toll.
    needs_gate = (tolls[lexicon.targets] > 0) & (lexicon.inputs != EPSILON)
    gated_states, gate_numbers = np.unique(lexicon.targets[needs_gate], return_inverse=True)
    gates = lexicon.state_count + np.arange(len(gated_states))
    targets = lexicon.targets.copy()
    targets[needs_gate] = gates[gate_numbers]
    costs = lexicon.costs - tolls[arcs.sources] + np.where(needs_gate, 0, tolls[lexicon.targets])
    parts = [
        arcs._replace(targets=targets, costs=costs),
        Arcs(gates, gated_states, EPSILON, EPSILON, tolls[gated_states]),
    ]
    return Fst.from_arcs(lexicon.start, np.append(lexicon.finals - tolls, np.full(len(gates), np.inf)), parts)
