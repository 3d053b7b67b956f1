"""Functions of elements, of rows and of groups of columns, with their derivatives.

They work on the last axis, and all but `add_log_likelihood_slope` leave their arguments unchanged. x is an
input, y the output, and dy the derivative with respect to the output.
"""

import math

from components.matrix.arrays import Array, expect_shape, namespace
from components.matrix.indexing import add_elements, add_to_elements


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * namespace(x).tanh(0.5 * x)  # which cannot overflow


def exp_special(x: Array) -> Array:
    """exp(x) below zero, and its tangent x + 1 above."""
    xp = namespace(x)
    return xp.exp(xp.minimum(x, 0)) + xp.maximum(x, 0)


def pow_abs(x: Array, power: float, signed: bool = False) -> Array:
    """Return |x| to the power, and with `signed` give it the sign of x."""
    result = abs(x) ** power
    return namespace(x).where(x < 0, -result, result) if signed else result


def mul_div(a: Array, b: Array, c: Array) -> Array:
    """a * b / c, or a where c is zero."""
    xp = namespace(a)
    return xp.where(c == 0, a, a * (b / xp.where(c == 0, 1, c)))


def parametric_relu(x: Array, alpha: Array, beta: Array) -> Array:
    """Scale each column by its alpha where x is positive, and by its beta where x is negative."""
    return parametric_relu_backward(x, x, alpha, beta)


def parametric_relu_backward(x: Array, dy: Array, alpha: Array, beta: Array) -> Array:
    """Return the derivative with respect to x. At zero the slope is alpha, as in Kaldi on a CPU."""
    return dy * namespace(x).where(x >= 0, alpha, beta)


def softmax(x: Array) -> Array:
    exponentials = namespace(x).exp(x - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def softmax_backward(y: Array, dy: Array) -> Array:
    return y * (dy - (y * dy).sum(axis=-1, keepdims=True))


def log_softmax(x: Array) -> Array:
    xp = namespace(x)
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def log_softmax_backward(y: Array, dy: Array) -> Array:
    return dy - namespace(y).exp(y) * dy.sum(axis=-1, keepdims=True)


def _grouped(x: Array, groups: int) -> Array:
    if groups <= 0 or x.shape[-1] % groups:
        raise ValueError(f"{x.shape[-1]} columns do not split into {groups} groups")
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)


def scale_groups(x: Array, scales: Array) -> Array:
    """Multiply each group of neighbouring columns by its own column of `scales`."""
    return (_grouped(x, scales.shape[-1]) * scales[..., None]).reshape(x.shape)


def group_max(x: Array, groups: int) -> Array:
    """Split the columns into this many equal groups, and return each group's maximum."""
    return _grouped(x, groups).max(axis=-1)


def group_max_slope(x: Array, y: Array) -> Array:
    """Return 1 for every element that equals its group's maximum in y, and 0 for the rest."""
    return (_grouped(x, y.shape[-1]) == y[..., None]).reshape(x.shape).astype(x.dtype)


def group_pnorm(x: Array, groups: int, power: float = 2.0) -> Array:
    """Split the columns into this many equal groups, and return each group's p-norm.

    The power may be infinite. A power of 0 counts the elements that are not zero.
    """
    if not power >= 0:
        raise ValueError(f"a norm cannot have the power {power}")
    xp = namespace(x)
    sizes = abs(_grouped(x, groups))
    if power == 0:
        return (sizes != 0).sum(axis=-1).astype(x.dtype)
    largest = sizes.max(axis=-1)
    if power == math.inf:
        return largest
    relative = sizes / xp.where(largest == 0, 1, largest)[..., None]  # so that no power overflows
    return largest * (relative**power).sum(axis=-1) ** (1 / power)


def group_pnorm_backward(x: Array, y: Array, dy: Array, power: float = 2.0) -> Array:
    """Return the derivative with respect to x. An element that is zero gets none."""
    xp = namespace(x)
    grouped = _grouped(x, y.shape[-1])
    relative = xp.where(grouped == 0, 1, abs(grouped) / xp.where(y == 0, 1, y)[..., None])
    slope = relative == 1 if power == math.inf else relative ** (power - 1)
    return scale_groups((xp.sign(grouped) * slope).reshape(x.shape), dy)


def cross_entropy_backward(probabilities: Array, labels: Array) -> tuple[Array, Array]:
    """Return the loss's derivative with respect to the softmax's input, and each label's log-probability."""
    xp = namespace(probabilities)
    derivative = probabilities.copy()
    add_to_elements(derivative, labels, -1.0)
    chosen = probabilities[xp.arange(len(labels)), labels]
    return derivative, xp.log(xp.maximum(chosen, 1e-20))


def add_log_likelihood_slope(
    target: Array, probabilities: Array, rows: Array, columns: Array, weights: Array
) -> Array:
    """Return the weighted sum of log-probabilities at these places, and add its derivative to `target`."""
    expect_shape(target, probabilities.shape)
    chosen = probabilities[rows, columns]
    add_elements(target, rows, columns, weights / chosen)
    return (weights * namespace(target).log(chosen)).sum()
