"""The layers that have parameters to train, and the outputs."""

from components.formats.xconfig.layer import Layer, parse_optional_dim
from components.layers.base.options import parse_bool, parse_dim, parse_float, parse_int
from components.network.descriptor import Descriptor, delayed
from storage.errors import require

AFFINE = "NaturalGradientAffineComponent"
ACTIVATIONS = {
    "relu": "RectifiedLinearComponent",
    "prelu": "ParametricReluComponent",
    "sigmoid": "SigmoidComponent",
    "tanh": "TanhComponent",
}
STAGES = (*ACTIVATIONS, "batchnorm", "renorm", "so", "dropout")


def _prelu_settings(layer: Layer) -> str:
    return layer.settings(
        alpha=None, beta=None, alpha_learn_rate_coef=None, beta_learn_rate_coef=None, momentum=None
    )


def _dropout(layer: Layer) -> tuple[str, str]:
    """Return the type and the settings of a basic layer's dropout component."""
    proportion = layer.settings(dropout_proportion=0.5)
    per_dim = layer.options.take("dropout-per-dim", parse_bool, False)
    if layer.options.take("dropout-per-dim-continuous", parse_bool, False):
        return "GeneralDropoutComponent", f"{proportion} continuous=true"
    return "GeneralDropoutComponent" if per_dim else "DropoutComponent", proportion


def basic(layer: Layer) -> None:
    """Expand a layer such as relu-batchnorm-layer: an affine component, and then the stages in its name.

    As in Kaldi, it accepts the options of stages that it lacks, since recipes share one list of options.
    """
    stages = layer.options.kind.split("-")[:-1]
    dim = layer.take_dim()
    log_stddev = layer.options.take("add-log-stddev", parse_bool, False)
    require(not log_stddev or (stages[-1] == "renorm" and dim > 1), "add-log-stddev needs a closing renorm")
    rates = layer.settings(max_change=0.75, learning_rate_factor=None)
    linear_settings = f"orthonormal-constraint=1.0 {layer.quoted_settings('ng-linear-options')} {rates}"
    if bottleneck := layer.options.take("bottleneck-dim", parse_optional_dim, None):
        layer.add("linear", "LinearComponent", linear_settings, bottleneck)
    affine_settings = layer.settings(bias_stddev=None, l2_regularize=None)
    affine_dim = dim - 1 if log_stddev else dim  # renorm then adds the last column
    layer.add(
        "affine",
        AFFINE,
        f"{layer.quoted_settings('ng-affine-options')} {rates} {affine_settings}",
        affine_dim,
    )
    repair = layer.settings(self_repair_scale=1e-5)
    target_rms = layer.settings(target_rms=1.0)
    components = {
        **{stage: (kind, repair) for stage, kind in ACTIVATIONS.items()},
        "batchnorm": ("BatchNormComponent", target_rms),
        "renorm": ("NormalizeComponent", f"{target_rms} add-log-stddev={str(log_stddev).lower()}"),
        "so": ("ScaleAndOffsetComponent", "max-change=0.5"),
        "dropout": _dropout(layer),
    }
    for stage in stages:
        kind, settings = components[stage]
        layer.add(stage, kind, _prelu_settings(layer) if stage == "prelu" else settings)
    layer.dim = layer.scope.dims[layer.value.name] = dim


def tdnnf(layer: Layer) -> None:
    """Expand a tdnnf-layer: two TDNN components around a bottleneck, ReLU, batch-norm and a bypass."""
    take = layer.options.take
    source = layer.value
    dim = take("dim", parse_dim)
    stride = take("time-stride", parse_int, 1)
    bypass = take("bypass-scale", parse_float, 0.66)
    dropout = take("dropout-proportion", parse_float, -1.0)
    require(not bypass or dim == layer.dim, f"a bypass needs dim={layer.dim}, the dimension of the input")
    past = f"{-stride},0" if stride else "0"
    future = f"0,{stride}" if stride else "0"
    contexts = {
        "default": (past, future),
        "left-only": (past, "0"),
        "shift-left": (past, past),
        "none": ("0", "0"),
    }
    context = take("context", str, "default")
    require(context in contexts, f"context must be one of {', '.join(contexts)}")
    linear_offsets, affine_offsets = contexts[context]
    shared = layer.settings(l2_regularize=0.0, max_change=0.75)
    constrained = f"{shared} use-bias=false time-offsets={linear_offsets} orthonormal-constraint=-1.0"
    bottleneck = take("bottleneck-dim", parse_dim)
    layer.add("linear", "TdnnComponent", constrained, bottleneck, splices=len(linear_offsets.split(",")))
    affine_settings = f"{shared} time-offsets={affine_offsets}"
    layer.add("affine", "TdnnComponent", affine_settings, dim, splices=len(affine_offsets.split(",")))
    layer.add("relu", "RectifiedLinearComponent", layer.settings(self_repair_scale=1e-5))
    layer.add("batchnorm", "BatchNormComponent")
    if dropout != -1:
        layer.add("dropout", "GeneralDropoutComponent", f"dropout-proportion={dropout} continuous=true")
    if bypass:
        layer.value = Descriptor("Sum", (Descriptor("Scale", (source,), (bypass,)), layer.value))
        layer.add("noop", "NoOpComponent")


