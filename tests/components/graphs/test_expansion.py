"""Expanding phones into HMMs, against doing so for one path at a time."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from components.fst.fst import Arcs, Fst
from components.hmm import expansion
from components.hmm.expansion import TransitionCosts, expand, expand_acceptor
from components.hmm.hmms import Hmms
from components.hmm.transition_model import State, Topology, TransitionModel
from components.hmm.tree import PDF_CLASS, Question, Tree
from components.language.grammar import sentence_acceptor
from storage.errors import InputError
from tests.components.graphs.paths import all_paths, assert_same_paths

PHONES = (1, 2, 4)  # the model has no phone 3
MAX_FRAMES = 5


def state(forward_class, loop_class, *targets):
    return State(forward_class, loop_class, tuple((target, 1 / len(targets)) for target in targets))


LAST = state(-1, -1)
CHAIN = (state(0, 1, 0, 1), LAST)
TWO_STATES = (state(0, 0, 0, 1), state(1, 1, 1, 2), LAST)
# It has a skip, a way back, a state with no self-loop, and a self-loop that is not listed first.
THREE_STATES = (state(0, 0, 0, 1, 2), state(1, 1, 2), state(2, 2, 3, 2, 1), LAST)
TOPOLOGIES = {
    "one state": [Topology(PHONES, CHAIN)],
    "several states": [Topology((1,), THREE_STATES), Topology((2,), CHAIN), Topology((4,), TWO_STATES)],
}
WINDOWS = [(1, 0), (2, 1), (2, 0), (3, 1), (3, 2), (3, 0), (5, 2), (5, 1)]  # width and centre


def random_nodes(rng, width):
    nodes = []

    def add(depth):
        number = len(nodes)
        if not depth:
            nodes.append(int(rng.integers(12)))
            return number
        key = int(rng.integers(PDF_CLASS, width))
        value_count = 3 if key == PDF_CLASS else max(PHONES) + 1
        yes = frozenset(rng.choice(value_count, value_count // 2, replace=False).tolist())
        is_table = rng.random() < 0.3
        nodes.append(Question(key, None if is_table else yes, []))
        nodes[number].children.extend(add(depth - 1) for _ in range(value_count if is_table else 2))
        return number

    add(4)
    return nodes


def row_of(tree, states, window, hmm_state):
    classes = states[hmm_state].forward_class, states[hmm_state].self_loop_class
    return window[tree.centre], hmm_state, *(tree.pdf(window, pdf_class) for pdf_class in classes)


def model_of(rng, topologies, rows):
    states = {phone: topology.states for topology in topologies for phone in topology.phones}
    id_count = sum(len(states[phone][hmm_state].transitions) for phone, hmm_state, _, _ in rows)
    return TransitionModel(topologies, np.array(rows, np.int32), -rng.random(id_count + 1, np.float32))


def random_hmms(rng, width, centre, topologies):
    tree = Tree(width, centre, random_nodes(rng, width))
    rows = {
        row_of(tree, topology.states, window, hmm_state)
        for window in product((0, *PHONES), repeat=width)
        for topology in topologies
        if window[centre] in topology.phones
        for hmm_state in range(len(topology.states) - 1)
    }
    model = model_of(rng, topologies, sorted(rows))
    # A leaf that no window reaches must not raise the tree's count of pdfs.
    nodes = [min(node, model.pdf_count - 1) if isinstance(node, int) else node for node in tree.nodes]
    return Hmms(replace(tree, nodes=nodes), model)


def random_phone_graph(rng, has_epsilons):
    """Every state is final, so some utterances are shorter than a window. Epsilons only lead onwards."""
    ends = [(0, 1), (0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 2), (1, 3)]
    arcs = [Arcs(*pair, rng.choice(PHONES), rng.integers(3), rng.random()) for pair in ends]
    if has_epsilons:
        arcs += [Arcs(0, 2, 0, 7, rng.random()), Arcs(1, 2, 0, 0, rng.random()), Arcs(2, 4, 0, 8, 0.5)]
    return Fst.from_arcs(0, rng.random(5), arcs)


def transition_ids(model):
    """Number the transitions as Kaldi does. Returns the id of each, by row and by the state it leads to."""
    ids = {}
    next_id = 1
    for phone, hmm_state, *pdfs in model.tuples.tolist():
        transitions = model.states_of_phone[phone][hmm_state].transitions
        ids[phone, hmm_state, *pdfs] = {
            target: next_id + place for place, (target, _) in enumerate(transitions)
        }
        next_id += len(transitions)
    return ids


def alignments(hmms, ids, windows, hmm_state, frames):
    """Yield each way through these phones in at most so many frames. Self-loops follow the way out."""
    if not windows:
        yield ()
        return
    states = hmms.model.states_of_phone[windows[0][hmms.tree.centre]]
    ways_out = dict(ids[row_of(hmms.tree, states, windows[0], hmm_state)])
    loop = ways_out.pop(hmm_state, None)
    for target, way_out in ways_out.items():
        for loop_count in range(frames if loop else min(frames, 1)):
            frames_left = frames - 1 - loop_count
            if target == len(states) - 1:
                rests = alignments(hmms, ids, windows[1:], 0, frames_left)
            else:
                rests = alignments(hmms, ids, windows, target, frames_left)
            for rest in rests:
                yield way_out, *[loop] * loop_count, *rest


def expected_paths(graph, hmms, cost_of_id):
    tree = hmms.tree
    ids = transition_ids(hmms.model)
    for phones, words, cost in all_paths(graph, MAX_FRAMES):
        padded = (0,) * tree.centre + phones + (0,) * (tree.width - 1 - tree.centre)
        windows = [padded[place : place + tree.width] for place in range(len(phones))]
        for alignment in alignments(hmms, ids, windows, 0, MAX_FRAMES):
            yield alignment, words, cost + sum(cost_of_id[list(alignment)].tolist())


@pytest.mark.parametrize("has_epsilons", [False, True])
@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize(("width", "centre"), WINDOWS)
def test_the_paths_are_those_of_each_phones_hmm_in_its_context(width, centre, topology, has_epsilons):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        hmms = random_hmms(rng, width, centre, TOPOLOGIES[topology])
        graph = random_phone_graph(rng, has_epsilons)
        fst, entering_ids = expand(graph, hmms)
        assert_same_paths(all_paths(fst, MAX_FRAMES), expected_paths(graph, hmms, -hmms.model.log_probs))
        is_onward = ~hmms.model.is_self_loop[fst.inputs] | (fst.inputs == 0)
        assert np.array_equal(entering_ids[fst.targets[is_onward]], fst.inputs[is_onward])


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize(("width", "centre"), WINDOWS)
def test_each_arc_of_an_acceptor_is_a_frame_and_costs_may_be_given(width, centre, topology):
    rng = np.random.default_rng(0)
    hmms = random_hmms(rng, width, centre, TOPOLOGIES[topology])
    graph = random_phone_graph(rng, has_epsilons=False)
    graph = graph.with_labels(graph.inputs)
    on_arc, on_leaving = rng.random((2, len(hmms.model.log_probs)))
    on_arc[0] = 0
    on_leaving[hmms.model.is_self_loop] = 0
    fst, entering_ids = expand_acceptor(graph, hmms, TransitionCosts(on_arc, on_leaving))
    assert fst.labels.all() and len(entering_ids) == fst.state_count
    expected = [(ids, ids, cost) for ids, _, cost in expected_paths(graph, hmms, on_arc + on_leaving)]
    assert_same_paths(all_paths(fst, MAX_FRAMES), expected)


def test_a_graph_that_is_counted_first_comes_out_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    hmms = random_hmms(rng, 2, 1, TOPOLOGIES["one state"])
    graph = random_phone_graph(rng, has_epsilons=True)
    guessed = expand(graph, hmms).fst
    monkeypatch.setattr(expansion, "_SMALL_GRAPH_GROWTH", 0)
    counted = expand(graph, hmms).fst
    assert all(np.array_equal(*pair) for pair in zip(guessed, counted, strict=True))


@pytest.mark.parametrize("phone", [3, 5, 1000])
def test_an_unknown_phone_is_named(phone):
    hmms = random_hmms(np.random.default_rng(0), 3, 1, TOPOLOGIES["one state"])
    with pytest.raises(InputError, match=f"the tree's model has no phone {phone}$"):
        expand(sentence_acceptor(np.array([1, phone, 2])), hmms)


@pytest.mark.parametrize("answer_after_2", [0, None])
def test_a_tree_that_disagrees_with_the_transition_model_is_named(answer_after_2):
    """The model has pdf 1 alone. After phone 2, the tree gives another or none."""
    model = model_of(
        np.random.default_rng(0), TOPOLOGIES["one state"], [(phone, 0, 1, 1) for phone in PHONES]
    )
    hmms = Hmms(Tree(3, 1, [Question(0, frozenset([2]), [1, 2]), answer_after_2, 1]), model)
    fst = expand(sentence_acceptor(np.array([1, 4, 2])), hmms).fst
    assert [ids for ids, _, _ in all_paths(fst, 3)] == [(2, 6, 4)]
    with pytest.raises(InputError, match=r"disagree about the phones \(2, 4, 1\)"):
        expand(sentence_acceptor(np.array([2, 4, 1])), hmms)
    with pytest.raises(InputError, match="the tree has 3 pdfs and the transition model 2"):
        Hmms(Tree(1, 0, [2]), model)
