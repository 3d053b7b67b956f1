"""What a trained model's features were like, on average."""

import numpy as np

from components.formats.model_folder import GLOBAL_STATISTICS, ModelFolder, read_global_statistics
from components.layers.affine import FixedAffine
from components.layers.batch_norm import BatchNorm
from components.network.network import Network, Node


def _source(network: Network, node: Node) -> Node | None:
    """The node that it reads, if it reads one as it is."""
    return network.nodes[node.input.name] if node.input and not node.input.function else None


def _from_batch_norm(network: Network) -> np.ndarray | None:
    """Recipes begin with one on the features, or on the filterbanks that a fixed matrix makes of them."""
    for node in network.order:
        norm, source = network.components.get(node.component), _source(network, node)
        if not (isinstance(norm, BatchNorm) and norm.count and norm.block_dim == norm.dim and source):
            continue
        if source.name == "input":
            return norm.mean
        transform, before = network.components.get(source.component), _source(network, source)
        if isinstance(transform, FixedAffine) and before and before.name == "input":
            return np.linalg.lstsq(transform.linear, norm.mean - transform.bias)[0]
    return None


def _from_lda(network: Network) -> np.ndarray | None:
    """Its offset takes the mean of some spliced frames away."""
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
    mean = _from_batch_norm(network)
    return _from_lda(network) if mean is None else mean


def usual_mean(network: Network, folder: ModelFolder, cmvn: str) -> np.ndarray | None:
    """None where nothing tells, or where CMVN gives all features the same mean."""
    if cmvn != "none":
        return None
    if folder.extractor and folder.extractor.exists(GLOBAL_STATISTICS):
        sums = read_global_statistics(folder.extractor)[0]
        if len(sums) - 1 == network.dims["input"]:
            return sums[:-1] / sums[-1]
    return remembered_mean(network)
