"""The layers that bring features in and rearrange them, with nothing to train."""

import os

import numpy as np

from components.formats.xconfig.layer import Layer, MissingTransform
from components.layers.base.options import (
    MAX_DIM,
    format_matrix,
    parse_bool,
    parse_dim,
    parse_float,
    parse_int,
)
from components.network.descriptor import delayed, parse_descriptor
from storage.errors import require
from storage.kaldi.wire import read_matrix_file

MAX_COMPUTED_VALUES = 1 << 20  # in all the IDCT matrices and column maps of a network


def _count_computed(layer: Layer, values: int) -> None:
    layer.scope.computed_values += values
    require(
        layer.scope.computed_values <= MAX_COMPUTED_VALUES,
        f"IDCT matrices and column maps may hold {MAX_COMPUTED_VALUES} numbers in all",
    )


def _skip_init_option(layer: Layer) -> None:
    """Accept include-in-init, which tells Kaldi that a layer precedes an LDA. Here it is not needed."""
    layer.options.take("include-in-init", parse_bool, False)


def input_layer(layer: Layer) -> None:
    dim = layer.options.take("dim", parse_dim)
    layer.declare("input", layer.name, dim, f"dim={dim}")


def fixed_affine(layer: Layer) -> None:
    """Expand a fixed-affine-layer, whose matrix is read from its file or else estimated as an LDA."""
    take = layer.options.take
    path = take("affine-transform-file", str, "")
    dim = layer.take_dim()
    delay = take("delay", parse_int, 0)
    estimable = take("write-init-config", parse_bool, True)
    if os.path.lexists(path) or "://" in path:
        shape = read_matrix_file(path).shape
        require(
            shape == (dim, layer.dim + 1),
            f"{path} is {shape[0]} by {shape[1]}, and the layer needs {dim} by {layer.dim + 1}",
        )
        layer.component(layer.name, "FixedAffineComponent", f'matrix="{path}"', dim)
        return
    require(estimable, f"{path} does not exist, and write-init-config=false says that it is not an LDA")
    source = delayed(layer.value, delay)
    missing = MissingTransform(layer.name, path, layer.scope.config, source, layer.dim, dim)
    matrix = layer.scope.estimate(missing)
    if matrix is None:
        layer.add("", "FixedAffineComponent", dim=dim)
    else:
        layer.component(layer.name, "FixedAffineComponent", f"matrix={format_matrix(matrix)}", dim)


def idct_matrix(bins: int, cepstra: int, lifter: float) -> np.ndarray:
    """Return the matrix from liftered cepstra to log filterbank energies, with a bias column of zeros."""
    order = np.arange(cepstra)
    basis = np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order))
    basis *= np.sqrt(np.where(order, 2.0, 1.0) / bins)
    if lifter:
        weights = 1 + lifter / 2 * np.sin(np.pi / lifter * order)
        require((abs(weights) > 1e-9).all(), f"cepstral-lifter={lifter} cannot be undone")
        basis /= weights
    return np.pad(basis, ((0, 0), (0, 1)))


def idct(layer: Layer) -> None:
    _skip_init_option(layer)
    layer.options.take("affine-transform-file", str, "")  # where Kaldi would write the matrix
    dim = layer.take_dim()
    lifter = layer.options.take("cepstral-lifter", parse_float, 22.0)
    require(lifter == 0 or lifter >= 1, "cepstral-lifter must be 0 or at least 1")
    _count_computed(layer, dim * layer.dim)
    matrix = idct_matrix(dim, layer.dim, lifter)
    layer.component(layer.name, "FixedAffineComponent", f"matrix={format_matrix(matrix)}", dim)


def delta(layer: Layer) -> None:
    """Expand a delta-layer: the input, its first and second differences, and then batch-norm.

    It declares two copies of the input, because Kaldi cannot sum one node at two scales.
    """
    x = layer.input_node()
    dim = layer.dim
    for copy in ("copy1", "copy2"):
        layer.declare("dim-range", f"{x}_{copy}", dim, f"input-node={x} dim={dim} dim-offset=0")
    slope = f"Sum(Offset(Scale(-1, {x}_copy1), -1), Offset({x}, 1))"
    curvature = f"Sum(Offset({x}, -2), Offset({x}, 2), Offset(Scale(-2, {x}_copy2), 0))"
    layer.value = parse_descriptor(f"Append(Offset({x}, 0), {slope}, {curvature})")
    layer.component(f"{x}_2", "NoOpComponent", f"dim={3 * dim}", 3 * dim)
    layer.add("", "BatchNormComponent")


def spec_augment(layer: Layer) -> None:
    _skip_init_option(layer)
    take = layer.options.take
    band = take("freq-max-proportion", parse_float, 0.5)
    zeroed = take("time-zeroed-proportion", parse_float, 0.2)
    frames = take("time-mask-max-frames", parse_int, 20)
    layer.add("freq-mask", "GeneralDropoutComponent", f"specaugment-max-proportion={band}")
    layer.add(
        "time-mask",
        "SpecAugmentTimeMaskComponent",
        f"zeroed-proportion={zeroed} time-mask-max-frames={frames}",
    )


def batchnorm(layer: Layer) -> None:
    _skip_init_option(layer)
    layer.add("", "BatchNormComponent", layer.settings(target_rms=1.0))


def renorm(layer: Layer) -> None:
    layer.add("", "NormalizeComponent", layer.settings(target_rms=1.0))


def no_op(layer: Layer) -> None:
    layer.add("", "NoOpComponent")


def dim_range(layer: Layer) -> None:
    source = layer.input_node()
    dim = layer.take_dim()
    start = layer.options.take("dim-offset", parse_int, 0)
    require(0 <= start <= layer.dim - dim, f"the range is outside the {layer.dim} dimensions of {source}")
    layer.declare("dim-range", layer.name, dim, f"input-node={source} dim={dim} dim-offset={start}")


def combine_feature_maps(layer: Layer) -> None:
    """Interleave two or three appended feature maps, so that the filters of one height lie together."""
    take = layer.options.take
    filters = [take("num-filters1", parse_dim), take("num-filters2", parse_dim)]
    filters.append(take("num-filters3", parse_int, 0))
    height = take("height", parse_dim)
    require(
        filters[2] >= 0 and height * sum(filters) == layer.dim <= MAX_DIM,
        f"height times the number of filters is not {layer.dim}, the dimension of the input",
    )
    _count_computed(layer, layer.dim)
    maps = np.split(np.arange(layer.dim), height * np.cumsum(filters[:2]))
    columns = np.hstack([part.reshape(height, len(part) // height) for part in maps]).ravel()
    layer.component(layer.name, "PermuteComponent", f"column-map={','.join(map(str, columns))}", layer.dim)
