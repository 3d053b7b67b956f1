"""Reading an i-vector extractor, as Vosk's `ivector/` or Kaldi's extractor folder holds it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from components.features.online_cmvn import OnlineCmvn, OnlineCmvnOptions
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
_MAX_GAUSSIANS = 1 << 13
_MAX_DIM = 1024
_MAX_CONTEXT = 64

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
_IGNORED = (
    *("cmvn-config", "splice-config", "lda-matrix", "global-cmvn-stats", "diag-ubm", "ivector-extractor"),
    *("use-most-recent-ivector", "greedy-ivector-extractor"),
)


@dataclass(frozen=True)
class IvectorOptions:
    """The options of online i-vector extraction. `_FIELDS` has Kaldi's names for them."""

    period: int = 10
    most_gaussians: int = 5
    least_posterior: float = 0.025
    posterior_scale: float = 0.1
    max_count: float = 0.0  # beyond it, the prior grows with the data
    remembered_frames: float = 1000.0  # of a speaker's earlier utterances
    normalises_statistics: bool = False

    def __post_init__(self) -> None:
        counts = self.period, self.most_gaussians
        require(
            all(0 < count <= 10_000 for count in counts)
            and 0 <= self.least_posterior < 0.5
            and 0 < self.posterior_scale <= 1
            and self.max_count >= 0
            and self.remembered_frames >= 0,
            "an option is out of range",
        )


@dataclass(frozen=True)
class Extractor:
    """An i-vector extractor, with the CMVN, splicing, LDA and UBM that come before it."""

    options: IvectorOptions
    cmvn: OnlineCmvn
    context: tuple[int, int]
    lda: np.ndarray  # its last column is an offset
    mixture: np.ndarray  # log-likelihoods are [x, x squared, 1] times this
    projections: np.ndarray  # (Gaussians, dim, i-vector dim)
    precisions: np.ndarray  # (Gaussians, dim, dim)
    prior_offset: float
    id: str  # as final.ie.id has it
    digest: str  # of the options and all the numbers above

    @property
    def feature_dim(self) -> int:
        return self.cmvn.global_statistics.shape[1] - 1

    @property
    def dim(self) -> int:
        return self.projections.shape[2]


@contextmanager
def _reader(folder: Folder, name: str) -> Iterator[Reader]:
    path = folder.url_of(name)
    with open_input(path) as stream, error_context(path):
        yield Reader.open(stream)


def _read_mixture(reader: Reader) -> np.ndarray:
    """Read a diagonal GMM, as the matrix that gives its log-likelihoods from [x, x squared, 1]."""
    require(reader.token() in ("<DiagGMM>", "<DiagGMMBegin>"), "expected a diagonal GMM")
    if reader.accept("<GCONSTS>"):
        reader.vector()
    reader.expect("<WEIGHTS>")
    weights = reader.vector()
    reader.expect("<MEANS_INVVARS>")
    scaled_means = reader.matrix().astype(np.float64)
    reader.expect("<INV_VARS>")
    precisions = reader.matrix().astype(np.float64)
    shapes_agree = scaled_means.shape == precisions.shape and len(weights) == len(precisions) > 0
    require(shapes_agree and (precisions > 0).all(), "the GMM is damaged")
    constants = (
        np.log(np.maximum(weights, 1e-30))
        + (np.log(precisions) - scaled_means**2 / precisions).sum(axis=1) / 2
    )
    return np.column_stack([scaled_means, -precisions / 2, constants]).T.astype(np.float32)


def _read_symmetric(reader: Reader, dim: int) -> np.ndarray:
    """Read one of Kaldi's packed symmetric matrices, and return it in full."""
    rows, columns = np.tril_indices(dim)
    complaint = f"expected a symmetric matrix of {dim} rows"
    if reader.binary:
        dtype = np.dtype("<f8" if reader.token() == "DP" else "<f4")
        require(reader.int() == dim, complaint)
        values = np.frombuffer(reader.bytes(len(rows) * dtype.itemsize), dtype)
    else:
        values = reader.vector(np.float64)
        require(len(values) == len(rows), complaint)
    matrix = np.empty((dim, dim))
    matrix[rows, columns] = matrix[columns, rows] = values
    return matrix