def prefinal(layer: Layer) -> None:
    """Expand a prefinal-layer: affine, ReLU, batch-norm, a semi-orthogonal linear map, and batch-norm."""
    shared = layer.settings(l2_regularize=0.0, max_change=0.75)
    big = layer.options.take("big-dim", parse_dim)
    small = layer.options.take("small-dim", parse_dim)
    layer.add("affine", AFFINE, shared, big)
    layer.add("relu", "RectifiedLinearComponent", layer.settings(self_repair_scale=1e-5))
    layer.add("batchnorm1", "BatchNormComponent")
    layer.add("linear", "LinearComponent", f"{shared} orthonormal-constraint=-1", small)
    layer.add("batchnorm2", "BatchNormComponent")


def linear_component(layer: Layer) -> None:
    settings = layer.settings(
        max_change=0.75,
        orthonormal_constraint=None,
        l2_regularize=None,
        param_stddev=None,
        learning_rate_factor=None,
    )
    layer.add("", "LinearComponent", settings, layer.take_dim())


def affine_component(layer: Layer) -> None:
    settings = layer.settings(
        max_change=0.75, orthonormal_constraint=None, l2_regularize=None, param_stddev=None, bias_stddev=None
    )
    layer.add("", AFFINE, settings, layer.take_dim())


def affine_layer(layer: Layer) -> None:
    layer.settings(learning_rate_factor=None)  # Kaldi accepts it here, and does not pass it on
    deviation = layer.options.take("param-stddev", parse_float, -1.0)
    settings = layer.settings(bias_stddev=1.0, bias_mean=0.0, max_change=0.75, l2_regularize=0.0)
    settings += f" param-stddev={deviation if deviation >= 0 else layer.dim**-0.5}"
    layer.add("", AFFINE, f"{layer.quoted_settings('ng-affine-options')} {settings}", layer.take_dim())


def _per_element(layer: Layer, kind: str) -> None:
    settings = layer.settings(
        max_change=0.75, l2_regularize=None, param_mean=None, param_stddev=None, learning_rate_factor=None
    )
    layer.add("", kind, settings)


def scale_component(layer: Layer) -> None:
    _per_element(layer, "NaturalGradientPerElementScaleComponent")


def offset_component(layer: Layer) -> None:
    _per_element(layer, "PerElementOffsetComponent")


def prelu_component(layer: Layer) -> None:
    layer.add("", ACTIVATIONS["prelu"], _prelu_settings(layer))


def output(layer: Layer) -> None:
    """Declare an output node that reads the layer's value."""
    layer.take_dim()  # accepted as in Kaldi, although the input decides it
    objective = layer.options.take("objective-type", str, "linear")
    require(objective in ("linear", "quadratic"), "objective-type must be linear or quadratic")
    value = delayed(layer.value, layer.options.take("output-delay", parse_int, 0))
    layer.declare("output", layer.name, layer.dim, f"input={value} objective={objective}")


def output_layer(layer: Layer) -> None:
    """Expand an output-layer: any bottleneck, an affine component, log-softmax and the output node."""
    take = layer.options.take
    dim = layer.take_dim()
    rates = layer.settings(learning_rate_factor=None, l2_regularize=None)
    scale = take("orthonormal-constraint", parse_float, 1.0)
    linear_settings = layer.quoted_settings("ng-linear-options")
    require(scale > 0, "orthonormal-constraint must be positive in an output-layer")
    if bottleneck := take("bottleneck-dim", parse_optional_dim, None):
        constrained = f"orthonormal-constraint={scale} param-stddev={scale / layer.dim**0.5} max-change=0.75"
        layer.add("linear", "LinearComponent", f"{constrained} {linear_settings} {rates}", bottleneck)
    affine_settings = layer.settings(max_change=1.5, param_stddev=0.0, bias_stddev=0.0)
    layer.add(
        "affine", AFFINE, f"{layer.quoted_settings('ng-affine-options')} {rates} {affine_settings}", dim
    )
    if take("include-log-softmax", parse_bool, True):
        layer.add("log-softmax", "LogSoftmaxComponent")
    output(layer)
