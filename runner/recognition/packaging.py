"""Putting a trained model, its graph and its extractor together as a Vosk folder."""

from collections.abc import Callable, Mapping

import numpy as np

from components.features.extractor_folder import BINARY_FILES, Extractor
from components.features.front_end import FrontEnd
from components.features.online_cmvn import OnlineOptions
from components.formats.files import load_model
from components.formats.model_folder import GLOBAL_STATISTICS, ONLINE, ModelFolder
from components.formats.vosk_folder import Layout, newer_path
from components.formats.vosk_graph import CheckedGraph, hmms_with_tree
from components.hmm.transition_model import TransitionModel
from components.hmm.word_positions import WordEdges
from components.network.network import Network
from runner.data.features import check_features
from runner.inference.usual_input import remembered_mean
from runner.recognition.model_files import write_model
from runner.recognition.transcription import recognise
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import absolute
from storage.kaldi.options import read_config

_DECODING = {"min-active": 200, "max-active": 7000, "beam": 13.0, "lattice-beam": 4.0}
# For the models of `build`, a wider search takes twice as long and finds no better words.
_BUILT_DECODING = {**_DECODING, "max-active": 3000, "beam": 11.0}
_GRAPH_FILES = ("HCLG.fst", "HCLr.fst", "Gr.fst", "disambig_tid.int", "words.txt", "phones.txt")
_NOT_FOR_VOSK = ("channel", "verbose", "print-args", "allow-upsample", "allow-downsample")
_USUAL_CHAIN_STRIDE = 3
_CENTRED = 1.0  # raw features have a mean far beyond this in some column

Files = dict[str, str | bytes]


def _conf(options: Mapping[str, object]) -> bytes:
    return "".join(f"--{name}={value}\n".replace("=\n", "\n") for name, value in options.items()).encode()


def feature_conf(path: str) -> bytes:
    options = {name: value for name, value in read_config(path) if name not in _NOT_FOR_VOSK}
    return _conf({**options, "allow-upsample": "true", "allow-downsample": "true"})


def new_folder(name: str) -> Folder:
    folder = open_folder(name)
    require(
        not (folder.is_obstructed() or folder.names()), f"{name} already exists; name a new or empty folder"
    )
    return folder


def _check_cmvn(folder: ModelFolder, network: Network, has_none: bool) -> None:
    if cmvn := folder.cmvn:
        suits = cmvn.mode in ("none", ONLINE)
    elif has_none:
        suits = True
    elif (mean := remembered_mean(network)) is None:
        raise InputError(
            f"the folder of {folder.path} has no cmvn_opts; if the model needs no CMVN, pass --no-cmvn"
        )
    else:
        suits = np.abs(mean).max() > _CENTRED
    require(
        suits,
        f"{folder.path} was trained with speakers' statistics, which Vosk never applies:"
        " train it with --cmvn none or --cmvn online",
    )


def _model_files(folder: ModelFolder) -> Files:
    files: Files = {newer_path("final.mdl"): absolute(folder.path)}
    if folder.beside and (online := folder.online_cmvn):
        require(
            online.options == OnlineOptions(),
            f"Vosk applies online CMVN as {OnlineOptions()}, and not as {online.options}",
        )
        files[newer_path(GLOBAL_STATISTICS)] = folder.beside.url_of(GLOBAL_STATISTICS)
    if folder.beside and folder.beside.size("tree"):
        files[newer_path("tree")] = folder.beside.url_of("tree")
    return files


def _extractor_files(extractor: Extractor, folder: Folder) -> Files:
    require(
        not extractor.options.normalises_statistics,
        f"{folder} was trained on features with online CMVN, and Vosk gives an extractor none",
    )
    files: Files = {f"ivector/{name}": folder.url_of(name) for name in BINARY_FILES}
    splice = dict(zip(("left-context", "right-context"), extractor.context, strict=True))
    cmvn = "".join(f"{option}\n" for option in str(extractor.cmvn.options).split())
    return files | {"ivector/splice.conf": _conf(splice), "ivector/online_cmvn.conf": cmvn.encode()}


