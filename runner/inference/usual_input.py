"""The mean of the features that a model was trained on, recovered from the model and its folder."""

import numpy as np

from components.formats.model_folder import GLOBAL_STATISTICS, ModelFolder, read_global_statistics
from components.layers.affine import FixedAffine
from components.layers.batch_norm import BatchNorm
from components.network.network import Network, Node


def _source(network: Network, node: Node) -> Node | None:
    """Return the node that `node` reads, or None unless it reads just one, unchanged."""
    return network.nodes[node.input.name] if node.input and not node.input.function else None


def _from_batch_norm(network: Network) -> np.ndarray | None:
    """Return the features' mean from a batch-norm at the start of the network, if there is one.

    Recipes put one on the features, or on the filterbanks that a fixed matrix makes of them.
    """
    for node in network.order:
        norm = network.components.get(node.component)
        source = _source(network, node)
        if not (isinstance(norm, BatchNorm) and norm.count and norm.block_dim == norm.dim and source):
            continue
        if source.name == "input":
            return norm.mean
        transform = network.components.get(source.component)
        before = _source(network, source)
        if isinstance(transform, FixedAffine) and before and before.name == "input":
            return np.linalg.lstsq(transform.linear, norm.mean - transform.bias)[0]
    return None


def _from_lda(network: Network) -> np.ndarray | None:
    """Return the features' mean from a square LDA, whose offset subtracts that of the spliced frames."""
    for node in network.order:
        lda = network.components.get(node.component)
        if (
            isinstance(lda, FixedAffine)
            and lda.bias.any()
            and node.input
            and next(node.input.nodes()) == "input"
        ):
            is_square = lda.linear.shape[0] == lda.linear.shape[1]
            return np.linalg.lstsq(lda.linear, -lda.bias)[0][: network.dims["input"]] if is_square else None
    return None


def remembered_mean(network: Network) -> np.ndarray | None:
    """Return the mean of the training features, if the network's first layers record it."""
    mean = _from_batch_norm(network)
    return _from_lda(network) if mean is None else mean


def usual_mean(network: Network, folder: ModelFolder, cmvn: str) -> np.ndarray | None:
    """Return the mean of the training features, from the i-vector extractor or else the network.

    It is None if neither records it, or if CMVN gives all features the same mean.
    """
    if cmvn != "none":
        return None
    if folder.extractor and folder.extractor.exists(GLOBAL_STATISTICS):
        sums = read_global_statistics(folder.extractor)[0]
        if len(sums) - 1 == network.dims["input"]:
            return sums[:-1] / sums[-1]
    return remembered_mean(network)
