"""Minibatches from Kaldi's own chain examples."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from components.formats.supervision import Example, read_example
from components.network.network import Network
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.planner.minibatch import Minibatch, input_span
from storage.errors import error_context, require
from storage.kaldi.tables import read_table

Chunk = tuple[dict[str, np.ndarray], Trellis, np.ndarray]  # inputs, numerator, derivative weights


def example_inputs(example: Example, network: Network, span: range) -> dict[str, np.ndarray]:
    """Return the example's inputs by name, cut to the frames `span`. Its first output is at frame 0.

    An input other than the features may have a single row, which holds for all frames.
    """
    inputs = {}
    for name in network.inputs:
        require(name in example.inputs, f"the network has an input named {name}, and the example has none")
        times, rows = example.inputs[name]
        dim = network.dims[name]
        require(
            rows.shape[1] == dim, f"its {name} has dimension {rows.shape[1]}, and the network takes {dim}"
        )
        if name == "input" or len(rows) > 1:
            times = times - example.times[0]
            first = span.start - times[0]
            require(
                (np.diff(times) == 1).all() and first >= 0 and first + len(span) <= len(rows),
                f"its {name} covers frames {times[0]} to {times[-1]},"
                f" and the network needs {span[0]} to {span[-1]}",
            )
            rows = rows[first : first + len(span)]
        inputs[name] = rows
    return inputs


def _extra_context(example: Example, needed: range) -> tuple[int, int]:
    """Return how many frames the example has before and after those that are `needed`."""
    times = example.inputs["input"][0] - example.times[0] if "input" in example.inputs else needed
    return max(0, needed[0] - int(times[0])), max(0, int(times[-1]) - needed[-1])


def merge_chunks(
    chunks: Sequence[Chunk], stride: int, extra: tuple[int, int], derivative_weights: bool
) -> Minibatch:
    """Stack chunks of one shape into a minibatch."""
    inputs, trellises, weights = zip(*chunks, strict=True)
    frames = trellises[0].frames
    numerators = merge_numerators(
        trellises, frames, np.stack(weights, axis=1) if derivative_weights else None
    )
    stacked = {name: np.stack([chunk_inputs[name] for chunk_inputs in inputs], axis=1) for name in inputs[0]}
    return Minibatch(
        len(chunks),
        frames,
        stride,
        stacked,
        supervision=numerators,
        l2_count=len(chunks),
        extra_context=extra,
    )


def read_minibatches(
    path: str,
    network: Network,
    outputs: tuple[str, ...],
    size: int,
    derivative_weights: bool = False,
    allow_commands: bool = False,
) -> Iterator[Minibatch]:
    """Read a cegs file as minibatches of `size` examples of one shape. Those left over come last."""
    context = network.context(outputs)
    pdfs = network.dims["output"]
    reads_extra_context = any(network.reads_beyond_context(outputs))
    waiting: dict[tuple[Any, ...], list[Chunk]] = {}
    for key, example in read_table(path, read_example, allow_commands=allow_commands):
        supervision = example.supervision
        steps = np.diff(example.times)
        with error_context(f"{path}: key {key}"):
            require(
                supervision.pdf_count == pdfs,
                f"the supervision has {supervision.pdf_count} pdfs and the network's output has {pdfs}",
            )
            stride = int(steps[0]) if len(steps) else 1
            require(stride > 0 and (steps == stride).all(), "its output frames are not evenly spaced")
            needed = input_span(context, supervision.frames, stride)
            extra = _extra_context(example, needed) if reads_extra_context else (0, 0)
            inputs = example_inputs(example, network, input_span(context, supervision.frames, stride, extra))
            trellis = Trellis.from_supervision(supervision)
        shape = stride, extra, supervision.frames, *map(len, inputs.values())
        waiting.setdefault(shape, []).append((inputs, trellis, example.derivative_weights))
        if len(waiting[shape]) == size:
            yield merge_chunks(waiting.pop(shape), stride, extra, derivative_weights)
    for (stride, extra, *_), chunks in waiting.items():
        yield merge_chunks(chunks, stride, extra, derivative_weights)
