"""Kaldi's chain Supervision, and the examples (cegs) that hold it."""

from dataclasses import dataclass

import numpy as np

from components.fst.fst import Fst
from components.fst.reading import read_acceptor
from storage.errors import InputError, require
from storage.kaldi.wire import Reader

_FULL_INDEX = 127  # any other byte is a step in time from the index before


@dataclass(frozen=True)
class Supervision:
    """The pdf sequences that one utterance or chunk may have. Labels are pdf + 1."""

    weight: float
    frames: int
    pdf_count: int
    fst: Fst
    has_loops: bool = False  # if so, it is unconstrained: only its paths of `frames` arcs count


@dataclass(frozen=True)
class Example:
    inputs: dict[str, tuple[np.ndarray, np.ndarray]]  # by name: times, and a row for each
    times: np.ndarray  # of the output
    supervision: Supervision
    derivative_weights: np.ndarray


def read_supervision(reader: Reader) -> Supervision:
    if not reader.accept("<Supervision>"):
        raise InputError(f"{reader.wrong_kind('chain supervision')}; chain-get-supervision makes it")
    reader.expect("<Weight>")
    weight = reader.float()
    sizes = []
    for token in ("<NumSequences>", "<FramesPerSeq>", "<LabelDim>"):
        reader.expect(token)
        sizes.append(reader.int())
    sequences, frames, pdf_count = sizes
    require(0 <= weight < 1e30 and frames > 0, f"the supervision has weight {weight} and {frames} frames")
    require(sequences == 1, f"this is a merged minibatch of {sequences} chunks: give the egs before merging")
    has_loops = reader.accept("<End2End>") and reader.bool()
    if has_loops:
        reader.expect("<Fsts>")
    fst = read_acceptor(reader)
    if has_loops:
        reader.expect("</Fsts>")
    if reader.accept("<AlignmentPdfs>"):
        reader.int_vector()
    reader.expect("</Supervision>")
    return Supervision(weight, frames, pdf_count, fst, has_loops)


def _read_times(reader: Reader) -> np.ndarray:
    """Read a list of (n, t, x) indexes, and return the t of each."""
    reader.expect("<I1V>")
    times = []
    time = 0
    for _ in range(reader.int()):
        if not reader.binary:
            reader.expect("<I1>")
        elif (step := int.from_bytes(reader.bytes(1), signed=True)) != _FULL_INDEX:
            time += step
            times.append(time)
            continue
        reader.int()
        time = reader.int()
        reader.int()
        times.append(time)
    return np.array(times, np.int64)


def read_example(reader: Reader) -> Example:
    if not reader.accept("<Nnet3ChainEg>"):
        raise reader.wrong_kind("a chain example")
    reader.expect("<NumInputs>")
    inputs = {}
    for _ in range(reader.int()):
        reader.expect("<NnetIo>")
        name = reader.token()
        times = _read_times(reader)
        rows = reader.matrix()
        require(
            len(times) == len(rows) > 0, f"the input {name} has {len(times)} indexes and {len(rows)} rows"
        )
        reader.expect("</NnetIo>")
        inputs[name] = times, rows
    reader.expect("<NumOutputs>")
    require(reader.int() == 1, "examples with several outputs are not supported")
    reader.expect("<NnetChainSup>", "output")
    times = _read_times(reader)
    supervision = read_supervision(reader)
    require(len(times) == supervision.frames, f"{len(times)} output indexes for {supervision.frames} frames")
    weights = np.zeros(0, np.float32)
    if reader.accept("<DW2>"):
        weights = reader.vector()
    elif reader.accept("<DW>"):
        weights = _read_byte_weights(reader) if reader.binary else reader.vector()
    require(len(weights) in (0, len(times)), f"{len(weights)} derivative weights for {len(times)} frames")
    reader.expect("</NnetChainSup>", "</Nnet3ChainEg>")
    return Example(inputs, times, supervision, weights if len(weights) else np.ones(len(times), np.float32))


def _read_byte_weights(reader: Reader) -> np.ndarray:
    """Read the derivative weights of older egs, which hold each in one byte."""
    count = int.from_bytes(reader.bytes(5)[1:], "little")
    return np.frombuffer(reader.bytes(count), np.uint8) / np.float32(255)