def _graph_files(
    graph: Layout, transitions: TransitionModel, tree: str | bytes | None, note: Callable[[str], None]
) -> tuple[Files, list[int]]:
    """And the silence phones."""
    checked = CheckedGraph.read(graph, transitions)
    if isinstance(tree, str):
        hmms_with_tree(checked.biphones, tree)
    files: Files = {newer_path(name): graph.url(name) for name in _GRAPH_FILES if graph.has(name)}
    if not checked.edges:
        note(f"the phones of {graph} do not mark where words begin and end, so Vosk will give no word times")
        return files, [1]
    return files | {newer_path("word_boundary.int"): checked.edges.text().encode()}, checked.edges.silences


def _feature_files(folder: ModelFolder, network: Network, features: str, extractor: str | None) -> Files:
    takes_ivectors, home = "ivector" in network.inputs, open_folder(extractor) if extractor else None
    require(takes_ivectors or not extractor, f"{folder.path} takes no i-vectors, so leave --extractor out")
    require(extractor or not takes_ivectors, f"{folder.path} takes i-vectors, so --extractor is needed")
    front_end = FrontEnd.read(features, home)
    own, mel = front_end.extractor, front_end.mel.options
    check_features(
        network, f"{features} with {extractor}" if extractor else features, mel.dim, own.dim if own else None
    )
    files: Files = {newer_path(f"{mel.kind}.conf"): feature_conf(features)}
    if not (home and own):
        return files
    require(
        folder.extractor_id in (None, own.id),
        f"{folder.path} was trained with another extractor than {extractor}: their final.ie.id differ",
    )
    return files | _extractor_files(own, home)


def _decoding_files(search: Mapping[str, float], is_chain: bool, stride: int, silences: list[int]) -> Files:
    decoding = {
        "acoustic-scale": 1.0 if is_chain else 0.1,
        "frame-subsampling-factor": stride,
        "endpoint.silence-phones": ":".join(map(str, silences)),
    }
    return {newer_path("model.conf"): _conf({**search, **decoding})}


def with_own_graph(run: str, graph: Folder, features: str, edges: WordEdges) -> Files:
    """Of a chain model, with a graph that was made from its tree, and so needs no check."""
    folder = ModelFolder(run)
    return (
        _model_files(folder)
        | _feature_files(folder, load_model(folder.path).network, features, None)
        | {newer_path(name): graph.url_of(name) for name in _GRAPH_FILES if graph.exists(name)}
        | {newer_path("word_boundary.int"): edges.text().encode()}
        | _decoding_files(_BUILT_DECODING, True, folder.stride or 1, edges.silences)
    )


def package(
    run: str,
    out: str,
    graph: str,
    features: str,
    extractor: str | None,
    stride: int | None,
    has_no_cmvn: bool,
    note: Callable[[str], None],
) -> None:
    """Nothing is written unless Vosk loads it."""
    target, folder = new_folder(out), ModelFolder(run)
    graph_folder = Layout(open_folder(graph), {"word_boundary.int": "phones/word_boundary.int"})
    graph_folder.check_has_graph()
    if not (model := load_model(folder.path)).transitions:
        raise InputError(f"{folder.path} has no transition model; Vosk needs a final.mdl")
    _check_cmvn(folder, model.network, has_no_cmvn)
    files = _model_files(folder) | _feature_files(folder, model.network, features, extractor)
    graph_files, silences = _graph_files(graph_folder, model.transitions, files.get(newer_path("tree")), note)
    if not (stride := stride or folder.stride):
        stride = _USUAL_CHAIN_STRIDE if model.is_chain else 1
        note(f"the folder of {folder.path} has no frame_subsampling_factor, so it is taken to be {stride}")
    files |= graph_files | _decoding_files(_DECODING, model.is_chain, stride, silences)
    list(recognise({f"{run} with {graph}": files}, [], address=None))
    write_model(files, target)
