"""The folder around a model, which says how the model is fed. Every command asks here.

Vosk        am/final.mdl and conf/model.conf
older Vosk  final.mdl and mfcc.conf, side by side
Kaldi       final.mdl or final.raw, with cmvn_opts and frame_subsampling_factor. A run folder is one too
speakers    Vosk's speaker model: final.ext.raw
"""

import os
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from components.features.online_cmvn import OnlineCmvn, OnlineOptions
from storage.errors import InputError, error_context, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import absolute, is_command, is_s3, open_input
from storage.kaldi.cmvn import checked_statistics
from storage.kaldi.extractor_id import identify_extractor, read_extractor_id
from storage.kaldi.options import boolean, parse_options
from storage.kaldi.specifiers import existing_folder
from storage.kaldi.wire import Reader

CMVN_OPTIONS = {
    "none": "--norm-means=false --norm-vars=false",
    "mean": "--norm-means=true --norm-vars=false",
    "mean-var": "--norm-means=true --norm-vars=true",
}
ONLINE = "online"  # a running mean, which starts from the global statistics
SLIDING = "sliding"  # the mean of the three seconds around each frame, as for speaker models
STATED_OPTIONS = {**CMVN_OPTIONS, SLIDING: "--norm-vars=false --center=true --cmn-window=300"}
SPEAKER_MODEL = "final.ext.raw"
GLOBAL_STATISTICS = "global_cmvn.stats"
_MAX_STRIDE = 100

_MODEL_FILES = ("am/final.mdl", "final.mdl", "final.raw", "final.nnet", SPEAKER_MODEL)
_OLDER_VOSK_STRIDE = 3


@dataclass(frozen=True)
class CmvnChoice:
    mode: str
    reason: str
    is_certain: bool = True  # or else it is a guess, to be tested against the model


def holds_model(folder: Folder) -> bool:
    return any(map(folder.exists, _MODEL_FILES))


def model_file(name: str) -> str:
    """The file that `name` is, or the model in the folder that it is."""
    if not (folder := existing_folder(name)):
        return name
    if found := next(filter(folder.exists, _MODEL_FILES), None):
        return f"{name.rstrip('/')}/{found}"
    require(not folder.exists("run.json"), f"{name} is a run with no final model: run its command again")
    raise InputError(f"{name} is a folder with no model in it; expected one of {', '.join(_MODEL_FILES)}")


def _stride(text: str, path: str) -> int:
    is_valid = re.fullmatch(r"\s*\+?[0-9]{1,9}\s*", text) and 0 < int(text) <= _MAX_STRIDE
    require(is_valid, f"{path}: expected a frame subsampling factor from 1 to {_MAX_STRIDE}")
    return int(text)


def read_stride(folder: Folder) -> int | None:
    name = "frame_subsampling_factor"
    return _stride(folder.read_text(name), folder.url_of(name)) if folder.exists(name) else None


def cmvn_mode(options: str) -> str:
    """From the options of apply-cmvn."""
    values = parse_options(options, {"norm-means": ("means", boolean), "norm-vars": ("variances", boolean)})
    return "mean-var" if values.get("variances") else "mean" if values.get("means", True) else "none"


def read_cmvn_options(folder: Folder) -> str | None:
    if not folder.exists("cmvn_opts"):
        return None
    if sorted((text := folder.read_text("cmvn_opts")).split()) == sorted(STATED_OPTIONS[SLIDING].split()):
        return SLIDING
    try:
        return cmvn_mode(text)
    except InputError as error:
        raise InputError(f"{folder.url_of('cmvn_opts')}: {error}; pass --cmvn") from None


def read_online_options(folder: Folder) -> OnlineOptions:
    text = folder.read_text("cmvn_opts") if folder.exists("cmvn_opts") else ""
    with error_context(folder.url_of("cmvn_opts")):
        return OnlineOptions.parse(text)


