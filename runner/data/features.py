"""Checking features against a network, and choosing their normalisation."""

import re

from components.graph.network import Network
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import is_command

CMVN_OPTIONS = {
    "none": "--norm-means=false --norm-vars=false",
    "mean": "--norm-means=true --norm-vars=false",
    "mean-var": "--norm-means=true --norm-vars=true",
}


def beside(model: str) -> Folder | None:
    return None if model == "-" or is_command(model) else open_folder(model.rpartition("/")[0] or ".")


def choose_cmvn(asked: str | None, model: str | None, has_statistics: bool, data: str) -> tuple[str, str]:
    """The mode, and the reason for it."""
    folder = beside(model) if model else None
    if asked:
        mode, reason = asked, "--cmvn"
    elif folder and folder.exists("cmvn_opts"):
        reason = folder.url_of("cmvn_opts")
        mode = _parse_options(folder.read("cmvn_opts").decode("utf-8-sig", "replace"), reason)
    else:
        mode, reason = (
            ("mean", "the data has cmvn.scp") if has_statistics else ("none", "the data has no cmvn.scp")
        )
    require(mode in CMVN_OPTIONS, f"--cmvn must be none, mean or mean-var, not {mode}")
    require(
        mode == "none" or has_statistics,
        f"{reason} asks for CMVN ({mode}), but {data} has no cmvn.scp; if it is applied, use --cmvn none",
    )
    return mode, reason


def _parse_options(text: str, path: str) -> str:
    options = {"means": True, "vars": False}
    for word in text.split():
        if not (
            match := re.fullmatch(r"--norm[-_](means|vars)(?:=(true|t|1|false|f|0))?", word, re.IGNORECASE)
        ):
            raise InputError(f"{path}: cannot follow the option {word[:80]}; pass --cmvn")
        options[match[1].lower()] = (match[2] or "t").lower()[0] in "t1"
    return "mean-var" if options["vars"] else "mean" if options["means"] else "none"


def check_features(network: Network, data: str, dim: int, ivector_dim: int | None) -> None:
    strange = [name for name in network.inputs if name not in ("input", "ivector")]
    require("input" in network.inputs and not strange, "a network's inputs must be named input and ivector")
    wanted = network.dims["input"]
    require(dim == wanted, f"{data} has features of dimension {dim}, but the network's input has {wanted}")
    if "ivector" in network.inputs:
        wanted = network.dims["ivector"]
        missing = "has no i-vectors: use a data folder with ivector_online.scp and ivector_period"
        require(ivector_dim, f"the network has an ivector input, but {data} {missing}")
        require(ivector_dim == wanted, f"{data} has i-vectors of dimension {ivector_dim}, not {wanted}")
