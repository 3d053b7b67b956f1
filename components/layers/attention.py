"""Self-attention over a fixed stretch of frames (Povey et al., 2018).

Each head's input is its key, its value and its query. The query ends with a bias for each position.
"""

from typing import Any

import numpy as np

from components import matrix
from components.layers.base.component import FixedOffsetComponent
from components.layers.base.fields import BOOL, DIM, DOUBLE, FLOAT, INT, MATRIX, VECTOR, Field, Values
from components.layers.base.options import MAX_DIM
from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.step import FrameWise
from components.steps.value import Value
from components.steps.wiring import TimedNode
from storage.errors import require

MAX_POSITIONS = 256


class Attention(FixedOffsetComponent):
    """Time-restricted self-attention, with several heads.

    An optional frame that is missing has a key and a value of zeros, and still takes its attention weight.
    """

    kind = "RestrictedAttentionComponent"
    fields = (
        Field("<NumHeads>", "heads", DIM, 1, "num-heads"),
        Field("<KeyDim>", "key_dim", DIM, key="key-dim"),
        Field("<ValueDim>", "value_dim", DIM, key="value-dim"),
        Field("<NumLeftInputs>", "left", INT, key="num-left-inputs"),
        Field("<NumRightInputs>", "right", INT, key="num-right-inputs"),
        Field("<TimeStride>", "stride", DIM, 1, "time-stride"),
        Field("<NumLeftInputsRequired>", "left_required", INT, -1, "num-left-inputs-required"),
        Field("<NumRightInputsRequired>", "right_required", INT, -1, "num-right-inputs-required"),
        Field("<OutputContext>", "outputs_context", BOOL, True, "output-context"),
        Field("<KeyScale>", "key_scale", FLOAT, -1.0, "key-scale"),
        # Kaldi's diagnostics, which are kept as they are.
        Field("<StatsCount>", "count", DOUBLE, 0.0),
        Field("<EntropyStats>", "entropies", VECTOR, np.zeros(0)),
        Field("<PosteriorStats>", "posteriors", MATRIX, np.zeros((0, 0))),
    )
    heads: int
    key_dim: int
    value_dim: int
    left: int
    right: int
    stride: int
    left_required: int
    right_required: int
    outputs_context: bool  # whether each head's output ends with its attention weights
    key_scale: float

    def assemble(self, values: Values) -> None:
        require(
            min(self.left, self.right) >= 0 and 0 < self.left + self.right < MAX_POSITIONS,
            f"num-left-inputs and num-right-inputs must add up to between 1 and {MAX_POSITIONS - 1}",
        )
        self.key_scale = self.key_dim**-0.5 if self.key_scale < 0 else self.key_scale
        self.left_required = self.left if self.left_required < 0 else self.left_required
        self.right_required = self.right if self.right_required < 0 else self.right_required
        require(
            self.left_required <= self.left and self.right_required <= self.right,
            "it requires more than it reads",
        )
        self.time_offsets = tuple(self.stride * step for step in range(-self.left, self.right + 1))
        self.required_offsets = self.time_offsets[
            self.left - self.left_required : self.left + self.right_required + 1
        ]
        require(self.input_dim <= MAX_DIM, f"a dimension may not exceed {MAX_DIM}")

    @property
    def input_dim(self) -> int:
        return self.heads * (2 * self.key_dim + self.value_dim + len(self.time_offsets))

    @property
    def output_dim(self) -> int:
        context_dim = len(self.time_offsets) if self.outputs_context else 0
        return self.heads * (self.value_dim + context_dim)

    @property
    def part_starts(self) -> list[int]:
        """The columns at which a head's value, its query and its position biases begin."""
        return [self.key_dim, self.key_dim + self.value_dim, 2 * self.key_dim + self.value_dim]

    def structure(self) -> tuple[Any, ...]:
        return *super().structure(), self.heads, self.time_offsets, self.required_offsets

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        return builder.add(_Attend(self, node, builder))


