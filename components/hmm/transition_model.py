"""Kaldi's transition model: carried into final.mdl unchanged, and used to turn alignments into pdf ids."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from components.layers.base.fields import FLOAT, INT, VECTOR
from components.layers.base.options import MAX_DIM
from storage.errors import InputError, require
from storage.kaldi.wire import Reader, Writer

_MAX_COUNT = 1 << 24
_MAX_PHONE = 1 << 20


@dataclass(frozen=True)
class State:
    forward_class: int  # -1 for a state that emits nothing
    self_loop_class: int
    transitions: tuple[tuple[int, float], ...]  # to which state, and how likely


@dataclass(frozen=True)
class Topology:
    phones: tuple[int, ...]
    states: tuple[State, ...]


class TransitionIds(NamedTuple):
    """What each transition id stands for. Element 0 is no id, and holds -1."""

    rows: np.ndarray  # of the model's `tuples`
    sources: np.ndarray  # states of the phone's topology, like the next
    targets: np.ndarray


@dataclass
class TransitionModel:
    topologies: list[Topology]
    tuples: np.ndarray  # rows of phone, state, forward pdf, self-loop pdf
    log_probs: np.ndarray

    @property
    def pdf_count(self) -> int:
        return int(self.tuples[:, 2:].max()) + 1

    @cached_property
    def states_of_phone(self) -> dict[int, tuple[State, ...]]:
        return {phone: topology.states for topology in self.topologies for phone in topology.phones}

    @cached_property
    def ids(self) -> TransitionIds:
        states, rows = self.states_of_phone, [(-1, -1, -1)]
        for row, (phone, state, _, _) in enumerate(self.tuples.tolist()):
            require(0 <= state < len(states.get(phone, ())), f"phone {phone} has no state {state}")
            rows += [(row, state, to) for to, _ in states[phone][state].transitions]
            require(len(rows) <= len(self.log_probs), "the transition model is inconsistent")
        return TransitionIds(*np.array(rows, np.int32).T)

    @cached_property
    def pdf_of_id(self) -> np.ndarray:
        """The pdf of each transition id. Ids start at 1, so element 0 is -1."""
        rows, sources, targets = self.ids
        pdfs = self.tuples[rows, np.where(sources == targets, 3, 2)]
        pdfs[0] = -1
        return pdfs

    @cached_property
    def loop_of_id(self) -> np.ndarray:
        """The id of the self-loop of the state that each transition leaves, or 0."""
        rows, sources, targets = self.ids
        loops, of_rows = np.flatnonzero(sources == targets)[1:], np.zeros(len(self.tuples) + 1, np.int32)
        of_rows[rows[loops]] = loops
        return of_rows[rows]

    def structure(self) -> str:
        """A digest of what the transition ids mean. Training changes only their probabilities."""
        shapes = {
            phone: [
                (state.forward_class, state.self_loop_class, [to for to, _ in state.transitions])
                for state in topology.states
            ]
            for topology in self.topologies
            for phone in topology.phones
        }
        return hashlib.sha256(repr((sorted(shapes.items()), self.tuples.tolist())).encode()).hexdigest()

    @property
    def is_hmm(self) -> bool:
        return _are_hmms(self.topologies)

    @classmethod
    def read(cls, reader: Reader) -> "TransitionModel":
        reader.expect("<TransitionModel>", "<Topology>")
        topologies = _read_binary_topologies(reader) if reader.binary else _read_text_topologies(reader)
        reader.expect("</Topology>")
        opening = reader.token()
        require(opening in ("<Triples>", "<Tuples>"), f"expected <Triples> or <Tuples>, found {opening!r}")
        width = 3 if opening == "<Triples>" else 4
        tuples = np.array([INT.read(reader) for _ in range(width * _count(reader))], np.int32).reshape(
            -1, width
        )
        require(len(tuples) and tuples.min() >= 0, "the transition model has no valid states")
        require(tuples[:, 2:].max() < MAX_DIM, f"the transition model has more than {MAX_DIM} pdfs")
        reader.expect(f"</{opening[1:]}", "<LogProbs>")
        model = cls(topologies, tuples[:, [0, 1, 2, -1]], VECTOR.read(reader))
        reader.expect("</LogProbs>", "</TransitionModel>")
        require(len(model.pdf_of_id) == len(model.log_probs), "the transition model is inconsistent")
        return model

    def write(self, writer: Writer) -> None:
        writer.token("<TransitionModel>")
        writer.token("<Topology>")
        if writer.binary:
            self._write_binary_topologies(writer)
        else:
            writer.bytes(topology_text(self.topologies).encode())
        writer.token("</Topology>")
        name, width = ("Triples", 3) if self.is_hmm else ("Tuples", 4)
        writer.token(f"<{name}>")
        writer.int(len(self.tuples))
        for row in self.tuples[:, :width].tolist():
            writer.newline()
            for number in row:
                writer.int(number)
        writer.token(f"</{name}>")
        writer.token("<LogProbs>")
        writer.vector(self.log_probs)
        writer.token("</LogProbs>")
        writer.token("</TransitionModel>")
        writer.newline()

    def _write_binary_topologies(self, writer: Writer) -> None:
        phones = sorted(phone for topology in self.topologies for phone in topology.phones)
        owners = np.full(phones[-1] + 1, -1, np.int32)
        for index, topology in enumerate(self.topologies):
            owners[list(topology.phones)] = index
        writer.int_vector(np.array(phones, np.int32))
        writer.int_vector(owners)
        is_hmm = self.is_hmm
        if not is_hmm:
            writer.int(-1)
        writer.int(len(self.topologies))
        for topology in self.topologies:
            writer.int(len(topology.states))
            for state in topology.states:
                writer.int(state.forward_class)
                if not is_hmm:
                    writer.int(state.self_loop_class)
                writer.int(len(state.transitions))
                for to, probability in state.transitions:
                    writer.int(to)
                    writer.float(probability)


def topology_text(topologies: list[Topology]) -> str:
    """What lies between <Topology> and </Topology>."""
    classes = "<PdfClass> {0}" if _are_hmms(topologies) else "<ForwardPdfClass> {0} <SelfLoopPdfClass> {1}"
    lines = [""]
    for topology in topologies:
        lines += ["<TopologyEntry>", "<ForPhones>", " ".join(map(str, topology.phones)), "</ForPhones>"]
        for index, state in enumerate(topology.states):
            pdfs = classes.format(state.forward_class, state.self_loop_class) * (state.forward_class >= 0)
            arcs = "".join(f"<Transition> {to} {probability:.9g} " for to, probability in state.transitions)
            lines.append(f"<State> {index} {pdfs} {arcs}</State>")
        lines.append("</TopologyEntry>\n")
    return "\n".join(lines)


def _are_hmms(topologies: list[Topology]) -> bool:
    return all(s.forward_class == s.self_loop_class for t in topologies for s in t.states)


def _count(reader: Reader, count: int | None = None) -> int:
    count = INT.read(reader) if count is None else count
    require(0 <= count <= _MAX_COUNT, f"the transition model claims {count} entries")
    return count


def _read_binary_topologies(reader: Reader) -> list[Topology]:
    reader.int_vector()  # the phones, which the next vector implies
    owners, marker = reader.int_vector(), INT.read(reader)
    require(len(owners) <= _MAX_PHONE + 1, f"a phone's number may not exceed {_MAX_PHONE}")
    phones = defaultdict(list)
    for phone, owner in enumerate(owners.tolist()):
        phones[owner].append(phone)
    is_hmm = marker != -1
    topologies = []
    for index in range(_count(reader, marker if is_hmm else None)):
        states = []
        for _ in range(_count(reader)):
            forward = INT.read(reader)
            self_loop = forward if is_hmm else INT.read(reader)
            transitions = tuple((INT.read(reader), FLOAT.read(reader)) for _ in range(_count(reader)))
            states.append(State(forward, self_loop, transitions))
        topologies.append(Topology(tuple(phones[index]), tuple(states)))
    return topologies


def _read_text_topologies(reader: Reader) -> list[Topology]:
    topologies = []
    while reader.accept("<TopologyEntry>"):
        reader.expect("<ForPhones>")
        phones, states = [], []
        while not reader.accept("</ForPhones>"):
            phones.append(INT.read(reader))
            if not 0 < phones[-1] <= _MAX_PHONE:
                raise InputError(f"{phones[-1]} is not a phone's number")
        while reader.accept("<State>"):
            INT.read(reader)
            forward = (
                INT.read(reader) if reader.accept("<PdfClass>") or reader.accept("<ForwardPdfClass>") else -1
            )
            self_loop = INT.read(reader) if reader.accept("<SelfLoopPdfClass>") else forward
            transitions = []
            while reader.accept("<Transition>"):
                transitions.append((INT.read(reader), FLOAT.read(reader)))
            reader.expect("</State>")
            states.append(State(forward, self_loop, tuple(transitions)))
        reader.expect("</TopologyEntry>")
        topologies.append(Topology(tuple(phones), tuple(states)))
    return topologies