def _read_subspace(reader: Reader) -> tuple[np.ndarray, np.ndarray, float]:
    """Read final.ie, and return its projections, its precisions and its prior offset."""
    reader.expect("<IvectorExtractor>", "<w>")
    require(not reader.matrix().size, "weights that depend on the i-vector cannot be used online")
    reader.expect("<w_vec>")
    reader.vector()
    reader.expect("<M>")
    count = reader.int()
    require(0 < count <= _MAX_GAUSSIANS, f"it may have 1 to {_MAX_GAUSSIANS} Gaussians")
    projections = [reader.matrix(np.float64) for _ in range(count)]
    shape, *other_shapes = {projection.shape for projection in projections}
    require(
        not other_shapes and 0 < min(shape) <= max(shape) <= _MAX_DIM,
        f"its dimensions must be 1 to {_MAX_DIM}",
    )
    reader.expect("<SigmaInv>")
    precisions = [_read_symmetric(reader, shape[0]) for _ in range(count)]
    reader.expect("<IvectorOffset>")
    return np.array(projections, np.float64), np.array(precisions), reader.float()


def _read_options(folder: Folder, is_live: bool) -> IvectorOptions:
    """Read the options that a Kaldi folder gives. If `is_live`, or in Vosk's folder, they are Vosk's."""
    name = next(filter(folder.exists, (_OPTIONS_FILE, f"conf/{_OPTIONS_FILE}")), None)
    if is_live or not (name or folder.exists("splice_opts")):
        return IvectorOptions(max_count=_VOSK_MAX_COUNT)
    pairs = [pair for pair in read_config(folder.url_of(name)) if pair[0] not in _IGNORED] if name else []
    with error_context(folder.url_of(name or "")):
        values = values_of(pairs, _FIELDS)
        return IvectorOptions(**{"normalises_statistics": folder.exists("online_cmvn_iextractor"), **values})


def _without_comments(folder: Folder, name: str) -> str:
    return " ".join(line.partition("#")[0] for line in folder.read_text(name).splitlines())


def _read_splicing(folder: Folder, name: str) -> dict[str, int]:
    """Read how many frames are spliced on the "left" and on the "right"."""
    text = _without_comments(folder, name)
    with error_context(folder.url_of(name)):
        splice = {"left": 4, "right": 4} | parse_options(text, _SPLICE)
        require(
            all(0 <= frames <= _MAX_CONTEXT for frames in splice.values()),
            f"a context must be 0 to {_MAX_CONTEXT}",
        )
    return splice


def _read_cmvn(folder: Folder) -> OnlineCmvn:
    text = _without_comments(folder, "online_cmvn.conf")
    with error_context(folder.url_of("online_cmvn.conf")):
        options = OnlineCmvnOptions.parse(text)
    with _reader(folder, "global_cmvn.stats") as reader:
        return OnlineCmvn(checked_statistics(reader.matrix(np.float64)), options)


def read_extractor(folder: Folder, is_live: bool = False) -> Extractor:
    """Read an i-vector extractor, and check that its files belong together.

    If `is_live`, the options are Vosk's, whatever the folder says.
    """
    splice_name = "splice_opts" if folder.exists("splice_opts") and not is_live else "splice.conf"
    missing = [name for name in (*BINARY_FILES, "online_cmvn.conf", splice_name) if not folder.exists(name)]
    require(not missing, f"{folder} is not a whole i-vector extractor: it has no {', '.join(missing)}")
    options = _read_options(folder, is_live)
    splice = _read_splicing(folder, splice_name)
    cmvn = _read_cmvn(folder)
    with _reader(folder, "final.mat") as reader:
        lda = reader.matrix().astype(np.float32)
    with _reader(folder, "final.dubm") as reader:
        mixture = _read_mixture(reader)
    with _reader(folder, "final.ie") as reader:
        projections, precisions, prior_offset = _read_subspace(reader)

    spliced_dim = (cmvn.global_statistics.shape[1] - 1) * (splice["left"] + 1 + splice["right"])
    require(
        lda.shape[1] - spliced_dim in (0, 1)
        and mixture.shape == (2 * len(lda) + 1, len(projections))
        and projections.shape[1] == len(lda),
        f"the files of {folder} differ in their dimensions, so they are not of one extractor",
    )
    lda = np.pad(lda, ((0, 0), (0, spliced_dim + 1 - lda.shape[1])))  # an offset of zeros, if it has none

    digest = hashlib.sha256(repr((options, cmvn.digest, splice, prior_offset)).encode())
    for array in (lda, mixture, projections, precisions):
        digest.update(array.tobytes())
    return Extractor(
        options=options,
        cmvn=cmvn,
        context=(splice["left"], splice["right"]),
        lda=lda,
        mixture=mixture,
        projections=projections,
        precisions=precisions,
        prior_offset=prior_offset,
        id=identify_extractor(folder),
        digest=digest.hexdigest(),
    )
