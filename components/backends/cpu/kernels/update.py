"""Kernels for the parameter update."""

import numpy as np
from numpy import ndarray

from components.backends.arguments import Control
from components.backends.cpu.jit import f32, kernel
from components.backends.natural_gradient import MIN_KEPT_ENERGY

_RATE = int(Control.LEARNING_RATE)
_L2_COUNT = int(Control.L2_COUNT)
_STEP_SCALE = int(Control.STEP_SCALE)
_MAX_CHANGE = int(Control.MAX_CHANGE)
_PER_SUM = 4096  # values that are summed in float32 before the sum goes into float64


@kernel
def multiply_gain(gain: ndarray, first: bool, energy: ndarray, gram: ndarray, overlap: ndarray) -> None:
    """Multiply a layer's gain by one side's `Preconditioner.gain`, or if it is the `first` set it to that."""
    kept = energy[0]
    for i in range(len(gram)):
        row, other = gram[i], overlap[i]
        kept -= 2.0 * row[i]
        for j in range(len(row)):
            kept += np.float64(row[j]) * other[j]
    factor = max(kept / energy[0], MIN_KEPT_ENERGY) ** -0.5 if energy[0] > 0 else 1.0
    gain[0] = factor if first else gain[0] * factor


@kernel
def _squared_change(
    parameters: ndarray,
    gradient: ndarray,
    velocity: ndarray,
    rate: np.float32,
    decay: np.float32,
    keep: np.float32,
) -> np.float32:
    """Return the squared norm of the change, before any limit. It also updates the velocity, if any."""
    total = f32(0)
    if len(velocity):
        for j in range(len(parameters)):
            velocity[j] = rate * gradient[j] - decay * parameters[j] + keep * velocity[j]
            total += velocity[j] * velocity[j]
    else:
        for j in range(len(parameters)):
            change = rate * gradient[j] - decay * parameters[j]
            total += change * change
    return total


@kernel
def update(
    parameters: ndarray,
    gradient: ndarray,
    velocity: ndarray,
    bounds: ndarray,
    rules: ndarray,
    gains: ndarray,
    controls: ndarray,
    counts: ndarray,
    factors: ndarray,
) -> None:
    """Compute `Backend.update`: one pass measures each block's change, and a second applies it.

    `factors` is (blocks, 3) of scratch. `velocity` is empty if no block has momentum.
    """
    total = 0.0
    for block in range(len(bounds)):
        rate, limit, momentum = controls[_RATE] * rules[block, 0], rules[block, 2], rules[block, 3]
        along, decay = rate * gains[block], 2 * rate * rules[block, 1] * controls[_L2_COUNT]
        squares = np.float64(0)
        for start in range(bounds[block, 0], bounds[block, 1], _PER_SUM):
            part = slice(start, min(start + _PER_SUM, bounds[block, 1]))
            squares += _squared_change(
                parameters[part], gradient[part], velocity[part], f32(along), f32(decay), f32(momentum)
            )
        norm = (1 - momentum) * np.sqrt(squares)
        clip = limit / norm if 0 < limit < norm else 1.0
        factors[block, 0], factors[block, 1], factors[block, 2] = along, decay, clip
        total += (norm * clip) ** 2
    total = np.sqrt(total)
    if not np.isfinite(total):
        counts[-1] += 1
        velocity[:] = 0
        return
    overall = controls[_STEP_SCALE]
    if 0 < controls[_MAX_CHANGE] < total:
        overall *= controls[_MAX_CHANGE] / total
        counts[-2] += 1
    for block in range(len(bounds)):
        counts[block] += factors[block, 2] < 1
        scale = overall * factors[block, 2] * (1 - rules[block, 3])
        part = slice(bounds[block, 0], bounds[block, 1])
        target, slope, speed = parameters[part], gradient[part], velocity[part]
        if len(velocity):
            for j in range(len(target)):
                target[j] += f32(scale) * speed[j]
        else:
            along32, decay32 = f32(scale * factors[block, 0]), f32(scale * factors[block, 1])
            for j in range(len(target)):
                change = along32 * slope[j] - decay32 * target[j]
                target[j] += change


@kernel
def orthonormal_step(gram: ndarray, scale: float) -> None:
    speed, target = 0.125, scale * scale
    if scale < 0:
        trace = squares = 0.0
        for i in range(len(gram)):
            trace += gram[i, i]
            for value in gram[i]:
                squares += np.float64(value) ** 2
        if not trace > 1e-15:
            gram[:] = 0
            return
        target, spread = squares / trace, len(gram) * squares / trace**2
        speed /= 4 if spread > 1.1 else 2 if spread > 1.02 else 1
    for i in range(len(gram)):
        for j in range(len(gram)):
            gram[i, j] = 4 * speed * ((i == j) - gram[i, j] / target)
