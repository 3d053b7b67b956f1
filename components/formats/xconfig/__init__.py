"""xconfig: Kaldi's short form for a network, one layer a line, expanded here to nnet3 config."""

from collections.abc import Callable, Iterable, Iterator

from components.formats.xconfig import features, trained
from components.formats.xconfig.layer import Estimator, Layer, MissingTransform, Scope
from components.graph.network import MAX_NODES
from components.layers.base.options import Options, refuse_shell_variables
from storage.errors import InputError, blame, require

__all__ = ["LAYERS", "MissingTransform", "expand"]

LAYERS: dict[str, Callable[[Layer], None]] = {
    "input": features.input_layer,
    "fixed-affine-layer": features.fixed_affine,
    "idct-layer": features.idct,
    "delta-layer": features.delta,
    "spec-augment-layer": features.spec_augment,
    "combine-feature-maps-layer": features.combine_feature_maps,
    "batchnorm-component": features.batchnorm,
    "renorm-component": features.renorm,
    "no-op-component": features.no_op,
    "dim-range-component": features.dim_range,
    "tdnnf-layer": trained.tdnnf,
    "prefinal-layer": trained.prefinal,
    "affine-layer": trained.affine_layer,
    "affine-component": trained.affine_component,
    "linear-component": trained.linear_component,
    "scale-component": trained.scale_component,
    "offset-component": trained.offset_component,
    "prelu-component": trained.prelu_component,
    "output-layer": trained.output_layer,
    "output": trained.output,
}


def _refuse_unsupported(lines: list[tuple[int, str]]) -> None:
    first_lines: dict[str, int] = {}
    for number, line in lines:
        if (kind := line.split()[0]) not in LAYERS and not trained.is_basic(kind):
            first_lines.setdefault(kind, number)
    if first_lines:
        found = [f"{kind[:80]} (line {number})" for kind, number in list(first_lines.items())[:20]]
        raise InputError(
            f"unsupported layers: {', '.join(found)}. The supported ones are {', '.join(LAYERS)},"
            f" and those named like relu-batchnorm-layer from {', '.join(trained.STAGES)}"
        )


def _without_data(missing: MissingTransform) -> None:
    raise InputError(
        f"the matrix of {missing.name}, affine-transform-file={missing.path[:200]}, does not exist."
        " `descant train` estimates it from the data"
    )


def expand(
    lines: Iterable[tuple[int, str]], estimate: Estimator = _without_data
) -> Iterator[tuple[int, str]]:
    """nnet3 config lines, each with the number of the xconfig line that it came from.

    The whole text is checked before the first line is given.
    """
    lines = list(lines)
    _refuse_unsupported(lines)
    refuse_shell_variables(line for _, line in lines)
    scope = Scope(estimate)
    numbers: list[int] = []
    for number, line in lines:
        with blame(f"line {number}"):
            options = Options(line)
            layer = Layer(options, scope)
            LAYERS.get(options.kind, trained.basic)(layer)
            options.refuse_unused()
            require(len(scope.dims) <= MAX_NODES, f"the network has more than {MAX_NODES} nodes")
        scope.names.append(layer.name)
        scope.results[layer.name] = None if options.kind.startswith("output") else layer.value.name
        numbers += [number] * (len(scope.config) - len(numbers))
    return zip(numbers, scope.config, strict=True)
