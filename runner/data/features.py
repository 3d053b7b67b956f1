"""Checking features against a network."""

from components.network.network import Network
from storage.errors import require


def check_features(network: Network, data: str, dim: int, ivector_dim: int | None) -> None:
    """Refuse features or i-vectors whose dimension is not the network's. `data` names them."""
    other_inputs = [name for name in network.inputs if name not in ("input", "ivector")]
    require(
        "input" in network.inputs and not other_inputs, "a network's inputs must be named input and ivector"
    )
    wanted = network.dims["input"]
    require(dim == wanted, f"{data} has features of dimension {dim}, but the network's input has {wanted}")
    if "ivector" in network.inputs:
        wanted = network.dims["ivector"]
        missing = "has no i-vectors: use a data folder with ivector_online.scp and ivector_period"
        require(ivector_dim, f"the network has an ivector input, but {data} {missing}")
        require(ivector_dim == wanted, f"{data} has i-vectors of dimension {ivector_dim}, not {wanted}")
