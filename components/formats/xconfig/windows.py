"""The layers that look through a window: convolution, statistics and attention."""

import re

from components.formats.xconfig.layer import Layer, parse_optional_dim
from components.formats.xconfig.trained import ACTIVATIONS, AFFINE
from components.layers.base.options import parse_bool, parse_dim, parse_float, parse_int
from components.network.descriptor import MAX_DEPTH, Descriptor, node
from storage.errors import InputError, require

CONVOLUTION_STAGES = ("conv", "noconv", "relu", "batchnorm", "renorm", "so", "dropout")
ATTENTION_STAGES = ("attention", "relu", "sigmoid", "tanh", "batchnorm", "renorm", "dropout")

_FILTER_OPTIONS = (
    *("param-stddev", "bias-stddev", "l2-regularize", "use-natural-gradient", "num-minibatches-history"),
    *("rank-in", "rank-out", "alpha-in", "alpha-out"),
)
_STATISTICS = re.compile(r"mean(\+stddev)?(\+count)?\((0|-0*\d{1,6}):(\d{1,6}):(\d{1,6}):(\d{1,6})\)")


def _filters(layer: Layer, key: str) -> tuple[int, int]:
    """Return the input's height, which is the option `key`, and its number of filters."""
    height = layer.options.take(key, parse_dim)
    require(
        layer.dim % height == 0, f"{key}={height} does not divide {layer.dim}, the dimension of the input"
    )
    return height, layer.dim // height


