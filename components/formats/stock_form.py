"""ParametricRelu as components that stock nnet3 has, and back.

It becomes Sum(alpha * ReLU(x), beta * -ReLU(-x)). The parts are named after it, and the NoOp that holds
the sum carries any momentum of its own in its name, so all of it survives Kaldi's programs.
"""

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from components.layers.base.component import Component, Updatable
from components.layers.no_op import NoOp
from components.layers.nonlinear import Relu
from components.layers.parametric_relu import ParametricRelu
from components.layers.per_element import PerElementScale
from components.network.descriptor import Descriptor, node
from components.network.network import Node
from storage.errors import require

Components = dict[str, Component]

_PARTS = {"positive": Relu, "negative": Relu, "alpha": PerElementScale, "beta": PerElementScale}
_SUM_NAME = re.compile(r"(.+?)(?:\.momentum-(0\.\d+|\d(?:\.\d+)?e-\d+))?")


def _sum_name(name: str, relu: ParametricRelu) -> str:
    """Return the name of the NoOp component that holds the sum."""
    return name if relu.momentum is None else f"{name}.momentum-{abs(relu.momentum)!r}"


def _negated(name: str) -> Descriptor:
    return Descriptor("Scale", (node(name),), (-1.0,))


def _stock_nodes(whole: Node, relu: ParametricRelu) -> list[Node]:
    """Return the nodes that stand for one ParametricRelu node. The last has that node's name."""
    assert whole.input
    name = whole.name
    total = _sum_name(whole.component, relu)
    # Kaldi cannot scale every descriptor, so one that is more than a name gets a node first.
    nodes = []
    source = whole.input.name
    if whole.input.function:
        source = f"{name}.input"
        nodes.append(Node("component", source, whole.input, total))
    inputs = {
        "positive": node(source),
        "negative": _negated(source),
        "alpha": node(f"{name}.positive"),
        "beta": _negated(f"{name}.negative"),
    }
    for part, descriptor in inputs.items():
        nodes.append(Node("component", f"{name}.{part}", descriptor, f"{whole.component}.{part}"))
    both = Descriptor("Sum", (node(f"{name}.alpha"), node(f"{name}.beta")))
    return [*nodes, Node("component", name, both, total)]


def _stock_components(name: str, relu: ParametricRelu) -> list[tuple[str, Component]]:
    """Return the named components that stand for one ParametricRelu."""
    parts = copy.deepcopy(dict(relu.stock_parts)) or {
        "positive": Relu.build(dim=relu.dim),
        "negative": Relu.build(dim=relu.dim),
    }
    for part, slopes, factor in zip(("alpha", "beta"), relu.parameters, relu.rate_factors, strict=True):
        old = parts.get(part)
        rate = old.learning_rate if isinstance(old, Updatable) else 0.001 * factor
        parts[part] = PerElementScale.build(
            scales=slopes, learning_rate_factor=factor, learning_rate=rate, max_change=relu.max_change
        )
    named = [(f"{name}.{part}", parts[part]) for part in _PARTS]
    return [*named, (_sum_name(name, relu), NoOp.build(dim=relu.dim))]


def _require_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        require(count == 1, f"the name {name} is needed for a part of a ParametricRelu: rename it")


def expand(nodes: list[Node], components: Components) -> tuple[list[Node], Components]:
    """Return the nodes and components with every ParametricRelu in its stock form."""
    stock_nodes = []
    for original in nodes:
        component = components.get(original.component)
        if isinstance(component, ParametricRelu):
            stock_nodes += _stock_nodes(original, component)
        else:
            stock_nodes.append(original)
    stock_components = []
    for name, component in components.items():
        if isinstance(component, ParametricRelu):
            stock_components += _stock_components(name, component)
        else:
            stock_components.append((name, component))
    _require_distinct(stock_node.name for stock_node in stock_nodes)
    _require_distinct(name for name, _ in stock_components)
    return stock_nodes, dict(stock_components)


