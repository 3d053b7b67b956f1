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
    """Gives each node of a shared component a gradient of its own, and sums them after the backward pass.

    `components` names each component once for every node that uses it.
    """

    def __init__(self, arena: Arena, components: Iterable[str]) -> None:
        self._arena = arena
        self._ops = arena.ops
        self._uses = Counter(components)
        self._whole: dict[str, LayerCall] = {}  # by component: a call that has its real gradient
        self._shares: dict[str, list[LayerCall]] = {}  # by shared component: its nodes' calls

    def register(self, name: str, component: Component, call: LayerCall) -> LayerCall:
        """Note a node's call of a component, and return the call that the node is to use instead."""
        self._whole[name] = call
        if self._uses[name] == 1 or call.gradient is None:
            return call
        share = replace(call, gradient=self._arena.take(call.gradient.shape, self._ops.dtype))
        if call.preconditioning and component.matrix_estimations():
            share = replace(share, preconditioning=None, shared_samples=[])
        self._shares.setdefault(name, []).append(share)
        return share

    def record_clearing(self) -> None:
        """Zero the shares' gradients, since a layer leaves the padding of its gradient alone."""
        for shares in self._shares.values():
            for share in shares:
                self._ops.fill(share.gradient, 0.0)

    def record_joining(self) -> None:
        """Sum each shared component's gradients, and measure its matrix for natural gradient.

        As in Kaldi, natural gradient sees the frames of all a matrix's nodes as one minibatch.
        """
        for name, shares in self._shares.items():
            whole = self._whole[name]
            for index, share in enumerate(shares):
                self._ops.scaled_copy(whole.gradient, share.gradient, accumulate=index > 0)
            samples = [pair for share in shares for pair in share.shared_samples or ()]
            if samples:
                whole.gradient = None  # it is already summed, so only the measuring is left
                inputs, derivatives = zip(*samples, strict=True)
                record_matrix_gradient(whole, self._joined(inputs), self._joined(derivatives))

    def _joined(self, parts: tuple[Array, ...]) -> Array:
        """Concatenate the parts in time, into a new buffer."""
        joined = self._arena.take((sum(map(len, parts)), *parts[0].shape[1:]))
        top = 0
        for part in parts:
            self._ops.scaled_copy(rows(joined[top : top + len(part)]), rows(part))
            top += len(part)
        return joined

    @property
    def measured(self) -> dict[str, LayerCall]:
        """The calls, by component, that leave the preconditioning of a matrix to the update."""
        return {name: call for name, call in self._whole.items() if call.measured_rows}
