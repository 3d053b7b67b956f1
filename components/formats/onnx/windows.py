"""Statistics in ONNX, as differences of running sums in float64."""

from onnx import TensorProto

from components.formats.onnx.descriptors import Descriptors
from components.formats.onnx.graph import Graph, Tensor
from components.layers.statistics import Extraction, Pooling, Summing
from components.network.network import Node


def _summed(reader: Descriptors, node: Node, layer: Summing) -> Tensor:
    """Return each window's count of inputs, their sum and any sum of squares, over the node's grid."""
    assert node.input
    add = reader.graph.add
    grid = reader.grids[node.name]
    period = layer.input_period
    times = reader.times_of(grid)
    if isinstance(layer, Pooling):
        firsts = reader.shifted(times, -layer.left)
        width = layer.left + layer.right
        start = grid.first - layer.left
    else:
        firsts = add("Sub", times, add("Mod", times, layer.modulus))
        width = layer.modulus - 1
        start = grid.first - grid.first % layer.modulus
    start += -start % period
    stop = add("Add", add("Gather", firsts, -1), width + 1)
    if not node.input.function:
        source = reader.grids[node.input.name]
        if source.step:  # it ends with the utterance
            stop = add("Min", stop, reader.shifted(reader.last_output, source.beyond + 1))
    span = add("Range", start, stop, period)
    defined = reader.is_defined(node.input, span)
    x = reader.either(defined, reader.value(node.input, span))
    squares = [add("Mul", x, x)] if isinstance(layer, Extraction) and layer.squares else []
    running = add(
        "CumSum", add("Cast", add("Concat", defined, x, *squares, axis=1), to=TensorProto.DOUBLE), 0
    )
    running = add("Pad", running, [1, 0, 0, 0])

    def total_before(offset: int) -> Tensor:
        """Return the sums of the inputs before each window's first time plus `offset`."""
        distance = add("Max", reader.shifted(firsts, offset + period - 1 - start), 0)
        return reader.rows(running, add("Div", distance, period))

    before = total_before(0)
    through = total_before(width + 1)
    return add("Cast", add("Sub", through, before), to=TensorProto.FLOAT)


def _pooled(graph: Graph, layer: Pooling, sums: Tensor) -> Tensor:
    """Return a pooling's output. `sums` has a count of periods, then the sums of an extraction's output."""
    add = graph.add
    counts = graph.add("Max", graph.columns(sums, 1, 2), 1.0)
    means = add("Div", graph.columns(sums, 2, layer.dim + 1), counts)
    parts = [means]
    if layer.deviations:
        mean, square = graph.split(means, [layer.dim // 2] * 2)
        parts = [mean, add("Sqrt", add("Max", add("Sub", square, add("Mul", mean, mean)), layer.floor))]
    return add("Concat", *[add("Log", counts)] * layer.log_counts, *parts, axis=1)


def sum_windows(reader: Descriptors, node: Node, layer: Summing) -> tuple[Tensor, Tensor]:
    """Return the value of an extraction or a pooling node, and the column that says where it is defined."""
    graph = reader.graph
    sums = _summed(reader, node, layer)
    defined = graph.add("Min", graph.columns(sums, 0, 1), 1.0)
    if not isinstance(layer, Pooling):
        return sums, defined
    phases = graph.add("Mod", reader.times_of(reader.grids[node.name]), layer.modulus)
    on_time = graph.add("Cast", graph.add("Equal", phases, 0), to=TensorProto.FLOAT)
    return _pooled(graph, layer, sums), graph.add("Mul", defined, reader.column(on_time))
