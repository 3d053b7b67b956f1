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
        states = self.states_of_phone
        rows = [(-1, -1, -1)]
        for row, (phone, state, _, _) in enumerate(self.tuples.tolist()):
            require(0 <= state < len(states.get(phone, ())), f"phone {phone} has no state {state}")
            rows += [(row, state, target) for target, _ in states[phone][state].transitions]
            require(len(rows) <= len(self.log_probs), "the transition model is inconsistent")
        return TransitionIds(*np.array(rows, np.int32).T)

    @cached_property
    def is_self_loop(self) -> np.ndarray:
        """Whether each transition id is a self-loop. Element 0 is True, since it leads nowhere new."""
        return self.ids.sources == self.ids.targets

    @cached_property
    def phone_of_id(self) -> np.ndarray:
        """The phone of each transition id. Element 0 is 0."""
        phones = self.tuples[self.ids.rows, 0]
        phones[0] = 0
        return phones

    @cached_property
    def phone_started_by_id(self) -> np.ndarray:
        """The phone that each transition id starts, or 0.

        Kaldi's graphs put a state's self-loops after the transition that leaves it. So a phone starts with
        a transition out of its first state.
        """
        return np.where((self.ids.sources == 0) & ~self.is_self_loop, self.phone_of_id, 0)

    @cached_property
    def ends_phone(self) -> np.ndarray:
        """Whether each transition id leads to its phone's last state, which emits nothing."""
        last_states = [len(self.states_of_phone[phone]) - 1 for phone in self.phone_of_id[1:].tolist()]
        return np.append(False, self.ids.targets[1:] == last_states) & ~self.is_self_loop

    @cached_property
    def pdf_of_id(self) -> np.ndarray:
        """The pdf of each transition id. Ids start at 1, so element 0 is -1."""
        pdfs = self.tuples[self.ids.rows, np.where(self.is_self_loop, 3, 2)]
        pdfs[0] = -1
        return pdfs

    @cached_property
    def loop_of_id(self) -> np.ndarray:
        """The id of the self-loop of the state that each transition leaves, or 0."""
        loop_ids = np.flatnonzero(self.is_self_loop)[1:]
        loop_of_row = np.zeros(len(self.tuples) + 1, np.int32)  # the last is for id 0, whose row is -1
        loop_of_row[self.ids.rows[loop_ids]] = loop_ids
        return loop_of_row[self.ids.rows]

    def structure(self) -> str:
        """Digest what the transition ids mean, without their probabilities, which training changes."""
        shapes = {
            phone: [
                (state.forward_class, state.self_loop_class, [target for target, _ in state.transitions])
                for state in topology.states
            ]
            for topology in self.topologies
            for phone in topology.phones
        }
        return hashlib.sha256(repr((sorted(shapes.items()), self.tuples.tolist())).encode()).hexdigest()

    @property
    def is_hmm(self) -> bool:
        """Whether each state's self-loop has the same pdf as its other transitions, as Kaldi's IsHmm."""
        return _are_hmms(self.topologies)

    @classmethod
    def read(cls, reader: Reader) -> "TransitionModel":
        reader.expect("<TransitionModel>", "<Topology>")
        topologies = _read_binary_topologies(reader) if reader.binary else _read_text_topologies(reader)
        reader.expect("</Topology>")
        opening = reader.token()
        require(opening in ("<Triples>", "<Tuples>"), f"expected <Triples> or <Tuples>, found {opening!r}")
        width = 3 if opening == "<Triples>" else 4
        numbers = [INT.read(reader) for _ in range(width * _read_count(reader))]
        tuples = np.array(numbers, np.int32).reshape(-1, width)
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
        name = "Triples" if self.is_hmm else "Tuples"
        width = 3 if self.is_hmm else 4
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
        topology_of_phone = np.full(phones[-1] + 1, -1, np.int32)
        for index, topology in enumerate(self.topologies):
            topology_of_phone[list(topology.phones)] = index
        writer.int_vector(np.array(phones, np.int32))
        writer.int_vector(topology_of_phone)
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
                for target, probability in state.transitions:
                    writer.int(target)
                    writer.float(probability)


def topology_text(topologies: list[Topology]) -> str:
    """Write what lies between <Topology> and </Topology> in Kaldi's text form."""
    classes = "<PdfClass> {0}" if _are_hmms(topologies) else "<ForwardPdfClass> {0} <SelfLoopPdfClass> {1}"
    lines = [""]
    for topology in topologies:
        lines += ["<TopologyEntry>", "<ForPhones>", " ".join(map(str, topology.phones)), "</ForPhones>"]
        for index, state in enumerate(topology.states):
            emits = state.forward_class >= 0
            pdfs = classes.format(state.forward_class, state.self_loop_class) if emits else ""
            arcs = "".join(
                f"<Transition> {target} {probability:.9g} " for target, probability in state.transitions
            )
            lines.append(f"<State> {index} {pdfs} {arcs}</State>")
        lines.append("</TopologyEntry>\n")
    return "\n".join(lines)


def _are_hmms(topologies: list[Topology]) -> bool:
    states = (state for topology in topologies for state in topology.states)
    return all(state.forward_class == state.self_loop_class for state in states)


def _read_count(reader: Reader) -> int:
    return _checked_count(INT.read(reader))


def _checked_count(count: int) -> int:
    require(0 <= count <= _MAX_COUNT, f"the transition model claims {count} entries")
    return count


def _read_binary_topologies(reader: Reader) -> list[Topology]:
    reader.int_vector()  # the phones, which the next vector implies
    topology_of_phone = reader.int_vector()
    marker = INT.read(reader)  # the number of topologies, or -1 before it if self-loops have their own pdfs
    require(len(topology_of_phone) <= _MAX_PHONE + 1, f"a phone's number may not exceed {_MAX_PHONE}")
    phones = defaultdict(list)
    for phone, index in enumerate(topology_of_phone.tolist()):
        phones[index].append(phone)
    is_hmm = marker != -1
    topologies = []
    for index in range(_checked_count(marker) if is_hmm else _read_count(reader)):
        states = []
        for _ in range(_read_count(reader)):
            forward = INT.read(reader)
            self_loop = forward if is_hmm else INT.read(reader)
            transitions = tuple((INT.read(reader), FLOAT.read(reader)) for _ in range(_read_count(reader)))
            states.append(State(forward, self_loop, transitions))
        topologies.append(Topology(tuple(phones[index]), tuple(states)))
    return topologies


def _read_text_topologies(reader: Reader) -> list[Topology]:
    topologies = []
    while reader.accept("<TopologyEntry>"):
        reader.expect("<ForPhones>")
        phones = []
        states = []
        while not reader.accept("</ForPhones>"):
            phones.append(INT.read(reader))
            if not 0 < phones[-1] <= _MAX_PHONE:
                raise InputError(f"{phones[-1]} is not a phone's number")
        while reader.accept("<State>"):
            INT.read(reader)
            emits = reader.accept("<PdfClass>") or reader.accept("<ForwardPdfClass>")
            forward = INT.read(reader) if emits else -1
            self_loop = INT.read(reader) if reader.accept("<SelfLoopPdfClass>") else forward
            transitions = []
            while reader.accept("<Transition>"):
                transitions.append((INT.read(reader), FLOAT.read(reader)))
            reader.expect("</State>")
            states.append(State(forward, self_loop, tuple(transitions)))
        reader.expect("</TopologyEntry>")
        topologies.append(Topology(tuple(phones), tuple(states)))
    return topologies