class _Attend(FrameWise):
    """The step that computes attention. Its arrays are (time, batch, head, dim)."""

    backward_reads_output = False

    def __init__(self, layer: Attention, node: TimedNode, builder: Builder) -> None:
        output = builder.output(node)
        source = builder.input(node)
        super().__init__(output, [source], [builder.call(node)])
        self._layer = layer
        # A position in the window, a run of output times, and the run of input times that they read there.
        self._stretches = [
            (position, output_times, input_times)
            for position, offset in enumerate(layer.time_offsets)
            for output_times, input_times in source.stretches(node.times + offset)
        ]
        self._query_times = self.arena.constant(source.positions(node.times))  # as positions in the input

    def _by_head(self, frames: Array) -> Array:
        return frames.reshape(*frames.shape[:2], self._layer.heads, -1)

    def _split_input(self, x: Array) -> list[Array]:
        """Return views of the keys, the values, the queries and the position biases."""
        return self.ops.xp.split(self._by_head(x), self._layer.part_starts, axis=3)

    def _add_dot_products(self, scores: Array, at_outputs: Array, at_inputs: Array) -> None:
        """Add to each position's score the dot product of the output's vector and that input's."""
        for position, output_times, input_times in self._stretches:
            products = self.ops.xp.einsum("tbhd,tbhd->tbh", at_outputs[output_times], at_inputs[input_times])
            scores[output_times, :, :, position] += products

    def _add_to_outputs(self, at_outputs: Array, weights: Array, at_inputs: Array) -> None:
        """Add to each output's vector the weighted vectors of the inputs in its window."""
        for position, output_times, input_times in self._stretches:
            at_outputs[output_times] += weights[output_times, :, :, position, None] * at_inputs[input_times]

    def _add_to_inputs(self, at_inputs: Array, weights: Array, at_outputs: Array) -> None:
        """Add to each input's vector the weighted vectors of the outputs that read it."""
        for position, output_times, input_times in self._stretches:
            at_inputs[input_times] += weights[output_times, :, :, position, None] * at_outputs[output_times]

    def _attention_weights(self, x: Array) -> Array:
        keys, _, queries, biases = self._split_input(x)
        scores = biases[self._query_times]
        self._add_dot_products(scores, self._layer.key_scale * queries[self._query_times], keys)
        return matrix.softmax(scores)

    def _output(self, x: Array, weights: Array) -> Array:
        _, values, _, _ = self._split_input(x)
        mixed = self.ops.xp.zeros((*weights.shape[:3], self._layer.value_dim), x.dtype)
        self._add_to_outputs(mixed, weights, values)
        return self.ops.xp.concatenate([mixed, weights], axis=3) if self._layer.outputs_context else mixed

    def _derivative(self, x: Array, weights: Array, dy: Array) -> Array:
        xp = self.ops.xp
        scale = self._layer.key_scale
        keys, values, queries, _ = self._split_input(x)
        dx = xp.zeros_like(x)
        d_keys, d_values, d_queries, d_biases = self._split_input(dx)
        d_mixed, d_context = xp.split(self._by_head(dy), [self._layer.value_dim], axis=3)

        d_weights = d_context.copy() if self._layer.outputs_context else xp.zeros_like(weights)
        self._add_dot_products(d_weights, d_mixed, values)
        self._add_to_inputs(d_values, weights, d_mixed)

        d_scores = matrix.softmax_backward(weights, d_weights)
        d_biases[self._query_times] = d_scores
        self._add_to_inputs(d_keys, d_scores, scale * queries[self._query_times])
        d_scaled_queries = xp.zeros((*weights.shape[:3], keys.shape[3]), x.dtype)
        self._add_to_outputs(d_scaled_queries, d_scores, keys)
        d_queries[self._query_times] = scale * d_scaled_queries
        return dx

    def forward(self) -> None:
        (call,) = self.calls
        x = self.inputs[0].data
        call.memo = call.scratch((*self.output.shape[:2], self._layer.heads, len(self._layer.time_offsets)))
        call.assign(call.memo, self._attention_weights, x)
        call.assign(self.output.data, self._output, x, call.memo)

    def differentiate(self, dy: Array, dx: Array) -> None:
        (call,) = self.calls
        call.assign(dx, self._derivative, self.inputs[0].data, call.memo, dy)
