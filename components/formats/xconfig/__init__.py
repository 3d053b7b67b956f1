"""xconfig: Kaldi's short form for a network, one layer a line, expanded here to nnet3 config."""

import difflib
from collections.abc import Callable, Iterable, Iterator

from components.formats.xconfig import features, gru, lstm, trained, windows
from components.formats.xconfig.layer import Estimator, Layer, MissingTransform, Scope
from components.layers.base.options import Options, refuse_shell_variables
from components.network.network import MAX_NODES, Network
from storage.errors import InputError, error_context, require

__all__ = ["LAYERS", "MissingTransform", "expand"]

_STAGED_EXAMPLES = ("relu-batchnorm-layer", "conv-relu-batchnorm-layer", "attention-relu-renorm-layer")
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
    "res-block": windows.res_block,
    "channel-average-layer": windows.channel_average,
    "stats-layer": windows.statistics,
    **lstm.LAYERS,
    **gru.LAYERS,
}
# Layers that are named by their stages: the stages that they may have, and those of which they need one.
_FAMILIES = (
    (trained.basic, trained.STAGES, trained.ACTIVATIONS),
    (windows.convolution, windows.CONVOLUTION_STAGES, ("conv", "noconv")),
    (windows.attention, windows.ATTENTION_STAGES, ("attention",)),
)


def _expander(kind: str) -> Callable[[Layer], None] | None:
    """Return the function that expands this kind of layer, or None if there is no such layer."""
    *stages, last = kind.split("-")
    if last == "layer" and len(set(stages)) == len(stages):
        for expander, allowed_stages, main_stages in _FAMILIES:
            if set(stages) <= set(allowed_stages) and set(stages) & set(main_stages):
                return expander
    if kind == "batchnorm-layer":
        return trained.basic
    return LAYERS.get(kind)


def _refuse_unsupported(lines: list[tuple[int, str]]) -> None:
    """Raise one InputError that names the unknown kinds of layer, with the nearest known ones."""
    first_lines: dict[str, int] = {}
    for number, line in lines:
        kind = line.split()[0]
        if not _expander(kind):
            first_lines.setdefault(kind, number)
    if first_lines:
        listed = [f"{kind[:80]} (line {number})" for kind, number in list(first_lines.items())[:20]]
        first_kind = next(iter(first_lines))
        nearest = difflib.get_close_matches(first_kind[:80], [*LAYERS, *_STAGED_EXAMPLES], n=3, cutoff=0)
        raise InputError(
            f"unsupported layers: {', '.join(listed)}. The nearest that exist are {', '.join(nearest)}"
        )


def _refuse_missing_transform(missing: MissingTransform) -> None:
    raise InputError(
        f"the matrix of {missing.name}, affine-transform-file={missing.path[:200]}, does not exist."
        " `descant train` estimates it from the data"
    )


def expand(
    lines: Iterable[tuple[int, str]],
    estimate: Estimator = _refuse_missing_transform,
    existing: Network | None = None,
) -> Iterator[tuple[int, str]]:
    """Return nnet3 config lines, each with the number of the xconfig line that it came from.

    The whole text is checked before the first line is given. Layers may read the nodes of `existing`.
    `estimate` is asked for the matrix of each fixed-affine-layer whose file does not exist.
    """
    lines = list(lines)
    _refuse_unsupported(lines)
    refuse_shell_variables(line for _, line in lines)
    scope = Scope(estimate)
    if existing:
        scope.dims = {name: dim for name, dim in existing.dims.items() if name not in existing.outputs}
    numbers: list[int] = []
    for number, line in lines:
        with error_context(f"line {number}"):
            options = Options(line)
            layer = Layer(options, scope)
            expander = _expander(options.kind)
            assert expander
            expander(layer)
            options.refuse_unused()
            require(len(scope.dims) <= MAX_NODES, f"the network has more than {MAX_NODES} nodes")
        scope.names.append(layer.name)
        scope.results[layer.name] = None if options.kind.startswith("output") else layer.value
        numbers += [number] * (len(scope.config) - len(numbers))
    return zip(numbers, scope.config, strict=True)
