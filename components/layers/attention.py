"""Self-attention over a fixed stretch of frames (Povey et al., 2018).

Each head's input is its key, its value and its query. The query ends with a bias for each position.
"""

from typing import Any

import numpy as np

from components import matrix
from components.layers.base.component import Spreading
from components.layers.base.fields import BOOL, DIM, DOUBLE, FLOAT, INT, MATRIX, VECTOR, Field, Values
from components.layers.base.options import MAX_DIM
from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.step import FrameWise
from components.steps.value import Value
from components.steps.wiring import TimedNode
from storage.errors import require

MAX_POSITIONS = 256


class Attention(Spreading):
    """An optional frame that is missing has a key and a value of zeros, and still takes its share."""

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
        Field("<OutputContext>", "gives_shares", BOOL, True, "output-context"),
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
    gives_shares: bool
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
        return self.heads * (self.value_dim + self.gives_shares * len(self.time_offsets))

    @property
    def edges(self) -> list[int]:
        """Where a head's value, its query and its biases begin."""
        return [self.key_dim, self.key_dim + self.value_dim, 2 * self.key_dim + self.value_dim]

    def structure(self) -> tuple[Any, ...]:
        return *super().structure(), self.heads, self.time_offsets, self.required_offsets

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        return builder.add(_Attend(self, node, builder))


class _Attend(FrameWise):
    backward_reads_output = False

    def __init__(self, layer: Attention, node: TimedNode, builder: Builder) -> None:
        super().__init__(builder.output(node), [source := builder.input(node)], [builder.call(node)])
        self._layer, self._stretches = layer, []
        for position, offset in enumerate(layer.time_offsets):
            self._stretches += [(position, *run) for run in source.stretches(node.times + offset)]
        self._own = self.arena.constant(source.positions(node.times))

    def _by_head(self, frames: Array) -> Array:
        return frames.reshape(*frames.shape[:2], self._layer.heads, -1)

    def _parts(self, x: Array) -> list[Array]:
        """The keys, the values, the queries and the biases."""
        return self.ops.xp.split(self._by_head(x), self._layer.edges, axis=3)

    def _add_matches(self, scores: Array, own: Array, others: Array) -> None:
        for position, times, read in self._stretches:
            scores[times, :, :, position] += self.ops.xp.einsum("tbhd,tbhd->tbh", own[times], others[read])

    def _add_mixtures(self, own: Array, shares: Array, others: Array) -> None:
        for position, times, read in self._stretches:
            own[times] += shares[times, :, :, position, None] * others[read]

    def _add_spread(self, others: Array, shares: Array, own: Array) -> None:
        for position, times, read in self._stretches:
            others[read] += shares[times, :, :, position, None] * own[times]

    def _shares(self, x: Array) -> Array:
        keys, _, queries, biases = self._parts(x)
        self._add_matches(scores := biases[self._own], self._layer.key_scale * queries[self._own], keys)
        return matrix.softmax(scores)

    def _mix(self, x: Array, shares: Array) -> Array:
        mixed = self.ops.xp.zeros((*shares.shape[:3], self._layer.value_dim), x.dtype)
        self._add_mixtures(mixed, shares, self._parts(x)[1])
        return self.ops.xp.concatenate([mixed, shares], axis=3) if self._layer.gives_shares else mixed

    def _derivative(self, x: Array, shares: Array, dy: Array) -> Array:
        xp, scale, (keys, values, queries, _) = self.ops.xp, self._layer.key_scale, self._parts(x)
        d_mixed, given = xp.split(self._by_head(dy), [self._layer.value_dim], axis=3)
        d_keys, d_values, d_queries, d_biases = self._parts(dx := xp.zeros_like(x))
        d_shares = given.copy() if self._layer.gives_shares else xp.zeros_like(shares)
        self._add_matches(d_shares, d_mixed, values)
        self._add_spread(d_values, shares, d_mixed)
        d_biases[self._own] = d_scores = matrix.softmax_backward(shares, d_shares)
        self._add_spread(d_keys, d_scores, scale * queries[self._own])
        self._add_mixtures(pulls := xp.zeros((*shares.shape[:3], keys.shape[3]), x.dtype), d_scores, keys)
        d_queries[self._own] = scale * pulls
        return dx

    def forward(self) -> None:
        (call,), x = self.calls, self.inputs[0].data
        call.memo = call.scratch((*self.output.shape[:2], self._layer.heads, len(self._layer.time_offsets)))
        call.assign(call.memo, self._shares, x)
        call.assign(self.output.data, self._mix, x, call.memo)

    def differentiate(self, dy: Array, dx: Array) -> None:
        self.calls[0].assign(dx, self._derivative, self.inputs[0].data, self.calls[0].memo, dy)
