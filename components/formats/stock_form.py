"""ParametricRelu as components that stock nnet3 has, and back.

It becomes Sum(alpha * ReLU(x), beta * -ReLU(-x)). The parts are named after it, and the NoOp that holds
the sum carries any momentum of its own in its name, so all of it survives Kaldi's programs.
"""

import copy
import re
from collections import Counter, defaultdict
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
    return name if relu.momentum is None else f"{name}.momentum-{abs(relu.momentum)!r}"


def _negated(name: str) -> Descriptor:
    return Descriptor("Scale", (node(name),), (-1.0,))


def _stock_nodes(whole: Node, relu: ParametricRelu) -> list[Node]:
    assert whole.input
    name, total = whole.name, _sum_name(whole.component, relu)
    # Kaldi cannot scale every descriptor, so one that is more than a name gets a node first.
    first = [Node("component", f"{name}.input", whole.input, total)] if whole.input.function else []
    source = first[0].name if first else whole.input.name
    inputs = node(source), _negated(source), node(f"{name}.positive"), _negated(f"{name}.negative")
    parts = [
        Node("component", f"{name}.{part}", descriptor, f"{whole.component}.{part}")
        for part, descriptor in zip(_PARTS, inputs, strict=True)
    ]
    both = Descriptor("Sum", (node(f"{name}.alpha"), node(f"{name}.beta")))
    return [*first, *parts, Node("component", name, both, total)]


def _stock_components(name: str, relu: ParametricRelu) -> list[tuple[str, Component]]:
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


def expand(nodes: list[Node], components: Components) -> tuple[list[Node], Components]:
    """The network with every ParametricRelu in its stock form."""
    stock_nodes, stock_components = [], []
    for each in nodes:
        relu = components.get(each.component)
        stock_nodes += _stock_nodes(each, relu) if isinstance(relu, ParametricRelu) else [each]
    for name, component in components.items():
        is_relu = isinstance(component, ParametricRelu)
        stock_components += _stock_components(name, component) if is_relu else [(name, component)]  # type: ignore[arg-type]
    for names in ([each.name for each in stock_nodes], [name for name, _ in stock_components]):
        for name, count in Counter(names).items():
            require(count == 1, f"the name {name} is needed for a part of a ParametricRelu: rename it")
    return stock_nodes, dict(stock_components)


def _from_parts(sum_name: str, components: Components) -> tuple[str, ParametricRelu] | None:
    total, match = components[sum_name], _SUM_NAME.fullmatch(sum_name)
    if not match or not isinstance(total, NoOp) or total.backprop_scale != 1:
        return None
    name, momentum = match[1], match[2] and float(match[2])
    parts = {part: components.get(f"{name}.{part}") for part in _PARTS}
    if any(type(found) is not _PARTS[part] or found.dim != total.dim for part, found in parts.items()):
        return None
    alpha, beta = parts["alpha"], parts["beta"]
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


def recognize(nodes: list[Node], components: Components) -> tuple[list[Node], Components]:
    """The inverse of `expand`. A form that has been changed, or is read from outside, stays as it is."""
    by_name = {each.name: each for each in nodes}
    if len(by_name) < len(nodes):
        return nodes, components  # for Network to refuse
    reads = Counter(source for each in nodes if each.input for source in each.input.nodes())
    users = defaultdict(list)
    for each in nodes:
        users[each.component].append(each)
    new_nodes: dict[str, Node | None] = {}
    new_components: dict[str, tuple[str, Component] | None] = {}
    for sum_name in components:
        if not (found := _from_parts(sum_name, components)):
            continue
        name, relu = found
        part_names = [f"{name}.{part}" for part in _PARTS]
        wholes = [_whole_node(first, name, sum_name, by_name) for first in users[part_names[0]]]
        forms = [_stock_nodes(whole, relu) for whole in wholes]
        expected = [each for form in forms for each in form]
        inner = [each.name for form in forms for each in form[:-1]]
        inner_reads = Counter(source for each in expected if each.input for source in each.input.nodes())
        actual = {each for part in (*part_names, sum_name) for each in users[part]}
        if actual == set(expected) and all(reads[each] == inner_reads[each] for each in inner):
            new_nodes |= dict.fromkeys(inner) | {whole.name: whole for whole in wholes}
            new_components |= dict.fromkeys(part_names) | {sum_name: found}
    kept_nodes = (new_nodes.get(each.name, each) for each in nodes)
    kept_components = (new_components.get(name, (name, each)) for name, each in components.items())
    return [each for each in kept_nodes if each], dict(pair for pair in kept_components if pair)


def _whole_node(positive: Node, component: str, sum_name: str, by_name: dict[str, Node]) -> Node:
    """The node that `positive` would be a part of."""
    name = positive.name.removesuffix(".positive")
    first = by_name.get(f"{name}.input", positive)
    return replace(first if first.component == sum_name else positive, name=name, component=component)
