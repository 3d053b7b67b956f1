"""nnet3 config: the lines that declare components and nodes."""

import copy
from collections.abc import Iterable

import numpy as np

from components.layers.base.component import TYPES, Budget, Component
from components.layers.base.options import Options, parse_dim, parse_int
from components.network.descriptor import NAME, node, parse_descriptor
from components.network.network import Network, Node
from storage.errors import InputError, error_context, require

KINDS = ("component", "input-node", "component-node", "dim-range-node", "output-node")


def parse_name(text: str) -> str:
    """Return the text if it is a valid name for a node or a component, and otherwise raise ValueError."""
    if not NAME.fullmatch(text):
        raise ValueError("a name is a letter or _, then letters, digits, _, - and .")
    return text


def parse_node(options: Options) -> Node:
    """Parse an input-node, component-node, dim-range-node or output-node line."""
    require(options.kind in KINDS[1:], f"'{options.kind}' does not begin a line of an nnet3 config")
    name = options.take("name", parse_name)
    if options.kind == "input-node":
        result = Node("input", name, dim=options.take("dim", parse_dim))
    elif options.kind == "component-node":
        descriptor = options.take("input", parse_descriptor)
        result = Node("component", name, input=descriptor, component=options.take("component", str))
    elif options.kind == "dim-range-node":
        source = node(options.take("input-node", parse_name))
        dim = options.take("dim", parse_dim)
        result = Node("dim-range", name, source, dim=dim, dim_offset=options.take("dim-offset", parse_int))
    else:
        objective = options.take("objective", str, "linear")
        require(objective in ("linear", "quadratic"), f"unknown objective {objective}")
        result = Node("output", name, options.take("input", parse_descriptor), objective=objective)
    options.refuse_unused()
    return result


def format_node(node: Node) -> str:
    """Return the config line that declares a node."""
    details = {
        "input": f"dim={node.dim}",
        "component": f"component={node.component} input={node.input}",
        "dim-range": f"input-node={node.input} dim-offset={node.dim_offset} dim={node.dim}",
        "output": f"input={node.input} objective={node.objective}",
    }
    return f"{node.kind}-node name={node.name} {details[node.kind]}"


def build_network(
    lines: Iterable[tuple[int, str]], rng: np.random.Generator, existing: Network | None = None
) -> Network:
    """Return a freshly initialised network, from config lines and their line numbers for messages.

    The new nodes and components are added to a copy of `existing`, and replace any of the same name there.
    """
    nodes: list[Node] = []
    components: dict[str, Component] = {}
    unsupported = []
    budget = Budget()
    for number, line in lines:
        with error_context(f"line {number}"):
            options = Options(line)
            if options.kind != "component":
                nodes.append(parse_node(options))
                continue
            name = options.take("name", parse_name)
            kind = options.take("type", str)
            require(name not in components, f"two components are named {name}")
            if kind not in TYPES:
                unsupported.append(f"{name} ({kind}, line {number})")
                continue
            with error_context(f"component {name}"):
                components[name] = budget.admit(TYPES[kind].from_config(options, rng))
    if unsupported:
        raise InputError(f"unsupported components: {', '.join(unsupported)}")
    if not existing:
        return Network(nodes, components)
    names = {node.name for node in nodes}
    nodes = [node for node in existing.nodes.values() if node.name not in names] + nodes
    joined = Network(nodes, copy.deepcopy(existing.components) | components)
    return joined.up_to([joined.nodes[name] for name in joined.outputs])
