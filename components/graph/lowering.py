"""The planner's second half: from nodes with their times to steps, fusing where it can."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from components.graph.arena import Arena
from components.graph.descriptor import Term
from components.graph.network import Network
from components.graph.product import Multiply, Piece, Spliced, Survey
from components.graph.site import Site
from components.graph.steps import Apply, Block, Gather, Normalize, Step
from components.graph.timing import Timing, by_phase
from components.graph.value import Value, runs
from components.layers.affine import Product
from components.layers.base import Component
from components.layers.batch_norm import BatchNorm
from components.layers.general_dropout import GeneralDropout
from components.layers.no_op import NoOp
from components.layers.nonlinear import LogSoftmax, Relu

# A GEMM over fewer columns than this is slower than copying them next to their neighbours.
MIN_VIEW_COLUMNS = 64


class Lowering:
    """Builds `steps`. `values` starts with the fed inputs, and gains each node that is stored."""

    def __init__(
        self,
        network: Network,
        timings: Sequence[Timing],
        arena: Arena,
        batch: int,
        stride: int,
        site_for: Callable[[Timing], Site],
        survey_for: Callable[[str, Spliced], Survey | None],
    ) -> None:
        self.network, self.arena, self.batch, self.stride = network, arena, batch, stride
        self.site_for, self.survey_for = site_for, survey_for
        self.timings = {timing.node.name: timing for timing in timings}
        self.steps: list[Step] = []
        self.values: dict[str, Value] = {}
        self._reads = Counter(term.node for timing in timings for term in timing.terms)
        self._reader = {term.node: timing for timing in timings for term in timing.terms}

    def lower(self, fed: dict[str, Value], skip_softmax: bool) -> dict[str, tuple[Value, bool]]:
        """For each output, its value and whether a closing log-softmax was left to the objective."""
        chains = self._fusable_chains()
        inside = {timing.node.name for chain in chains.values() for timing in chain[:-1]}
        heads: dict[str, tuple[Value, bool]] = {}
        for name, timing in self.timings.items():
            component = self._component(timing)
            if name in inside:
                continue
            if name in chains:
                self._add(self._normalize(chains[name]))
            elif timing.node.kind == "input":
                self.values[name] = self._feed(timing, fed[name])
            elif timing.node.kind == "output":
                if name not in heads:
                    heads[name] = self._descriptor(timing, copy=self._reads[timing.terms[0].node] > 1), False
            elif isinstance(component, Product):
                self._add(self._multiply(timing, component))
            elif (
                skip_softmax and isinstance(component, LogSoftmax) and (output := self._output_after(timing))
            ):
                heads[output] = self._descriptor(timing, copy=self._reads[timing.terms[0].node] > 1), True
            elif isinstance(component, NoOp) and component.backprop_scale == 1:
                self.values[name] = self._descriptor(timing, copy=True)
            else:
                assert component
                self._add(
                    Apply(self._value(timing), self._descriptor(timing), component, self.site_for(timing))
                )
        return heads

    def _component(self, timing: Timing | None) -> Component | None:
        return self.network.components.get(timing.node.component) if timing else None

    def _add(self, step: Step) -> Value:
        self.steps.append(step)
        self.values[step.output.name] = step.output
        return step.output

    def _value(self, timing: Timing) -> Value:
        name = timing.node.name
        return Value(self.arena, name, timing.times, self.batch, self.network.dims[name], False)

    def _feed(self, timing: Timing, fed: Value) -> Value:
        """A single fed row, such as an i-vector, holds for all times."""
        if np.array_equal(timing.times, fed.times) and fed.data.dtype == self.arena.ops.activation_dtype:
            return fed
        times = timing.times if len(fed.times) > 1 else np.repeat(fed.times, len(timing.times))
        term = Term(np.arange(len(times)), times, fed.name, fed.dim)
        return self._add(Gather(self._value(timing), [(term, fed)]))

    def _is_whole(self, term: Term, timing: Timing) -> bool:
        """Whether the term takes every column of its node, at every time that `timing` reads."""
        return bool(term.node) and (
            term.dim == self.network.dims[term.node or ""] and len(term.positions) == len(timing.input_times)
        )

    def _is_identity(self, term: Term, timing: Timing) -> bool:
        assert timing.node.input
        return (
            self._is_whole(term, timing)
            and term.scale == 1
            and term.dim == timing.node.input.dim(self.network.dims)
            and np.array_equal(term.times, self.timings[term.node or ""].times)
        )

    def _descriptor(self, timing: Timing, copy: bool = False) -> Value:
        """The node's input as one contiguous value."""
        assert timing.node.input
        if not copy and len(timing.terms) == 1 and self._is_identity(timing.terms[0], timing):
            return self.values[timing.terms[0].node or ""]
        dim = timing.node.input.dim(self.network.dims)
        value = Value(
            self.arena, f"the input of {timing.node.name}", timing.input_times, self.batch, dim, False
        )
        return self._add(Gather(value, [(term, self.values.get(term.node or "")) for term in timing.terms]))

    def _sole_reader(self, timing: Timing, terms: int = 1) -> Timing | None:
        """The one node that reads this one, if it takes it unchanged as one of so many terms."""
        name = timing.node.name
        if self._reads[name] != 1 or len((reader := self._reader[name]).terms) != terms:
            return None
        return reader if any(t.node == name and self._is_identity(t, reader) for t in reader.terms) else None

    def _output_after(self, timing: Timing) -> str | None:
        reader = self._sole_reader(timing)
        return reader.node.name if reader and reader.node.kind == "output" else None

    def _fusable_chains(self) -> dict[str, list[Timing]]:
        """[ReLU,] batch-norm [, dropout] [, sum with a bypass], by the name of the last node."""
        relus = {
            reader.node.name: timing
            for timing in self.timings.values()
            if isinstance(relu := self._component(timing), Relu)
            and relu.block_dim is None
            and (reader := self._sole_reader(timing))
        }
        chains: dict[str, list[Timing]] = {}
        for name, timing in self.timings.items():
            norm = self._component(timing)
            if not isinstance(norm, BatchNorm) or norm.block_dim != norm.dim:
                continue
            chain = [relus[name], timing] if name in relus else [timing]
            reader = self._sole_reader(timing)
            if reader and isinstance(dropout := self._component(reader), GeneralDropout) and dropout.fusable:
                chain.append(reader)
            reader = self._sole_reader(chain[-1], terms=2)
            if reader and reader.node.name not in chains and self._bypass(reader, chain):
                chain.append(reader)
            chains[chain[-1].node.name] = chain
        return chains

    def _bypass(self, total: Timing, chain: list[Timing]) -> Term | None:
        no_op = self._component(total)
        if not isinstance(no_op, NoOp) or no_op.backprop_scale != 1:
            return None
        (term,) = (term for term in total.terms if term.node != chain[-1].node.name)
        # The fused backward pass writes the input's and the bypass's derivatives at once: they must differ.
        apart = all(term.node != other.node for other in chain[0].terms)
        distinct = len(np.unique(term.times)) == len(term.times)
        return term if self._is_whole(term, total) and term.dim == no_op.dim and distinct and apart else None

    def _normalize(self, chain: list[Timing]) -> Step:
        parts = {}
        for timing in chain:
            component = self._component(timing)
            if isinstance(component, NoOp):
                term = self._bypass(timing, chain[:-1])
                assert term and term.node
                parts["bypass"] = term, self.values[term.node]
            else:
                role = {Relu: "relu", BatchNorm: "norm", GeneralDropout: "dropout"}[type(component)]  # type: ignore[index]
                parts[role] = component, self.site_for(timing)  # type: ignore[assignment]
        return Normalize(self._value(chain[-1]), self._descriptor(chain[0]), Block(**parts))  # type: ignore[arg-type]

    def _multiply(self, timing: Timing, component: Product) -> Step:
        terms = timing.terms
        in_place = (
            all(self._is_whole(term, timing) and term.scale == 1 for term in terms)
            and sum(term.dim for term in terms) == component.input_dim
            and len({term.column for term in terms}) == len(terms)
            and (len(terms) == 1 or min(term.dim for term in terms) >= MIN_VIEW_COLUMNS)
            and all(len(np.unique(term.times)) == len(term.times) for term in terms)
        )
        if not in_place:
            whole, times = self._descriptor(timing), timing.input_times
            terms = [replace(Term(np.arange(len(times)), times, dim=whole.dim), node=whole.name)]
        spliced = self._spliced(timing, component, terms, timing.times)
        # Kaldi's TdnnComponent fills gaps in its times with rows that only natural gradient notices.
        grid = _without_gaps(timing.times) if len(component.time_offsets) > 1 else timing.times
        surveyed = self._spliced(timing, component, terms, by_phase(grid, self.stride))
        survey = self.survey_for(timing.node.component, surveyed)
        return Multiply(self._value(timing), spliced, self.site_for(timing), survey)

    def _spliced(self, timing: Timing, component: Product, terms: list[Term], times: np.ndarray) -> Spliced:
        order, pieces = np.argsort(timing.input_times), []
        for index, offset in enumerate(component.time_offsets):
            present = np.flatnonzero(np.isin(times + offset, timing.input_times))
            read = order[np.searchsorted(timing.input_times, times[present] + offset, sorter=order)]
            for term in terms:
                source, column = self.values[term.node or ""], index * component.input_dim + term.column
                for own, theirs in runs(present, source.positions(term.times[read])):
                    pieces.append(Piece(own, column, source, theirs))
        ones = component.columns if component.has_bias else None
        return Spliced(self.arena, pieces, len(times), self.batch, ones)


def _without_gaps(times: np.ndarray) -> np.ndarray:
    return np.arange(times.min(), times.max() + 1, np.gcd.reduce(times - times.min()) or 1)