def _convolve(layer: Layer, suffix: str, heights: tuple[int, int], filters: int, settings: str) -> None:
    """Add a convolution to `filters` filters. `heights` are those of its input and of its output."""
    layer.count(layer.dim // heights[0] * filters)
    sizes = f"num-filters-in={layer.dim // heights[0]} num-filters-out={filters}"
    sizes += f" height-in={heights[0]} height-out={heights[1]}"
    shared = f"{layer.settings(max_change=0.75)} {layer.passed_on(*_FILTER_OPTIONS)}"
    name = f"{layer.name}.{suffix}"
    layer.component(
        name, "TimeHeightConvolutionComponent", f"{sizes} {settings} {shared}", heights[1] * filters
    )


def _repair(layer: Layer, number: str = "") -> str:
    """Return a ReLU's self-repair settings. `number` picks one of a res-block's thresholds."""
    lower = layer.options.take(f"self-repair-lower-threshold{number}", parse_float, 0.05)
    return f"{layer.settings(self_repair_scale=2e-5)} self-repair-lower-threshold={lower}"


def convolution(layer: Layer) -> None:
    """Expand a layer such as conv-relu-batchnorm-layer.

    As in Kaldi, it accepts the options of stages that it lacks.
    """
    take = layer.options.take
    height, filters = _filters(layer, "height-in")
    convolution_settings = layer.passed_on(
        "time-offsets", "height-offsets", "required-time-offsets", "height-subsample-out"
    )
    convolution_settings += f" {layer.settings(learning_rate_factor=None)}"
    # These are accepted even if there is no conv stage to take them.
    layer.passed_on("height-out", "num-filters-out", "max-change", *_FILTER_OPTIONS)
    rms = layer.settings(target_rms=1.0)
    repair = _repair(layer)
    dropout = layer.settings(dropout_proportion=0.5)
    for stage in layer.options.kind.split("-")[:-1]:
        components = {
            "relu": (ACTIVATIONS["relu"], f"block-dim={filters} {repair}"),
            "batchnorm": ("BatchNormComponent", f"block-dim={filters} {rms}"),
            "renorm": ("NormalizeComponent", rms),
            "so": ("ScaleAndOffsetComponent", f"block-dim={filters}"),
            "dropout": ("DropoutComponent", dropout),
        }
        if stage == "conv":
            filters = take("num-filters-out", parse_dim)
            _convolve(layer, stage, (height, take("height-out", parse_dim)), filters, convolution_settings)
        elif stage != "noconv":
            layer.add(stage, *components[stage])


def res_block(layer: Layer) -> None:
    """Expand a res-block: two convolutions, or three through a bottleneck, and a bypass.

    Each convolution comes after a ReLU and a batch-norm.
    """
    take = layer.options.take
    source = layer.value
    height, filters = _filters(layer, "height")
    require(
        take("num-filters", parse_optional_dim, None) in (None, filters), f"num-filters must be {filters}"
    )
    time_period = take("time-period", parse_dim, 1)
    height_period = take("height-period", parse_dim, 1)
    wide = f"time-offsets={-time_period},0,{time_period} height-offsets={-height_period},0,{height_period}"
    point = "time-offsets=0 height-offsets=0"
    bottleneck = take("num-bottleneck-filters", parse_optional_dim, None)
    stages = (
        [(bottleneck, point), (bottleneck, wide), (filters, point)] if bottleneck else [(filters, wide)] * 2
    )
    padding = " required-time-offsets=0" if take("allow-zero-padding", parse_bool, True) else ""
    repairs = [_repair(layer, number) for number in "123"]
    for number, (width, offsets) in enumerate(stages, 1):
        block = f"block-dim={layer.dim // height}"
        layer.add(f"relu{number}", ACTIVATIONS["relu"], f"{block} {repairs[number - 1]}")
        layer.add(f"batchnorm{number}", "BatchNormComponent", block)
        _convolve(layer, f"conv{number}", (height, height), width, offsets + padding)
    bypass = take("bypass-source", str, "noop")
    require(
        bypass in ("noop", "input", "relu", "batchnorm"), "bypass-source takes noop, input, relu or batchnorm"
    )
    if bypass == "noop":
        layer.value = Descriptor("Sum", (source, layer.value))
        layer.add("noop", "NoOpComponent")
    else:
        layer.value = Descriptor(
            "Sum", (layer.value, source if bypass == "input" else node(f"{layer.name}.{bypass}1"))
        )
        require(layer.value.size <= MAX_DEPTH, "too many bypasses follow each other: use bypass-source=noop")


def channel_average(layer: Layer) -> None:
    """Expand a channel-average-layer, which gives each filter's mean over the heights."""
    dim = layer.options.take("dim", parse_dim)
    settings = f"input-dim={layer.dim} output-dim={dim} scale={dim / layer.dim}"
    layer.component(layer.name, "SumBlockComponent", settings, dim)


def statistics(layer: Layer) -> None:
    """Expand a stats-layer into an extraction and a pooling component."""
    match = _STATISTICS.fullmatch(layer.options.take("config", str))
    if not match:
        raise InputError(
            "config must be like mean+stddev(-99:3:9:99): left, input period, output period, right"
        )
    has_deviations = bool(match[1])
    log_counts = 1 if match[2] else 0
    left, step, period, right = (abs(int(number)) for number in match.groups()[2:])
    sums_dim = 2 * layer.dim if has_deviations else layer.dim
    output_dim = sums_dim + log_counts
    require(
        layer.options.take("dim", parse_optional_dim, None) in (None, output_dim), f"dim must be {output_dim}"
    )
    flag = str(has_deviations).lower()
    layer.component(
        f"{layer.name}-extraction-{left}-{right}",
        "StatisticsExtractionComponent",
        f"input-dim={layer.dim} input-period={step} output-period={period} include-variance={flag}",
        1 + sums_dim,
    )
    layer.component(
        f"{layer.name}-pooling-{left}-{right}",
        "StatisticsPoolingComponent",
        f"input-dim={layer.dim} input-period={period} left-context={left} right-context={right}"
        f" num-log-count-features={log_counts} output-stddevs={flag}",
        output_dim,
    )
    layer.value = Descriptor("Round", (layer.value,), (period,))


def attention(layer: Layer) -> None:
    """Expand a layer such as attention-relu-renorm-layer: an affine component, and then its stages."""
    take = layer.options.take
    take("dim", parse_int, -1)  # accepted as in Kaldi, although the heads decide it
    heads = take("num-heads", parse_dim, 1)
    key_dim = take("key-dim", parse_dim)
    value_dim = take("value-dim", parse_dim)
    positions = take("num-left-inputs", parse_int) + 1 + take("num-right-inputs", parse_int)
    require(positions > 1, "num-left-inputs and num-right-inputs must add up to 1 or more")
    attention_settings = layer.passed_on(
        "num-heads",
        "key-dim",
        "value-dim",
        "time-stride",
        "output-context",
        "num-left-inputs",
        "num-left-inputs-required",
        "num-right-inputs",
        "num-right-inputs-required",
    )
    rates = layer.settings(max_change=0.75, learning_rate_factor=None, l2_regularize=None)
    layer.add(
        "affine",
        AFFINE,
        f"{rates} {layer.quoted_settings('ng-affine-options')}",
        heads * (2 * key_dim + value_dim + positions),
    )
    repair = layer.settings(self_repair_scale=1e-5)
    rms = layer.settings(target_rms=1.0)
    components = {
        **{stage: (kind, repair) for stage, kind in ACTIVATIONS.items()},
        "batchnorm": ("BatchNormComponent", rms),
        "renorm": ("NormalizeComponent", rms),
        "dropout": ("DropoutComponent", layer.settings(dropout_proportion=0.5)),
    }
    for stage in layer.options.kind.split("-")[:-1]:
        if stage == "attention":
            context_dim = positions if take("output-context", parse_bool, True) else 0
            dim = heads * (value_dim + context_dim)
            settings = (
                f"{attention_settings} key-scale={take('key-scale', parse_float, 0.0) or key_dim**-0.5}"
            )
            layer.component(f"{layer.name}.{stage}", "RestrictedAttentionComponent", settings, dim)
        else:
            layer.add(stage, *components[stage])
