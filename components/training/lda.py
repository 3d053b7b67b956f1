"""Builds a network, estimating from data the LDA-like transforms whose files do not exist.

The transform is that of Kaldi's nnet-get-feature-transform: it removes the mean, decorrelates, and
shrinks the directions that say little about the label.
"""

from collections.abc import Callable, Iterable
from typing import cast

import numpy as np
import scipy.linalg
import scipy.sparse

from components.backends.reference import Backend
from components.formats import config, xconfig
from components.formats.files import network_from_text
from components.layers.base.options import numbered_lines
from components.network.network import Network
from components.objectives.cross_entropy import Labels
from components.objectives.outputs import KeepOutput, KeptOutput
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from components.steps.call import Mode, rows
from storage.errors import error_context, require

MAX_LDA_DIM = 2048
WITHIN_CLASS_FACTOR = 0.001
MAX_SINGULAR_VALUE = 5.0

# Given a left and a right context, gives labelled minibatches that have it.
Examples = Callable[[tuple[int, int]], Iterable[Minibatch]]


class Statistics:
    """Weighted sums of the frames of each label, and of the outer products of all frames."""

    def __init__(self, dim: int) -> None:
        self.counts = np.zeros(0)
        self.sums = np.zeros((0, dim))
        self.scatter = np.zeros((dim, dim))

    def add(self, frames: np.ndarray, labels: Labels) -> None:
        """Accumulate a minibatch of frames, which is (time, batch, dim), with their labels."""
        x = rows(frames).astype(np.float64)
        ids = rows(labels.ids)
        weights = rows(labels.weights).astype(np.float64)
        ids = np.where(weights != 0, ids, 0)
        new_labels = int(ids.max()) + 1 - len(self.counts)
        if new_labels > 0:
            self.counts = np.pad(self.counts, (0, new_labels))
            self.sums = np.pad(self.sums, ((0, new_labels), (0, 0)))
        seen, label_rows = np.unique(ids.ravel(), return_inverse=True)
        membership = scipy.sparse.csr_array((weights.ravel(), (label_rows, np.indices(ids.shape)[0].ravel())))
        self.counts[seen] += membership.sum(axis=1)
        self.sums[seen] += membership @ x
        self.scatter += (x.T * weights.sum(axis=1)) @ x

    def transform(self, dim: int) -> np.ndarray:
        """Return the transform to the `dim` directions that best separate the labels.

        Its last column is the bias.
        """
        total = self.counts.sum()
        seen = self.counts > 0
        require(total > 0, "there are no labelled frames to estimate it from")
        require(np.isfinite(self.scatter).all(), "its input is not finite")
        mean = self.sums.sum(axis=0) / total
        scatter_of_means = (self.sums[seen].T / self.counts[seen]) @ self.sums[seen] / total
        between = scatter_of_means - np.outer(mean, mean)
        within = self.scatter / total - scatter_of_means
        within_variances = np.linalg.eigvalsh(within)
        require(
            within_variances[-1] > 1e-12 * self.scatter.trace() / total,
            "its input does not vary within a label",
        )
        # Kaldi smooths when Cholesky fails, which for a singular matrix is left to rounding.
        if within_variances[0] < 1e-12 * within_variances[-1]:
            within += 1e-3 * within_variances.mean() * np.eye(len(within))
        ratios, directions = scipy.linalg.eigh(between, within)
        ratios = abs(ratios[::-1][:dim])
        directions = directions.T[::-1][:dim]
        directions = directions * np.sqrt((WITHIN_CLASS_FACTOR + ratios) / (1 + ratios))[:, None]
        left, singular_values, right = np.linalg.svd(directions, full_matrices=False)
        linear = (left * np.minimum(singular_values, MAX_SINGULAR_VALUE)) @ right
        return np.column_stack([linear, -linear @ mean]).astype(np.float32)


def _estimate(missing: xconfig.MissingTransform, seed: int, examples: Examples) -> np.ndarray:
    """Run the examples through the layers before a missing transform, and estimate it from the result."""
    lines = [line for line in missing.config if not line.startswith("output-node")]
    lines.append(f"output-node name=output input={missing.source}")
    front = config.build_network(enumerate(lines, 1), np.random.default_rng(seed))
    executor = Executor(front, Backend())
    keep = KeepOutput()
    statistics = Statistics(missing.input_dim)
    for batch in examples(front.context()):
        kept = cast(KeptOutput, executor.run(batch, keep, Mode.CALIBRATE))
        statistics.add(kept.fetch(), batch.supervision)
    with error_context(f"the LDA of {missing.name}"):
        return statistics.transform(missing.output_dim)


def build_network(text: str, seed: int, examples: Examples) -> tuple[Network, dict[str, np.ndarray]]:
    """Return a freshly initialised network, and the matrices that were estimated for it, by layer name.

    `examples` is called once for each missing matrix, with the left and right context that it needs.
    """
    lines = list(numbered_lines(text))
    if not any(line.split()[0] == "fixed-affine-layer" for _, line in lines):
        return network_from_text(text, seed), {}
    missing_names: list[str] = []
    matrices: dict[str, np.ndarray] = {}

    def check(missing: xconfig.MissingTransform) -> None:
        require(missing.input_dim <= MAX_LDA_DIM, f"an LDA may have at most {MAX_LDA_DIM} inputs")
        require(missing.output_dim <= missing.input_dim, f"an LDA's dim may not exceed {missing.input_dim}")
        missing_names.append(missing.name)

    def estimate(missing: xconfig.MissingTransform) -> np.ndarray:
        matrices[missing.name] = _estimate(missing, seed, examples)
        return matrices[missing.name]

    # The first build finds any mistake in the text before data is read.
    network = config.build_network(xconfig.expand(lines, check), np.random.default_rng(seed))
    if missing_names:
        network = config.build_network(xconfig.expand(lines, estimate), np.random.default_rng(seed))
    return network, matrices
