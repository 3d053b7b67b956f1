"""Reading an i-vector extractor, as Vosk's `ivector/` or Kaldi's extractor folder holds it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from components.features.online_cmvn import OnlineCmvn, OnlineOptions
from storage.errors import error_context, require
from storage.io.folder import Folder
from storage.io.streams import open_input
from storage.kaldi.cmvn import checked_statistics
from storage.kaldi.extractor_id import identify_extractor
from storage.kaldi.options import Fields, boolean, parse_options, read_config, values_of
from storage.kaldi.wire import Reader

BINARY_FILES = ("final.ie", "final.dubm", "final.mat", "global_cmvn.stats")
_OPTIONS_FILE = "ivector_extractor.conf"
_VOSK_MAX_COUNT = 100.0
_MAX_GAUSSIANS, _MAX_DIM, _MAX_CONTEXT = 1 << 13, 1024, 64

_SPLICE: Fields = {"left-context": ("left", int), "right-context": ("right", int)}
_FIELDS: Fields = {
    "ivector-period": ("period", int),
    "num-gselect": ("most_gaussians", int),
    "min-post": ("least_posterior", float),
    "posterior-scale": ("posterior_scale", float),
    "max-count": ("max_count", float),
    "max-remembered-frames": ("remembered_frames", float),
    "online-cmvn-iextractor": ("normalises_statistics", boolean),
}
# The folder's own files are used, wherever these point. The last two are for decoders.
_IDLE = (
    *("cmvn-config", "splice-config", "lda-matrix", "global-cmvn-stats", "diag-ubm", "ivector-extractor"),
    *("use-most-recent-ivector", "greedy-ivector-extractor"),
)


@dataclass(frozen=True)
class IvectorOptions:
    period: int = 10
    most_gaussians: int = 5
    least_posterior: float = 0.025
    posterior_scale: float = 0.1
    max_count: float = 0.0  # beyond it, the prior grows with the data
    remembered_frames: float = 1000.0  # of a speaker's earlier utterances
    normalises_statistics: bool = False

    def __post_init__(self) -> None:
        counts = self.period, self.most_gaussians
        is_sane = all(0 < count <= 10_000 for count in counts) and 0 <= self.least_posterior < 0.5
        is_sane &= 0 < self.posterior_scale <= 1 and self.max_count >= 0 and self.remembered_frames >= 0
        require(is_sane, "an option is out of range")


@dataclass(frozen=True)
class Extractor:
    options: IvectorOptions
    cmvn: OnlineCmvn
    context: tuple[int, int]
    lda: np.ndarray  # its last column is an offset
    mixture: np.ndarray  # log-likelihoods are [x, x squared, 1] times this
    projections: np.ndarray  # (Gaussians, dim, i-vector dim)
    precisions: np.ndarray  # (Gaussians, dim, dim)
    prior_offset: float
    id: str  # as final.ie.id has it
    digest: str  # of all the above

    @property
    def feature_dim(self) -> int:
        return self.cmvn.global_statistics.shape[1] - 1

    @property
    def dim(self) -> int:
        return self.projections.shape[2]


@contextmanager
def _reader(folder: Folder, name: str) -> Iterator[Reader]:
    with open_input(path := folder.url_of(name)) as stream, error_context(path):
        yield Reader.open(stream)


def _read_mixture(reader: Reader) -> np.ndarray:
    require(reader.token() in ("<DiagGMM>", "<DiagGMMBegin>"), "expected a diagonal GMM")
    if reader.accept("<GCONSTS>"):
        reader.vector()
    reader.expect("<WEIGHTS>")
    weights = reader.vector()
    reader.expect("<MEANS_INVVARS>")
    scaled_means = reader.matrix().astype(np.float64)
    reader.expect("<INV_VARS>")
    precisions = reader.matrix().astype(np.float64)
    is_sound = scaled_means.shape == precisions.shape and len(weights) == len(precisions) > 0
    require(is_sound and (precisions > 0).all(), "the GMM is damaged")
    constants = (
        np.log(np.maximum(weights, 1e-30))
        + (np.log(precisions) - scaled_means**2 / precisions).sum(axis=1) / 2
    )
    return np.column_stack([scaled_means, -precisions / 2, constants]).T.astype(np.float32)


def _read_symmetric(reader: Reader, dim: int) -> np.ndarray:
    rows, columns = np.tril_indices(dim)
    if reader.binary:
        dtype = np.dtype("<f8" if reader.token() == "DP" else "<f4")
        values = np.frombuffer(reader.bytes(len(rows) * dtype.itemsize * (reader.int() == dim)), dtype)
    else:
        values = reader.vector(np.float64)
    require(len(values) == len(rows), f"expected a symmetric matrix of {dim} rows")
    matrix = np.empty((dim, dim))
    matrix[rows, columns] = matrix[columns, rows] = values
    return matrix


def _read_subspace(reader: Reader) -> tuple[np.ndarray, np.ndarray, float]:
    reader.expect("<IvectorExtractor>", "<w>")
    require(not reader.matrix().size, "weights that depend on the i-vector cannot be used online")
    reader.expect("<w_vec>")
    reader.vector()
    reader.expect("<M>")
    require(0 < (count := reader.int()) <= _MAX_GAUSSIANS, f"it may have 1 to {_MAX_GAUSSIANS} Gaussians")
    projections = [reader.matrix(np.float64) for _ in range(count)]
    shape, *others = {own.shape for own in projections}
    require(
        not others and 0 < min(shape) <= max(shape) <= _MAX_DIM, f"its dimensions must be 1 to {_MAX_DIM}"
    )
    reader.expect("<SigmaInv>")
    precisions = [_read_symmetric(reader, shape[0]) for _ in range(count)]
    reader.expect("<IvectorOffset>")
    return np.array(projections, np.float64), np.array(precisions), reader.float()


def _read_options(folder: Folder, is_live: bool) -> IvectorOptions:
    name = next(filter(folder.exists, (_OPTIONS_FILE, f"conf/{_OPTIONS_FILE}")), None)
    if is_live or not (name or folder.exists("splice_opts")):
        return IvectorOptions(max_count=_VOSK_MAX_COUNT)
    pairs = [pair for pair in read_config(folder.url_of(name)) if pair[0] not in _IDLE] if name else []
    with error_context(folder.url_of(name or "")):
        values = values_of(pairs, _FIELDS)
        return IvectorOptions(**{"normalises_statistics": folder.exists("online_cmvn_iextractor"), **values})


def _without_comments(folder: Folder, name: str) -> str:
    return " ".join(line.partition("#")[0] for line in folder.read_text(name).splitlines())


def read_extractor(folder: Folder, is_live: bool = False) -> Extractor:
    """If `is_live`, the options are Vosk's, whatever the folder says."""
    splice_name = "splice_opts" if folder.exists("splice_opts") and not is_live else "splice.conf"
    missing = [name for name in (*BINARY_FILES, "online_cmvn.conf", splice_name) if not folder.exists(name)]
    require(not missing, f"{folder} is not a whole i-vector extractor: it has no {', '.join(missing)}")
    options, texts = (
        _read_options(folder, is_live),
        [_without_comments(folder, n) for n in (splice_name, "online_cmvn.conf")],
    )
    with error_context(folder.url_of(splice_name)):
        splice = {"left": 4, "right": 4} | parse_options(texts[0], _SPLICE)
        require(
            all(0 <= own <= _MAX_CONTEXT for own in splice.values()), f"a context must be 0 to {_MAX_CONTEXT}"
        )
    with error_context(folder.url_of("online_cmvn.conf")):
        cmvn_options = OnlineOptions.parse(texts[1])
    with _reader(folder, "global_cmvn.stats") as reader:
        cmvn = OnlineCmvn(checked_statistics(reader.matrix(np.float64)), cmvn_options)
    with _reader(folder, "final.mat") as reader:
        lda = reader.matrix().astype(np.float32)
    with _reader(folder, "final.dubm") as reader:
        mixture = _read_mixture(reader)
    with _reader(folder, "final.ie") as reader:
        projections, precisions, offset = _read_subspace(reader)
    spliced = (cmvn.global_statistics.shape[1] - 1) * (splice["left"] + 1 + splice["right"])
    require(
        lda.shape[1] - spliced in (0, 1)
        and mixture.shape == (2 * len(lda) + 1, len(projections))
        and projections.shape[1] == len(lda),
        f"the files of {folder} differ in their dimensions, so they are not of one extractor",
    )
    lda = np.pad(lda, ((0, 0), (0, spliced + 1 - lda.shape[1])))
    own_id = identify_extractor(folder)
    digest = hashlib.sha256(repr((options, cmvn.digest, splice, offset)).encode())
    for array in (lda, mixture, projections, precisions):
        digest.update(array.tobytes())
    context = splice["left"], splice["right"]
    return Extractor(
        options, cmvn, context, lda, mixture, projections, precisions, offset, own_id, digest.hexdigest()
    )
