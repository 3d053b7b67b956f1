"""From the first model's alignments to a tree of biphones and its denominator."""

from collections import Counter
from functools import partial

import numpy as np

from components.formats.lang_folder import phone_table
from components.hmm.clustering import Statistics, grow_tree
from components.hmm.phone_set import SILENCE
from components.hmm.transition_model import TransitionModel
from components.hmm.tree import load_tree, tree_bytes
from components.supervision.phone_lattice import PhoneFinder
from runner.building import method
from runner.building.material import Material
from runner.cluster.digests import files_stamp, recall, remember
from runner.cluster.tasks import map_tasks, never_finished, process_runner
from runner.events import Listener, StageStarted, start_progress
from runner.targets.chain_graphs import GRAPH_FILES, alignment_files, graph_files, phone_ngrams
from storage.io.folder import Folder
from storage.kaldi.tables import read_ints, read_table
from storage.store.reader import Store

_FILES = (*GRAPH_FILES, "tree", "phones.txt")


def _count(store: Store, model: TransitionModel, paths: dict[str, np.ndarray]) -> tuple[Statistics, Counter]:
    parts = [Statistics.of(ids, store[key], model, method.STRIDE) for key, ids in paths.items()]
    sentences = map(PhoneFinder(model).in_alignment, paths.values())
    return Statistics.merged(parts), phone_ngrams(sentences, method.PHONE_MODEL.order)


def make_chain_folder(
    material: Material,
    store: Store,
    lattices: Folder,
    model: TransitionModel,
    folder: Folder,
    address: str | None,
    listener: Listener,
) -> int:
    """`model` made the alignments. Returns the number of pdfs."""
    phones, _, stand_ins, _ = material.inventory
    leaves, files = method.leaves(material.hours), alignment_files(lattices)
    inputs = files_stamp(files, store.digest, phones, sorted(stand_ins.items()), leaves, method.PHONE_MODEL)

    def stamp() -> str | None:
        return files_stamp(map(folder.url_of, _FILES), inputs)

    if recall(folder, stamp()):
        return load_tree(folder.url_of("tree")).pdf_count
    meter, done = start_progress(listener, "clustering the biphones", len(store)), 0
    # A pdf that the denominator lacks would never learn that it is wrong.
    alone = (np.array([SILENCE, *phones.placed([sound]), SILENCE]) for sound in phones.numbers)
    ngrams, parts = phone_ngrams(alone, method.PHONE_MODEL.order), list[Statistics]()
    jobs = filter(None, (dict(read_table(path, read_ints)) for path in files))
    with map_tasks(process_runner(address), partial(_count, store, model), jobs, never_finished) as results:
        for job, (statistics, counts) in results:
            parts = [Statistics.merged([*parts, statistics])]
            ngrams.update(counts)
            meter(done := done + len(job))
    hmms = phones.hmms(grow_tree(parts[0], phones, stand_ins, leaves))
    listener(StageStarted("making the denominator"))
    made = graph_files(ngrams, hmms, method.PHONE_MODEL)
    for name, data in (made | {"tree": tree_bytes(hmms.tree), "phones.txt": phone_table(phones)}).items():
        folder.write(name, data)
    remember(folder, stamp())
    return hmms.tree.pdf_count
