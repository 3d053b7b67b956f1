"""What the recurrent layers are written with. Their nodes keep Kaldi's names, which recipes refer to."""

from components.formats.xconfig.layer import Layer, parse_optional_dim
from components.formats.xconfig.trained import ACTIVATIONS, AFFINE
from components.layers.base.options import parse_bool, parse_dim, parse_float, parse_int
from components.network.descriptor import node
from storage.errors import require

# A descriptor, and its dimension.
Signal = tuple[str, int]


def joined(*signals: Signal) -> Signal:
    """Return the signals side by side: their Append."""
    return f"Append({', '.join(text for text, _ in signals)})", sum(dim for _, dim in signals)


def summed(first: Signal, second: Signal) -> Signal:
    """Return the Sum of two signals of one dimension."""
    return f"Sum({first[0]}, {second[0]})", first[1]


class Cell:
    """Writes the config of one recurrent layer, whose input is `x`.

    The methods that return a `Signal` add a node, except `named` and `earlier`. They also add its component,
    the first time that it is named. Both names get the layer's name in front.
    """

    def __init__(self, layer: Layer, projects: bool, max_change: float) -> None:
        self.layer = layer
        self.take = layer.options.take
        self.x = (str(layer.value), layer.dim)
        self._defined: set[str] = set()
        self.dim = self.take("cell-dim", parse_dim) if projects else self._dim("cell-dim") or layer.dim
        self.state_dim = self.output_dim = self.dim
        if projects:
            self.state_dim = self._dim("recurrent-projection-dim") or self.dim // 4
            self.output_dim = self.state_dim + (self._dim("non-recurrent-projection-dim") or self.state_dim)
            require(
                0 < self.state_dim < self.output_dim <= self.dim, "the projections together exceed cell-dim"
            )
        self.delay = self.take("delay", parse_int, -1)
        require(self.delay, "delay cannot be 0")
        self.affine_settings = layer.quoted_settings("ng-affine-options", f"max-change={max_change}")
        self.l2 = ""

    def _dim(self, key: str) -> int | None:
        return self.take(key, parse_optional_dim, None)

    def take_l2(self) -> None:
        """Accept l2-regularize, and give it to the affine components that follow."""
        self.l2 = self.layer.settings(l2_regularize=None)

    def take_dropout(self, per_frame: bool | None = None) -> str | None:
        """Return the settings of the layer's dropout, or None if it has none.

        `per_frame` is the default of dropout-per-frame, or None for a layer that lacks that option.
        """
        proportion = self.take("dropout-proportion", parse_float, -1.0)
        settings = f"dropout-proportion={proportion}"
        if per_frame is not None:
            per_frame = self.take("dropout-per-frame", parse_bool, per_frame)
            settings += f" dropout-per-frame={str(per_frame).lower()}"
        return None if proportion == -1 else settings

    def take_peephole_settings(self) -> str:
        """Return the settings of the per-element scales, which start as standard normal by default."""
        given = self.layer.quoted_settings("ng-per-element-scale-options", "max-change=0.75")
        if "param-mean" in given or "param-stddev" in given:
            return given
        return f"{given} param-mean=0 param-stddev=1"

    def named(self, name: str, dim: int) -> Signal:
        """Refer to a node of this layer."""
        return f"{self.layer.name}.{name}", dim

    def earlier(self, name: str, dim: int) -> Signal:
        """Refer to a node of this layer at the previous turn of the recurrence, or to zeros at the first."""
        return f"IfDefined(Offset({self.layer.name}.{name}, {self.delay}))", dim

    def node(self, name: str, component: str, kind: str, settings: str, source: Signal, dim: int) -> Signal:
        """Add a node that applies a component of type `kind` to `source`, and gives `dim` dimensions."""
        layer = self.layer
        if component not in self._defined:
            layer.define(f"{layer.name}.{component}", kind, settings)
            self._defined.add(component)
        layer.declare(
            "component", f"{layer.name}.{name}", dim, f"component={layer.name}.{component} input={source[0]}"
        )
        return self.named(name, dim)

    def elementwise(self, name: str, component: str, kind: str, source: Signal, settings: str = "") -> Signal:
        """Add a node whose component keeps the dimension."""
        return self.node(name, component, kind, f"dim={source[1]} {settings}", source, source[1])

    def affine(
        self,
        name: str,
        component: str,
        source: Signal,
        dim: int,
        kind: str = AFFINE,
        extra_settings: str | None = None,
    ) -> Signal:
        """Add an affine node. `extra_settings` take the place of the layer's l2-regularize."""
        self.layer.count(source[1] * dim)
        settings = f"input-dim={source[1]} output-dim={dim} {self.affine_settings} "
        settings += self.l2 if extra_settings is None else extra_settings
        return self.node(name, component, kind, settings, source, dim)

    def nonlinearity(self, name: str, component: str, kind: str, source: Signal) -> Signal:
        """Add a "sigmoid" or a "tanh" node, with self-repair."""
        scale = self.take("self-repair-scale-nonlinearity", parse_float, 1e-5)
        return self.elementwise(name, component, ACTIVATIONS[kind], source, f"self-repair-scale={scale}")

    def gate(
        self,
        letter: str,
        source: Signal,
        dropout: str | None,
        undropped: str,
        dropout_component: str = "dropout",
    ) -> Signal:
        """Add a gate's sigmoid and any dropout. The result is {letter}_t, and dropout reads `undropped`."""
        gate = self.nonlinearity(undropped if dropout else f"{letter}_t", letter, "sigmoid", source)
        return (
            self.elementwise(f"{letter}_t", dropout_component, "DropoutComponent", gate, dropout)
            if dropout
            else gate
        )

    def product(self, name: str, component: str, first: Signal, second: Signal) -> Signal:
        """Add the elementwise product of two signals."""
        settings = f"input-dim={2 * first[1]} output-dim={first[1]}"
        return self.node(
            name, component, "ElementwiseProductComponent", settings, joined(first, second), first[1]
        )

    def dim_range(self, name: str, source: Signal, start: int, dim: int) -> Signal:
        """Add a dim-range node for `dim` columns of `source`, from `start`."""
        self.layer.declare(
            "dim-range",
            f"{self.layer.name}.{name}",
            dim,
            f"input-node={source[0]} dim-offset={start} dim={dim}",
        )
        return self.named(name, dim)

    def truncation(self, name: str, component: str, source: Signal, decays: bool = True) -> Signal:
        """Add the BackpropTruncation that a value is fed back through. `decays` allows decay-time."""
        decay = self.take("decay-time", parse_float, -1.0) if decays else -1.0
        require(decay < 0 or decay > abs(self.delay), "decay-time must exceed the delay")
        settings = self.layer.settings(clipping_threshold=30.0, zeroing_threshold=15.0)
        settings += f" zeroing-interval={self.take('zeroing-interval', parse_dim, 20)}"
        scale = 1 if decay < 0 else 1 - abs(self.delay) / decay
        settings += f" recurrence-interval={abs(self.delay)} scale={scale}"
        return self.elementwise(name, component, "BackpropTruncationComponent", source, settings)

    def set_output(self, result: Signal, batchnorm: str | None = None) -> None:
        """Make `result` the layer's output, after a batch-norm if `batchnorm` gives one a name."""
        if batchnorm:
            result = self.elementwise(batchnorm, batchnorm, "BatchNormComponent", result)
        name, dim = result
        self.layer.value = node(name)
        self.layer.dim = dim
