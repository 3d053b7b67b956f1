"""The operations, as plain array code for NumPy or CuPy. This defines what is right.

The tuned backends override these methods, and are tested against them. Activations are contiguous
(time, batch, dim) arrays.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from components import matrix
from components.backends.arguments import (
    Activation,
    ActivationKind,
    Chunks,
    Control,
    Normalization,
    UpdateTable,
    Workspace,
)
from components.backends.chain_arguments import ChainProblem
from components.backends.chain_reference import score_chain
from components.backends.natural_gradient import PreconditionedGradient, Preconditioner
from components.backends.recording import recorded
from components.backends.sequences import Sequences
from components.backends.update_reference import apply_update
from components.matrix.arrays import Array


class Backend(Sequences):
    """The reference backend, which has every operation."""

    name = "reference"

    # Features. These act at once, and are never recorded.

    def stage_chunks(self, chunks: Chunks) -> Any:
        """Do the part of feeding features that another thread can do ahead of the step. `feed` takes it."""
        from storage.codec.compressed import decode_rows

        features = np.empty((chunks.length, *chunks.scale.shape), np.float32)
        for index, (blob, first_row) in enumerate(zip(chunks.blobs, chunks.first_rows.tolist(), strict=True)):
            decode_rows(blob, first_row, features[:, index])
        features *= chunks.scale
        features += chunks.offset
        return features

    def feed(self, target: Array, staged: Any) -> None:
        """Overwrite `target` with what `stage_chunks` returned, or with a host array."""
        self.upload(target, staged)

    # Layers

    @recorded
    def activation_forward(self, activation: Activation, x: Array, y: Array) -> None:
        """y = f(x), adding to the activation's statistics if it has any."""
        y[...] = self._activate(activation, x)

    @recorded
    def activation_backward(self, activation: Activation, y: Array, dy: Array, dx: Array) -> None:
        """dx = dy f'(x), plus the self-repair term. The slope is computed from y."""
        dx[...] = dy * self._slope(activation, y) + self._repair(activation, y)

    def _activate(self, activation: Activation, x: Array) -> Array:
        xp = self.xp
        dim = x.shape[-1]
        if activation.kind == ActivationKind.RELU:
            y = xp.maximum(x, 0)
        elif activation.kind == ActivationKind.TANH:
            y = xp.tanh(x)
        else:
            y = matrix.sigmoid(x)
        if activation.statistics is not None:
            sums = [array.sum(axis=(0, 1), dtype=np.float64) for array in (y, self._slope(activation, y))]
            activation.statistics[:-1] += xp.nan_to_num(xp.concatenate(sums), posinf=0, neginf=0)
            activation.statistics[-1] += x.size // dim
        return y

    def _slope(self, activation: Activation, y: Array) -> Array:
        if activation.kind == ActivationKind.RELU:
            return (y > 0).astype(self.dtype)
        return 1 - y * y if activation.kind == ActivationKind.TANH else y * (1 - y)

    def _repair(self, activation: Activation, y: Array) -> Array:
        """Return the self-repair term, which pushes a unit toward its useful range.

        Kaldi applies twice this, on a random half of the minibatches.
        """
        if activation.statistics is None:
            return 0
        dim = y.shape[-1]
        count = activation.statistics[-1]
        slopes = activation.statistics[dim:-1]
        if activation.kind == ActivationKind.RELU:
            slopes = self.xp.tile(
                slopes.reshape(-1, activation.block_dim).mean(0), dim // activation.block_dim
            )
            direction = 1.0 * (slopes <= activation.lower * count) - (slopes > activation.upper * count)
        else:
            outward = y if activation.kind == ActivationKind.TANH else 2 * y - 1
            direction = -outward * (slopes < activation.lower * count)
        return activation.repair_scale * direction

    @recorded
    def normalize_forward(self, norm: Normalization, x: Array, y: Array) -> None:
        """Apply batch-norm, with whatever of ReLU, dropout and bypass `norm` has."""
        if not norm.repeated:
            self._set_moments(norm, self._activate(norm.relu, x) if norm.relu else x)
        result = ((self.xp.maximum(x, 0) if norm.relu else x) - norm.moments[0]) * norm.moments[1]
        if norm.mask is not None:
            result *= norm.mask
        if norm.bypass:
            result += norm.bypass.scale * matrix.take_rows(norm.bypass.source, norm.bypass.positions)
        y[...] = result
        self._add_energy(norm.energy, y)

    def _set_moments(self, norm: Normalization, x: Array) -> None:
        """Set the mean and the scale, and with `from_batch` add the minibatch to the statistics.

        A column whose moments are not finite keeps the mean and the variance that it had stored.
        """
        xp = self.xp
        dim = norm.block_dim
        count = x.size // norm.block_dim
        x = x.reshape(1, count, dim)
        moments = norm.moments.reshape(2, -1, dim)
        stored = norm.statistics[:-1].reshape(2, dim)
        mean, square = stored / xp.maximum(norm.statistics[-1], 1e-300)
        square = xp.where(norm.statistics[-1] == 0, square + 1, square)  # no statistics yet: unit variance
        if norm.from_batch:
            batch = xp.stack([x.mean((0, 1), np.float64), xp.square(x, dtype=np.float64).mean((0, 1))])
            stored += count * xp.where(xp.isfinite(batch[1]), batch, xp.stack([mean, square]))
            norm.statistics[-1] += count
            norm.statistics[...] *= norm.controls[Control.STATISTICS_DECAY]
            mean, square = batch
        moments[0] = mean
        moments[1] = norm.target_rms / xp.sqrt(xp.maximum(square - mean * mean, 0) + norm.epsilon)

    @recorded
    def normalize_backward(self, norm: Normalization, x: Array, dy: Array, dx: Array) -> None:
        """Pass the derivative back through `normalize_forward`, to `dx` and any bypass. `dx` may be `dy`."""
        if bypass := norm.bypass:
            if bypass.accumulate:
                matrix.add_to_rows(bypass.source, dy, bypass.positions, bypass.scale)
            else:
                bypass.source[bypass.positions] = bypass.scale * dy
        x = self.xp.maximum(x, 0) if norm.relu else x
        dy = dy if norm.mask is None else dy * norm.mask
        if norm.from_batch:
            normalized = (x - norm.moments[0]) * norm.moments[1] / norm.target_rms
            mean_dy = dy.reshape(-1, norm.block_dim).mean(0, np.float64)
            correlation = (normalized * dy).reshape(-1, norm.block_dim).mean(0, np.float64)
            blocks = x.shape[-1] // norm.block_dim
            dy = dy - self.xp.tile(mean_dy, blocks) - normalized * self.xp.tile(correlation, blocks)
        dy = dy * norm.moments[1]
        dx[...] = dy * (x > 0) + self._repair(norm.relu, x) if norm.relu else dy
        self._add_energy(norm.energy, dx)

    def uniform(self, shape: Sequence[int], controls: Array, salt: int) -> Array:
        """Return random numbers in [0, 1) that depend only on the seed, the salt and their position.

        They are the same on every backend.
        """
        xp = self.xp

        def mix(bits: Array) -> Array:  # MurmurHash3's finaliser
            bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
            bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
            return bits ^ bits >> 16

        seed = controls[Control.SEED : Control.SEED + 1].astype(np.uint32)
        stream = mix(mix(seed) + np.uint32(salt))
        bits = mix(mix(xp.arange(int(np.prod(shape)), dtype=np.uint32)) ^ stream)
        return ((bits >> 8).astype(self.dtype) / (1 << 24)).reshape(shape)

    @recorded
    def dropout_mask(
        self, mask: Array, controls: Array, salt: int, proportion: float, continuous: bool
    ) -> None:
        """Fill a contiguous mask with factors of mean 1.

        A continuous mask is uniform on [1 - 2p, 1 + 2p], and any other is zero with probability p. p is the
        scheduled proportion in `controls` if there is one, and otherwise `proportion`.
        """
        p = self.xp.where(controls[Control.DROPOUT] < 0, proportion, controls[Control.DROPOUT])
        draws = self.uniform(mask.shape, controls, salt)
        mask[...] = 1 + 2 * p * (2 * draws - 1) if continuous else (draws >= p) / (1 - p)

    @recorded
    def apply_mask(self, target: Array, source: Array, mask: Array) -> None:
        """Multiply every time of `source` by the (batch, dim) `mask`, into `target`."""
        target[...] = source * mask

    @recorded
    def log_softmax_forward(self, x: Array, y: Array) -> None:
        y[...] = matrix.log_softmax(x)

    @recorded
    def log_softmax_backward(self, y: Array, dy: Array, dx: Array) -> None:
        dx[...] = matrix.log_softmax_backward(y, dy)

    @recorded
    def cross_entropy(
        self, x: Array, labels: Array, weights: Array, softmax: bool, totals: Array, dx: Array | None
    ) -> None:
        """Compute the weighted sum of x, or of its log-softmax, at the int32 `labels`, and its derivative.

        `labels` and `weights` are (time, batch, labels a frame), with each frame's heaviest label first. The
        float64 `totals` gains the weight, the objective, and the weight of the frames that x gets right. `dx`
        may be `x`.
        """
        xp = self.xp
        scores = matrix.log_softmax(x) if softmax else x
        frame_weights = weights.sum(axis=-1)
        totals[0] += frame_weights.sum(dtype=np.float64)
        totals[1] += (xp.take_along_axis(scores, labels, -1) * weights).sum(dtype=np.float64)
        totals[2] += (frame_weights * (x.argmax(axis=-1) == labels[..., 0])).sum(dtype=np.float64)
        if dx is not None:
            dx[...] = -xp.exp(scores) * frame_weights[..., None] if softmax else 0
            frames = xp.arange(frame_weights.size).reshape(*frame_weights.shape, 1)
            matrix.add_elements(dx.reshape(-1, x.shape[-1]), frames, labels, weights)

    def chain(self, problem: ChainProblem, totals: Array, workspace: Workspace) -> None:
        """Compute the chain objective and its derivatives.

        The float64 `totals` gains the weight, the objective, the unscaled xent term and the L2 term. A
        minibatch with a score that is not finite adds nothing to them, and gets NaN derivatives.
        """
        self.emit(score_chain, self, problem, totals)

    # The update

    def precondition(self, layers: Sequence[PreconditionedGradient]) -> None:
        """Turn every layer's gradient into its natural gradient, and set its gain."""
        for layer in layers:
            layer.project(self)
            self.set_gain(layer)

    @recorded
    def set_gain(self, layer: PreconditionedGradient) -> None:
        """Set a layer's gain to the product of its sides' gains."""
        layer.gain[...] = 1
        for side in layer.sides:
            layer.gain[...] *= side.gain(self.xp)

    def refresh(self, preconditioners: Sequence[tuple[Preconditioner, int]]) -> None:
        """Move each estimate toward the minibatch that it last measured, given that minibatch's row count."""
        for preconditioner, rows in preconditioners:
            self.emit(preconditioner.refresh, self, rows)

    def update(self, table: UpdateTable) -> None:
        """Change the parameters, applying L2, momentum, and max-change by block and then overall.

        An update that is not finite is dropped.
        """
        self.emit(apply_update, self, table)

    @recorded
    def orthonormal_step(self, gram: Array, scale: float) -> None:
        """Replace the contiguous P = M Mᵀ by the Q for which M + Q M is nearer to semi-orthogonal.

        A negative `scale` floats to the one that fits M best (Povey et al., 2018).
        """
        speed = 0.125
        target = scale * scale
        if scale < 0:
            trace = float(gram.trace())
            squares = float(self.xp.square(gram, dtype=np.float64).sum())
            if not trace > 1e-15:
                gram[...] = 0
                return
            target = squares / trace
            spread = len(gram) * squares / trace**2
            if spread > 1.1:  # far from semi-orthogonal, where a full step could diverge
                speed /= 4
            elif spread > 1.02:
                speed /= 2
        gram[...] = 4 * speed * (self.xp.eye(len(gram)) - gram / target)
