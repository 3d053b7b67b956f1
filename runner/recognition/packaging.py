"""Putting a trained model, its graph and its extractor together as a Vosk folder."""

from collections.abc import Callable, Mapping

import numpy as np

from components.features.extractor_folder import BINARY_FILES, Extractor
from components.features.front_end import FrontEnd
from components.features.online_cmvn import OnlineCmvnOptions
from components.formats.file_layout import KALDI_GRAPH_PATHS, VOSK_PATHS, FileLayout
from components.formats.files import load_model
from components.formats.graph_folder import DecodingGraph, load_matching_tree
from components.formats.model_folder import GLOBAL_STATISTICS, ONLINE, ModelFolder
from components.network.network import Network
from runner.data.features import check_features
from runner.inference.usual_input import remembered_mean
from runner.recognition.model_files import write_model
from runner.recognition.transcription import check_vosk_loads
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import absolute
from storage.kaldi.options import read_config

_USUAL_SEARCH = {"min-active": 200, "max-active": 7000, "beam": 13.0, "lattice-beam": 4.0}
# For the models of `build`, a wider search takes twice as long and finds no better words.
_NARROW_SEARCH = {**_USUAL_SEARCH, "max-active": 2000, "beam": 11.0}
_GRAPH_FILES = ("HCLG.fst", "HCLr.fst", "Gr.fst", "disambig_tid.int", "words.txt", "phones.txt")
_OPTIONS_NOT_FOR_VOSK = ("channel", "verbose", "print-args", "allow-upsample", "allow-downsample")
_MAX_CENTRED_MEAN = 1.0  # raw features have a mean far beyond this in some column

Files = dict[str, str | bytes]


def _conf_file(options: Mapping[str, object]) -> bytes:
    lines = (f"--{name}\n" if value == "" else f"--{name}={value}\n" for name, value in options.items())
    return "".join(lines).encode()


def feature_conf(path: str) -> bytes:
    """Rewrite an mfcc.conf or fbank.conf for Vosk, which then takes audio at any rate."""
    options = {name: value for name, value in read_config(path) if name not in _OPTIONS_NOT_FOR_VOSK}
    return _conf_file({**options, "allow-upsample": "true", "allow-downsample": "true"})


def new_folder(name: str) -> Folder:
    """Open a folder to write, and refuse one that holds anything."""
    folder = open_folder(name)
    require(
        not (folder.is_obstructed() or folder.names()), f"{name} already exists; name a new or empty folder"
    )
    return folder


def _check_cmvn(folder: ModelFolder, network: Network, has_no_cmvn: bool) -> None:
    if folder.cmvn:
        suits_vosk = folder.cmvn.mode in ("none", ONLINE)
    elif has_no_cmvn:
        suits_vosk = True
    else:
        mean = remembered_mean(network)
        if mean is None:
            raise InputError(
                f"the folder of {folder.path} has no cmvn_opts; if the model needs no CMVN, pass --no-cmvn"
            )
        suits_vosk = np.abs(mean).max() > _MAX_CENTRED_MEAN
    require(
        suits_vosk,
        f"{folder.path} was trained with speakers' statistics, which Vosk never applies:"
        " train it with --cmvn none or --cmvn online",
    )


def _acoustic_model_files(folder: ModelFolder) -> Files:
    files: Files = {VOSK_PATHS["final.mdl"]: absolute(folder.path)}
    if folder.beside and folder.online_cmvn:
        options = folder.online_cmvn.options
        require(
            options == OnlineCmvnOptions(),
            f"Vosk applies online CMVN as {OnlineCmvnOptions()}, and not as {options}",
        )
        files[VOSK_PATHS[GLOBAL_STATISTICS]] = folder.beside.url_of(GLOBAL_STATISTICS)
    if folder.tree:
        files[VOSK_PATHS["tree"]] = folder.tree
    return files


