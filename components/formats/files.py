"""Models and network descriptions by file name."""

import io
from pathlib import Path

import numpy as np

from components.formats import config, xconfig
from components.formats.nnet3 import Model, read_model, write_model
from components.formats.transition_model import TransitionModel
from components.graph.network import Network
from components.layers.base import require
from components.options import numbered_lines
from storage.errors import InputError, blame
from storage.streams import open_input, open_named_input, open_output
from storage.wire import Reader, Writer

MAX_CONFIG_BYTES = 1 << 22


def network_from_text(text: str, seed: int = 0) -> Network:
    """A freshly initialised network from an xconfig or an nnet3 config."""
    lines = list(numbered_lines(text))
    require(lines, "there are no layers in it")
    is_config = lines[0][1].split()[0] in config.KINDS
    return config.build_network(lines if is_config else xconfig.expand(lines), np.random.default_rng(seed))


def read_network_text(path: str | Path) -> str:
    with open_input(path) as stream, blame(path):
        data = stream.read(MAX_CONFIG_BYTES + 1)
        require(not data.startswith((b"\0B", b"<")), "this is a model, not an xconfig or an nnet3 config")
        require(
            len(data) <= MAX_CONFIG_BYTES, f"a network description may not exceed {MAX_CONFIG_BYTES} bytes"
        )
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"it is not UTF-8 text: {error}") from error


def initialize_network(path: str | Path, seed: int = 0) -> Network:
    text = read_network_text(path)
    with blame(path):
        return network_from_text(text, seed)


def load_model(path: str | Path) -> Model:
    with open_named_input(str(path)) as stream, blame(path):
        return read_model(Reader.open(stream))


def load_transition_model(path: str | Path) -> TransitionModel:
    """From any file that begins with one: a GMM, an nnet3 .mdl, or 0.trans_mdl."""
    with open_named_input(str(path)) as stream, blame(path):
        return TransitionModel.read(Reader.open(stream))


def model_bytes(model: Model, binary: bool = True) -> bytes:
    stream = io.BytesIO()
    write_model(Writer.open(stream, binary), model)
    return stream.getvalue()


def save_model(model: Model, path: str | Path, binary: bool = True) -> None:
    with open_output(str(path)) as stream:
        write_model(Writer.open(stream, binary), model)
