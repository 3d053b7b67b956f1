"""The graphs of a chain folder: the phone language model, the denominator and its normalisation."""

from collections.abc import Iterator

import numpy as np

from components.formats.files import transition_model_bytes
from components.fst.fst import Fst
from components.fst.reading import load_acceptor
from components.fst.writing import vector_bytes
from components.hmm.hmms import Hmms
from components.hmm.transition_model import TransitionModel
from components.supervision.denominator_graph import expand_phone_model, finish_denominator
from components.supervision.phone_lattice import PhoneFinder
from components.supervision.phone_model import PhoneModelOptions, count_phone_ngrams, estimate_phone_model
from runner.cluster.digests import files_digest
from runner.cluster.stage import Outputs, Stage
from runner.cluster.tasks import run_isolated
from runner.events import Listener, Meter, no_meter, start_progress
from runner.targets.job_folders import job_files, read_jobs
from runner.targets.tree_folder import TreeFolder
from storage.errors import error_context, require
from storage.io.folder import Folder
from storage.kaldi.tables import read_ints

PHONE_MODEL_FILE = "phone_lm.fst"
GRAPH_FILES = (PHONE_MODEL_FILE, "den.fst", "normalization.fst", "0.trans_mdl")


def alignment_files(folder: Folder) -> list[str]:
    return job_files(folder, "ali", "a tree folder, as steps/nnet3/chain/build_tree.sh makes")


def aligned_phones(folder: Folder, model: TransitionModel, meter: Meter = no_meter) -> Iterator[np.ndarray]:
    """Yield the phones of each of a folder's alignments that has any."""
    finder = PhoneFinder(model)
    for count, (path, key, ids) in enumerate(read_jobs(alignment_files(folder), read_ints), 1):
        with error_context(f"{path}: key {key}"):
            phones = finder.in_alignment(ids)
        meter(count)
        if len(phones):
            yield phones


def graph_files(phone_model: Fst, hmms: Hmms) -> dict[str, bytes]:
    """Make the GRAPH_FILES, by name."""
    denominator, normalization = run_isolated(finish_denominator, expand_phone_model(phone_model, hmms))
    return {
        PHONE_MODEL_FILE: vector_bytes(phone_model),
        "den.fst": vector_bytes(denominator),
        "normalization.fst": vector_bytes(normalization),
        "0.trans_mdl": transition_model_bytes(hmms.model),
    }


def _from_given_phone_model(tree: TreeFolder) -> dict[str, bytes]:
    path = tree.folder.url_of(PHONE_MODEL_FILE)
    phone_model = load_acceptor(path)
    with error_context(path):
        require(phone_model.labels.all(), "a phone language model may have no arc without a phone")
        return graph_files(phone_model, tree.hmms)


def _from_alignments(tree: TreeFolder, options: PhoneModelOptions, meter: Meter) -> dict[str, bytes]:
    ngrams = count_phone_ngrams(aligned_phones(tree.folder, tree.hmms.model, meter), options.order)
    require(ngrams, f"{tree.folder} holds no alignments")
    with error_context(tree.folder):
        return graph_files(estimate_phone_model(ngrams, options), tree.hmms)


def make_graphs(
    tree: TreeFolder, options: PhoneModelOptions | None, folder: Folder, listener: Listener
) -> None:
    """Write the GRAPH_FILES into `folder`, from the tree folder's alignments.

    With no `options`, the tree folder has the phone language model in place of alignments.
    """

    def make() -> Outputs:
        meter = start_progress(listener, f"making the denominator from {tree.folder}")
        return Outputs(_from_alignments(tree, options, meter) if options else _from_given_phone_model(tree))

    sources = alignment_files(tree.folder) if options else [tree.folder.url_of(PHONE_MODEL_FILE)]
    Stage(folder, "denominator", files_digest([tree.tree_path, tree.model_path, *sources], options)).run(make)