def read_global_statistics(folder: Folder) -> np.ndarray:
    with (
        open_input(path := folder.url_of(GLOBAL_STATISTICS), "CMVN statistics") as stream,
        error_context(path),
    ):
        return checked_statistics(Reader.open(stream).matrix(np.float64))


class ModelFolder:
    """What a folder does not say is None. Files are read on demand, so a flag can stand in for one."""

    def __init__(self, name: str) -> None:
        """`name` is a model file, or its folder."""
        self.path = model_file(name)
        self.beside: Folder | None = None  # the folder that holds the file
        self._vosk: Folder | None = None
        if self.path == "-" or is_command(self.path):
            return
        # Links are not followed: final.mdl is often one, to a file in another folder.
        whole = self.path if is_s3(self.path) else os.path.normpath(absolute(self.path))
        home = whole.rpartition("/")[0]
        self.beside = open_folder(home or "/")
        if home.endswith("/am") and home != "s3://am":
            root = open_folder(home.removesuffix("/am") or "/")
            self._vosk = root if root.exists("conf/model.conf") or root.exists("conf/mfcc.conf") else None
        if not self._vosk and self._is_older_vosk(self.beside):
            self._vosk = self.beside

    @staticmethod
    def _is_older_vosk(folder: Folder) -> bool:
        """Kaldi's folders may hold an mfcc.conf too, but with cmvn_opts, and with the graph elsewhere."""
        if not (folder.exists("mfcc.conf") and folder.exists("final.mdl")):
            return False
        return any(map(folder.exists, ("HCLG.fst", "HCLr.fst", "ivector"))) or not folder.exists("cmvn_opts")

    @property
    def is_vosk(self) -> bool:
        return self._vosk is not None

    @cached_property
    def has_online_cmvn(self) -> bool:
        return bool(self.beside and self.beside.exists(GLOBAL_STATISTICS if self._vosk else "online_cmvn"))

    @cached_property
    def online_cmvn(self) -> OnlineCmvn | None:
        if not (self.beside and self.has_online_cmvn):
            return None
        options = OnlineOptions() if self._vosk else read_online_options(self.beside)
        statistics = read_global_statistics(self.beside)
        with error_context(self.beside):
            return OnlineCmvn(statistics, options)

    @cached_property
    def cmvn(self) -> CmvnChoice | None:
        if not self.beside:
            return None
        if self.has_online_cmvn:
            return CmvnChoice(ONLINE, str(self._vosk or self.beside))
        if self._vosk:
            # Side by side, the files may only happen to look like Vosk's.
            return CmvnChoice("none", f"{self._vosk} is a Vosk model", self._vosk != self.beside)
        mode = read_cmvn_options(self.beside)
        return CmvnChoice(mode, self.beside.url_of("cmvn_opts")) if mode else None

    @cached_property
    def stride(self) -> int | None:
        """The frame subsampling factor."""
        if self._vosk and self._vosk == self.beside:
            has_graph = any(map(self._vosk.exists, ("HCLG.fst", "HCLr.fst")))
            return _OLDER_VOSK_STRIDE if has_graph else read_stride(self._vosk) or _OLDER_VOSK_STRIDE
        if self._vosk and self._vosk.exists(name := "conf/model.conf"):
            option = r"^\s*--frame[-_]subsampling[-_]factor=([^#\n]*)"
            if values := re.findall(option, "\n".join(self._vosk.read_text(name).splitlines()), re.MULTILINE):
                return _stride(values[-1], self._vosk.url_of(name))
        return read_stride(self.beside) if self.beside else None

    @property
    def extractor(self) -> Folder | None:
        return self._vosk / "ivector" if self._vosk and self._vosk.exists("ivector/final.ie") else None

    @cached_property
    def extractor_id(self) -> str | None:
        """A Vosk folder holds the extractor, and so need not state it."""
        if self.beside and (stated := read_extractor_id(self.beside)):
            return stated
        return identify_extractor(self.extractor) if self.extractor else None