def _from_parts(sum_name: str, components: Components) -> tuple[str, ParametricRelu] | None:
    """Return the name and the ParametricRelu whose sum is the component `sum_name`, or None if none fits."""
    total = components[sum_name]
    match = _SUM_NAME.fullmatch(sum_name)
    if not match or not isinstance(total, NoOp) or total.backprop_scale != 1:
        return None
    name = match[1]
    momentum = match[2] and float(match[2])
    parts = {part: components.get(f"{name}.{part}") for part in _PARTS}
    if any(
        type(component) is not _PARTS[part] or component.dim != total.dim for part, component in parts.items()
    ):
        return None
    alpha = parts["alpha"]
    beta = parts["beta"]
    assert isinstance(alpha, PerElementScale) and isinstance(beta, PerElementScale)
    repairs = any(isinstance(part, Relu) and part.repair_scale for part in parts.values())
    if (
        repairs
        or alpha.l2_regularize
        or beta.l2_regularize
        or alpha.max_change != beta.max_change
        or (momentum or 0) >= 1
    ):
        return None
    if name != sum_name and name in components:
        return None
    relu = ParametricRelu.build(
        dim=total.dim,
        alpha=alpha.scales,
        beta=beta.scales,
        alpha_rate_factor=alpha.learning_rate_factor,
        beta_rate_factor=beta.learning_rate_factor,
        momentum=momentum,
        max_change=alpha.max_change,
        stock_parts=parts,
    )
    return name, relu


def _count_reads(nodes: Iterable[Node]) -> Counter[str]:
    """Count how often these nodes read each node."""
    return Counter(source for reader in nodes if reader.input for source in reader.input.nodes())


def recognize(nodes: list[Node], components: Components) -> tuple[list[Node], Components]:
    """Return the nodes and components with each stock form as a ParametricRelu: the inverse of `expand`.

    A form stays as it is if it has been changed, or if another node reads one of its inner nodes.
    """
    by_name = {stock_node.name: stock_node for stock_node in nodes}
    if len(by_name) < len(nodes):
        return nodes, components  # for Network to refuse
    reads = _count_reads(nodes)
    nodes_of_component = defaultdict(list)
    for stock_node in nodes:
        nodes_of_component[stock_node.component].append(stock_node)

    # What takes the place of a node or a component, by its name. None drops it.
    new_nodes: dict[str, Node | None] = {}
    new_components: dict[str, tuple[str, Component] | None] = {}
    for sum_name in components:
        named_relu = _from_parts(sum_name, components)
        if not named_relu:
            continue
        name, relu = named_relu
        part_names = [f"{name}.{part}" for part in _PARTS]
        positives = nodes_of_component[f"{name}.positive"]
        wholes = [_whole_node(positive, name, sum_name, by_name) for positive in positives]
        forms = [_stock_nodes(whole, relu) for whole in wholes]
        expected = [stock_node for form in forms for stock_node in form]
        actual = {stock_node for part in (*part_names, sum_name) for stock_node in nodes_of_component[part]}
        inner_names = [stock_node.name for form in forms for stock_node in form[:-1]]
        inner_reads = _count_reads(expected)
        if actual == set(expected) and all(reads[inner] == inner_reads[inner] for inner in inner_names):
            new_nodes |= dict.fromkeys(inner_names) | {whole.name: whole for whole in wholes}
            new_components |= dict.fromkeys(part_names) | {sum_name: named_relu}

    kept_nodes = (new_nodes.get(stock_node.name, stock_node) for stock_node in nodes)
    kept_components = (new_components.get(name, (name, component)) for name, component in components.items())
    return list(filter(None, kept_nodes)), dict(filter(None, kept_components))


def _whole_node(positive: Node, component: str, sum_name: str, by_name: dict[str, Node]) -> Node:
    """Return the ParametricRelu node that the node `positive` would be a part of."""
    name = positive.name.removesuffix(".positive")
    first = by_name.get(f"{name}.input", positive)
    return replace(first if first.component == sum_name else positive, name=name, component=component)
