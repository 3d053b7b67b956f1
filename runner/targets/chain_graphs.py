"""Making a chain folder from a tree folder: from its alignments, or else its phone language model."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from components.formats.files import transition_model_bytes
from components.fst.files import Fst, fst_bytes, load_fst
from components.hmm.expansion import Hmms
from components.hmm.transition_model import TransitionModel
from components.supervision.denominator_graph import make_denominator, make_normalization
from components.supervision.phone_lattice import PhoneFinder
from components.supervision.phone_model import PhoneModelOptions, count_ngrams, estimate_phone_model
from runner.cluster.digests import files_stamp
from runner.events import Listener, Meter, no_meter, start_progress
from runner.targets.job_folders import job_files, read_jobs
from runner.targets.tree_folder import TreeFolder
from storage.errors import DamageError, error_context, require
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json
from storage.kaldi.tables import read_ints

PHONE_MODEL = "phone_lm.fst"
GRAPH_FILES = (PHONE_MODEL, "den.fst", "normalization.fst", "0.trans_mdl")

_RECEIPT = "graphs.json"
_SENTENCES_A_COUNT = 4096


def alignment_files(folder: Folder) -> list[str]:
    return job_files(folder, "ali", "a tree folder, as steps/nnet3/chain/build_tree.sh makes")


def aligned_phones(folder: Folder, model: TransitionModel, meter: Meter = no_meter) -> Iterator[np.ndarray]:
    finder = PhoneFinder(model)
    for done, (path, key, ids) in enumerate(read_jobs(alignment_files(folder), read_ints), 1):
        with error_context(f"{path}: key {key}"):
            phones = finder.in_alignment(ids)
        meter(done)
        if len(phones):
            yield phones


def phone_ngrams(sentences: Iterator[np.ndarray], order: int) -> Counter[tuple[int, ...]]:
    ngrams: Counter[tuple[int, ...]] = Counter()
    while some := list(islice(sentences, _SENTENCES_A_COUNT)):
        ngrams.update(count_ngrams(some, order))
    return ngrams


def graph_files(ngrams: Counter[tuple[int, ...]], hmms: Hmms, options: PhoneModelOptions) -> dict[str, bytes]:
    return _files_of(estimate_phone_model(ngrams, options), hmms)


def _files_of(phone_model: Fst, hmms: Hmms) -> dict[str, bytes]:
    denominator = make_denominator(phone_model, hmms)
    graphs = phone_model, denominator, make_normalization(denominator)
    return dict(zip(GRAPH_FILES, (*map(fst_bytes, graphs), transition_model_bytes(hmms.model)), strict=True))


def _graphs(tree: TreeFolder, options: PhoneModelOptions | None, meter: Meter) -> dict[str, bytes]:
    if not options:
        phone_model = load_fst(path := tree.folder.url_of(PHONE_MODEL))
        with error_context(path):
            require(phone_model.labels.all(), "a phone language model may have no arc without a phone")
            return _files_of(phone_model, tree.hmms)
    ngrams = phone_ngrams(aligned_phones(tree.folder, tree.hmms.model, meter), options.order)
    require(ngrams, f"{tree.folder} holds no alignments")
    with error_context(tree.folder):
        return graph_files(ngrams, tree.hmms, options)


def make_graphs(
    tree: TreeFolder, options: PhoneModelOptions | None, folder: Folder, listener: Listener
) -> None:
    """Write `GRAPH_FILES` into `folder`, unless it holds those that the same inputs gave.

    With no `options`, the tree folder has the phone language model.
    """
    sources = alignment_files(tree.folder) if options else [tree.folder.url_of(PHONE_MODEL)]
    inputs = files_stamp([*tree.paths, *sources], options)

    def receipt() -> dict[str, str | None]:
        return {"stamp": inputs and files_stamp(map(folder.url_of, GRAPH_FILES), inputs)}

    with suppress(FileNotFoundError, DamageError):
        if (found := receipt())["stamp"] and read_json(folder, _RECEIPT).get("stamp") == found["stamp"]:
            return
    meter = start_progress(listener, f"making the denominator from {tree.folder}")
    for name, data in _graphs(tree, options, meter).items():
        folder.write(name, data)
    write_json(folder, _RECEIPT, receipt())