def _extractor_files(extractor: Extractor, folder: Folder) -> Files:
    require(
        not extractor.options.normalises_statistics,
        f"{folder} was trained on features with online CMVN, and Vosk gives an extractor none",
    )
    files: Files = {f"ivector/{name}": folder.url_of(name) for name in BINARY_FILES}
    left_context, right_context = extractor.context
    files["ivector/splice.conf"] = _conf_file({"left-context": left_context, "right-context": right_context})
    cmvn_options = str(extractor.cmvn.options).split()
    files["ivector/online_cmvn.conf"] = "".join(f"{option}\n" for option in cmvn_options).encode()
    return files


def _feature_files(folder: ModelFolder, network: Network, features: str, extractor_path: str | None) -> Files:
    if "ivector" in network.inputs:
        require(extractor_path, f"{folder.path} takes i-vectors, so --extractor is needed")
    else:
        require(not extractor_path, f"{folder.path} takes no i-vectors, so leave --extractor out")
    extractor_folder = open_folder(extractor_path) if extractor_path else None
    front_end = FrontEnd.read(features, extractor_folder)
    extractor = front_end.extractor
    source = f"{features} with {extractor_path}" if extractor_path else features
    check_features(network, source, front_end.mel.options.dim, extractor.dim if extractor else None)
    files: Files = {VOSK_PATHS[f"{front_end.mel.options.kind}.conf"]: feature_conf(features)}
    if not (extractor and extractor_folder):
        return files
    require(
        folder.extractor_id in (None, extractor.id),
        f"{folder.path} was trained with another extractor than {extractor_path}: their final.ie.id differ",
    )
    return files | _extractor_files(extractor, extractor_folder)


def _model_conf(
    search: Mapping[str, float], *, is_chain: bool, stride: int, silence_phones: list[int]
) -> Files:
    options = {
        **search,
        "acoustic-scale": 1.0 if is_chain else 0.1,
        "frame-subsampling-factor": stride,
        "endpoint.silence-phones": ":".join(map(str, silence_phones)),
    }
    return {VOSK_PATHS["model.conf"]: _conf_file(options)}


def built_model_files(path: str, features: str, silence_phones: list[int]) -> Files:
    """List the files of a new chain model, but for its graph."""
    folder = ModelFolder(path)
    model = load_model(folder.path)
    stride = folder.stride_of(model)
    return (
        _acoustic_model_files(folder)
        | _feature_files(folder, model.network, features, None)
        | _model_conf(_NARROW_SEARCH, is_chain=True, stride=stride, silence_phones=silence_phones)
    )


def package(
    run: str,
    out: str,
    *,
    graph: str,
    features: str,
    extractor: str | None,
    stride: int | None,
    has_no_cmvn: bool,
    note: Callable[[str], None],
) -> None:
    """Write a Vosk folder for any model and a graph from Kaldi. Nothing is written unless Vosk loads it."""
    target = new_folder(out)
    folder = ModelFolder(run)
    layout = FileLayout(open_folder(graph), KALDI_GRAPH_PATHS)
    layout.check_has_graph()
    model = load_model(folder.path)
    if not model.transitions:
        raise InputError(f"{folder.path} has no transition model; Vosk needs a final.mdl")
    _check_cmvn(folder, model.network, has_no_cmvn)
    files = _acoustic_model_files(folder) | _feature_files(folder, model.network, features, extractor)

    decoding_graph = DecodingGraph.read(layout, model.transitions)
    if folder.tree:
        load_matching_tree(folder.tree, decoding_graph.biphones)
    files |= {VOSK_PATHS[name]: layout.url(name) for name in _GRAPH_FILES if layout.has(name)}
    if decoding_graph.positions:
        files[VOSK_PATHS["word_boundary.int"]] = decoding_graph.positions.word_boundary_file()
        silence_phones = decoding_graph.positions.silence_phones
    else:
        note(f"the phones of {layout} do not mark where words begin and end, so Vosk will give no word times")
        silence_phones = [1]

    stride = stride or folder.stride_of(model, note)
    files |= _model_conf(_USUAL_SEARCH, is_chain=model.is_chain, stride=stride, silence_phones=silence_phones)
    check_vosk_loads(f"{run} with {graph}", files)
    write_model(files, target)
