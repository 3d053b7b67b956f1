"""The components' calls in one program. Nodes that share a component have their gradients summed."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from components.backends.arena import Arena
from components.layers.base.component import Component
from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from components.steps.multiply import record_matrix_gradient


class Calls:
    def __init__(self, arena: Arena, components: Iterable[str]) -> None:
        """`components` names each once for every node that uses it."""
        self._arena, self._ops, self._uses = arena, arena.ops, Counter(components)
        self._whole: dict[str, LayerCall] = {}
        self._shares: dict[str, list[LayerCall]] = {}

    def admit(self, name: str, component: Component, call: LayerCall) -> LayerCall:
        """The call that the node is to use."""
        self._whole[name] = call
        if self._uses[name] == 1 or call.gradient is None:
            return call
        share = replace(call, gradient=self._arena.take(call.gradient.shape, self._ops.dtype))
        if call.preconditioning and component.matrix_estimations():
            share = replace(share, preconditioning=None, witnessed=[])
        self._shares.setdefault(name, []).append(share)
        return share

    def record_clearing(self) -> None:
        """A layer leaves the padding of its gradient alone."""
        for shares in self._shares.values():
            for share in shares:
                self._ops.fill(share.gradient, 0.0)

    def record_joining(self) -> None:
        """As in Kaldi, natural gradient sees the frames of all a matrix's nodes as one minibatch."""
        for name, shares in self._shares.items():
            whole = self._whole[name]
            for index, share in enumerate(shares):
                self._ops.scaled_copy(whole.gradient, share.gradient, accumulate=index > 0)
            if seen := [pair for share in shares for pair in share.witnessed or ()]:
                whole.gradient = None
                inputs, derivatives = zip(*seen, strict=True)
                record_matrix_gradient(whole, self._joined(inputs), self._joined(derivatives))

    def _joined(self, parts: tuple[Array, ...]) -> Array:
        joined, top = self._arena.take((sum(map(len, parts)), *parts[0].shape[1:])), 0
        for part in parts:
            self._ops.scaled_copy(rows(joined[top : top + len(part)]), rows(part))
            top += len(part)
        return joined

    @property
    def measured(self) -> dict[str, LayerCall]:
        """Those that leave the preconditioning of a matrix to the update."""
        return {name: call for name, call in self._whole.items() if call.measured_rows}
