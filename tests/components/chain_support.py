"""Random graphs, and a way to score outputs with no network, for the chain tests."""

import io
import struct
from itertools import pairwise

import numpy as np

from components.backends.arena import Arena
from components.backends.chain_arguments import Coefficients
from components.formats.supervision import Supervision
from components.fst.fst import Fst
from components.objectives.base import Head
from components.objectives.chain.denominator import denominator_from_fst
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.objectives.chain.objective import Chain
from storage.kaldi.wire import Writer

EVERYTHING = Coefficients(leaky_hmm=0.1, xent_regularize=0.2, output_l2=0.003, out_of_range=0.05)


def random_fst(rng, states, arcs, pdfs):
    """Every state has an arc out. As in a real graph, most arcs into a state share a pdf."""
    sources = np.sort(np.append(np.arange(states), rng.integers(states, size=arcs - states)))
    targets = rng.integers(states, size=arcs)
    usual = rng.integers(pdfs, size=states)[targets]
    labels = 1 + np.where(rng.random(arcs) < 0.7, usual, rng.integers(pdfs, size=arcs))
    costs = np.log(arcs / states) + rng.uniform(-0.5, 1, arcs)
    finals = np.where(rng.random(states) < 0.3, 1.0, np.inf)
    return Fst.acceptor(
        states - 1, finals.astype(np.float32), sources, targets, labels, costs.astype(np.float32)
    )


def random_graph(rng, states, arcs, pdfs):
    return denominator_from_fst(random_fst(rng, states, arcs, pdfs), pdfs)


def random_supervision(rng, frames, pdfs, width=3, weight=1.0):
    """Its states are in no order, and several are final."""
    sizes = [1, *rng.integers(1, width + 1, size=frames)]
    names = rng.permutation(sum(sizes))
    layers = np.split(names, np.cumsum(sizes)[:-1])
    pairs = []
    for before, after in pairwise(layers):
        pairs += [(state, rng.choice(after)) for state in before]
        pairs += [(rng.choice(before), state) for state in after]
    sources, targets = np.array(sorted(pairs)).T
    finals = np.full(len(names), np.inf, np.float32)
    finals[layers[-1]] = rng.random(sizes[-1])
    labels, costs = 1 + rng.integers(pdfs, size=len(pairs)), rng.random(len(pairs), np.float32)
    return Supervision(
        weight, frames, pdfs, Fst.acceptor(int(names[0]), finals, sources, targets, labels, costs)
    )


def random_loops(rng, frames, pdfs, states=6):
    """Unconstrained supervision: every state has a self-loop, and the last two are final."""
    pairs = sorted((state, min(state + step, states - 1)) for state in range(states) for step in (0, 1, 2))
    sources, targets = np.array(pairs, np.int32).T.copy()
    finals = np.append(np.full(states - 2, np.inf), rng.random(2)).astype(np.float32)
    labels, costs = 1 + rng.integers(pdfs, size=len(pairs)), rng.random(len(pairs), np.float32)
    return Supervision(
        1.0, frames, pdfs, Fst.acceptor(0, finals, sources, targets, labels, costs), has_loops=True
    )


def random_numerators(rng, frames, batch, pdfs, width=3):
    """Sequence 1 is empty, every third is short, and weights vary."""
    trellises = []
    for index in range(batch):
        length = int(rng.integers(1, frames + 1)) if index % 3 == 2 else frames
        supervision = random_supervision(rng, length, pdfs, width, rng.choice([1.0, 0.5]))
        trellises.append(None if index == 1 else Trellis.from_supervision(supervision))
    return merge_numerators(trellises, frames, rng.choice([1.0, 0.5], (frames, batch)))


def record(ops, objective, numerators, y, z=None, derivatives=True, debug=True):
    """A program that scores the outputs `y` and `z`, its totals, and its heads."""
    heads = {}
    for name, host in zip(objective.outputs, (y, z), strict=False):
        value, derivative = (ops.empty(host.shape, ops.activation_dtype) for _ in range(2))
        ops.upload(value, host)
        ops.upload(derivative, np.full(host.shape, 77.0, np.float32))
        heads[name] = Head(value, derivative if derivatives else None, False)
    scorer = objective.scorer(ops, *y.shape[:2], objective.capacity(numerators))
    totals = ops.zeros((4,), np.float64)
    with ops.record() as program:
        scorer.record(Arena(ops, debug), heads, totals)
    scorer.feed(numerators)
    return program, totals, heads, scorer


def score(ops, graph, coefficients, numerators, y, z=None, derivatives=True, debug=True):
    """The totals, then each head's derivative."""
    with ops.active():
        program, totals, heads, _ = record(
            ops, Chain(graph, coefficients), numerators, y, z, derivatives, debug
        )
        program.run()
        found = [ops.to_host(head.derivative) for head in heads.values() if derivatives]
        return ops.to_host(totals), *(array.astype(ops.dtype) for array in found)


def random_case(seed, frames, batch, states, arcs, pdfs, width=3):
    """A graph, numerators and both outputs, a few of which are out of range."""
    rng = np.random.default_rng(seed)
    y, z = 2 * rng.standard_normal((2, frames, batch, pdfs), np.float32)
    y[rng.random(y.shape) < 0.01] *= 20
    return random_graph(rng, states, arcs, pdfs), random_numerators(rng, frames, batch, pdfs, width), y, z


def supervision_bytes(supervision):
    """In Kaldi's binary form, with a compact FST."""
    stream, fst = io.BytesIO(), supervision.fst
    writer = Writer(stream, True)
    writer.token("<Supervision>", "<Weight>")
    writer.float(supervision.weight)
    sizes = {"<NumSequences>": 1, "<FramesPerSeq>": supervision.frames, "<LabelDim>": supervision.pdf_count}
    for token, size in sizes.items():
        writer.token(token)
        writer.int(size)
    writer.bytes(
        b"<End2End> F" + struct.pack("<ii16si8s", 2125659606, 16, b"compact_acceptor", 8, b"standard")
    )
    writer.bytes(struct.pack("<iiQqqq", 2, 0, 1, fst.start, len(fst.finals), len(fst.labels)))
    entries = [(state, -1, cost, -1) for state, cost in enumerate(fst.finals) if np.isfinite(cost)]
    entries += zip(fst.sources(), fst.labels, fst.costs, fst.targets, strict=True)
    entries.sort(key=lambda entry: entry[0])
    writer.bytes(
        np.searchsorted([entry[0] for entry in entries], range(len(fst.finals) + 1)).astype("<u4").tobytes()
    )
    writer.bytes(b"".join(struct.pack("<ifi", *entry[1:]) for entry in entries))
    writer.token("</Supervision>")
    return stream.getvalue()
