"""Reading frame-level targets: pdf ids, posteriors, alignment folders, and dense matrices."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from components.formats.files import load_transition_model
from components.rounding import ceil_div
from runner.targets.job_folders import job_files, read_jobs
from runner.targets.matching import LengthRule, TargetTable
from storage.errors import InputError, error_context, require
from storage.io.folder import Folder
from storage.kaldi.specifiers import existing_folder
from storage.kaldi.tables import read_ints, read_posterior, read_table
from storage.kaldi.wire import Reader

LENGTH_TOLERANCE = 2  # frames, as in Kaldi
MAX_LABELS_PER_FRAME = 4096
_ROUNDING = 0.01
_INT_BYTES = 5  # bytes in one of Kaldi's binary integers: its size, then its value


@dataclass(frozen=True)
class FrameTargets:
    """One utterance's labels with their weights, or its dense targets."""

    ids: np.ndarray | None  # (frames, labels a frame), the heaviest first; or None for dense targets
    values: np.ndarray | None  # their weights, or None if all are 1; or the dense targets

    @property
    def frames(self) -> int:
        return len(self.values if self.ids is None else self.ids)  # type: ignore[arg-type]


def _lengths_fit(rows: int, frames: int, stride: int) -> bool:
    return rows > 0 and frames > 0 and abs(frames - ceil_div(rows, stride)) <= LENGTH_TOLERANCE


FRAME_LENGTHS = LengthRule(_lengths_fit)


def read_dense_targets(table: TargetTable) -> Iterator[tuple[str, FrameTargets]]:
    for key, matrix in read_table(table.name, Reader.matrix, allow_commands=table.allow_commands):
        with error_context(f"{table.name}: key {key}"):
            dim = matrix.shape[1]
            require(
                dim == table.output_dim,
                f"the targets have dimension {dim}, and the output has {table.output_dim}",
            )
            require(np.isfinite(matrix).all(), "a target is not finite")
        yield key, FrameTargets(None, matrix.astype(np.float32))


def read_labels(table: TargetTable) -> Iterator[tuple[str, FrameTargets]]:
    """Read each key's labels from pdf ids, posteriors or an alignment folder."""
    if folder := existing_folder(table.name):
        labels = _alignments(folder)
    else:
        read = partial(_ids_or_posterior, table.output_dim)
        labels = read_table(table.name, read, allow_commands=table.allow_commands)
    for key, targets in labels:
        assert targets.ids is not None
        wrong = targets.ids[(targets.ids < 0) | (targets.ids >= table.output_dim)]
        if len(wrong):
            hint = (
                "; if these are transition ids, pass the alignment folder (ali.*.gz with final.mdl),"
                " or convert them with ali-to-pdf"
            )
            raise InputError(
                f"{table.name}: key {key}: label {wrong[0]} is out of range for {table.output_dim} outputs"
                + (hint if not folder and wrong[0] > 0 else "")
            )
        yield key, targets


def alignment_files(folder: Folder) -> list[str]:
    return job_files(folder, "ali", "an alignment folder, or a table of labels")


def _alignments(folder: Folder) -> Iterator[tuple[str, FrameTargets]]:
    paths = alignment_files(folder)
    pdfs = load_transition_model(folder.url_of("final.mdl")).pdf_of_id
    for path, key, ids in read_jobs(paths, read_ints):
        wrong = ids[(ids < 1) | (ids >= len(pdfs))]
        require(not len(wrong), f"{path}: key {key}: {wrong[:1]} is not a transition id of final.mdl")
        yield key, FrameTargets(pdfs[ids][:, None], None)


def _dense_posterior(matrix: np.ndarray, output_dim: int) -> FrameTargets:
    """Take a matrix of probabilities as labels. Compression may leave them a little out of range."""
    require(
        matrix.shape[1] == output_dim <= MAX_LABELS_PER_FRAME
        and (matrix >= -_ROUNDING).all()
        and (matrix.sum(axis=1) <= 1 + _ROUNDING * output_dim).all(),
        f"expected labels, found a matrix that is not of {output_dim} probabilities a frame:"
        " other dense targets need --objective quadratic",
    )
    ids = np.argsort(-matrix, axis=1, kind="stable").astype(np.int32)
    return FrameTargets(ids, np.take_along_axis(matrix, ids, axis=1).clip(0).astype(np.float32))


def _ids_or_posterior(output_dim: int, reader: Reader) -> FrameTargets:
    start = reader.peek(16).lstrip(b" ")
    require(not start.startswith(b"<Superv"), "this is chain supervision: pass --objective chain")
    if re.match(rb"([FD]M|CM[23]?) " if reader.binary else rb"\[\s*\n", start):
        return _dense_posterior(reader.matrix(), output_dim)
    if not _is_posterior(reader):
        return FrameTargets(read_ints(reader)[:, None], None)
    counts, ids, weights = read_posterior(reader)
    require(np.isfinite(weights).all(), "a weight is not finite")
    width = max(1, int(counts.max(initial=0)))
    require(width <= MAX_LABELS_PER_FRAME, f"a frame has more than {MAX_LABELS_PER_FRAME} labels")
    frames = np.repeat(np.arange(len(counts)), counts)
    order = np.lexsort((-weights, frames))
    ranks = np.arange(len(frames)) - np.repeat(np.cumsum(counts) - counts, counts)
    padded_ids = np.zeros((len(counts), width), np.int32)
    padded_ids[frames, ranks] = ids[order]
    padded_weights = np.zeros((len(counts), width), np.float32)
    padded_weights[frames, ranks] = weights[order]
    return FrameTargets(padded_ids, padded_weights)


def _is_posterior(reader: Reader) -> bool:
    """Tell a posterior from a list of ids. In binary both begin with a count n, and a list ends after n."""
    if not reader.binary:
        return reader.peek(64).lstrip(b" \t").startswith(b"[")
    count = int.from_bytes(reader.peek(_INT_BYTES)[1:], "little", signed=True)
    if not 0 < count < 1 << 26:
        return False
    size_bytes = reader.peek(_INT_BYTES * (count + 1) + 1)[::_INT_BYTES]
    return 8 in size_bytes[: count + 1] or size_bytes[count + 1 :] in (b"\4", b"\10")
