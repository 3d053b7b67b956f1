"""Training a small model of monophones from a flat start. It is only there to align the transcripts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from components.formats.files import load_model, transition_model_bytes
from components.fst.writing import vector_bytes
from components.hmm.clustering import monophone_tree
from components.hmm.hmms import Hmms
from components.hmm.tree import tree_bytes
from components.language.inventory import Inventory
from components.language.lexicon import Lexicon
from components.language.lexicon_graph import transcript_graph
from components.supervision.phone_model import PhoneModelOptions, count_phone_ngrams, estimate_phone_model
from components.supervision.training_graph import training_graph
from runner.cluster.digests import digest_of
from runner.cluster.stage import Outputs, Stage
from runner.events import Event, Notice, RoundDone
from runner.objectives.base import FRAMES_PER_HOUR
from runner.pipeline.network_tasks import AlignmentModel
from runner.pipeline.presets import FLAT_START_NETWORK, STRIDE, with_output_dim
from runner.pipeline.train import flat_start_values
from runner.pipeline.workspace import Workspace
from runner.settings import Settings
from runner.targets.chain_cuts import MAX_WHOLE_FRAMES
from runner.targets.chain_graphs import PHONE_MODEL_FILE
from runner.training.run import train
from storage.corpus.corpus import Corpus
from storage.corpus.splitting import random_rank
from storage.corpus.utterance import Utterance
from storage.errors import require
from storage.io.folder import Folder
from storage.store.reader import Store

_MAX_HOURS = 2.0
_MIN_FRAMES = 3000  # in all
# Utterances up to this length come first, since they are easier to learn from, and cheaper.
_SHORT_FRAMES = 1500
_PHONE_MODEL = PhoneModelOptions(order=2, unpruned_order=2, extra_states=0)
_INHERITED_FLAGS = (
    "address",
    "workers",
    "device",
    "precision",
    "threads",
    "gpus-per-worker",
    "worker-wait",
    "seed",
)
_MODEL_FILE = "run/final.mdl"


def _choose_utterances(corpus: Corpus, store: Store) -> tuple[list[Utterance], int]:
    """Return the utterances to learn from, and how many frames they have."""
    frames_of_key = dict(zip(store, store.rows.tolist(), strict=True))

    def priority(utterance: Utterance) -> tuple[int, bytes]:
        return max(frames_of_key[utterance.key], _SHORT_FRAMES), random_rank(utterance.key)

    chosen = []
    total_frames = 0
    for utterance in sorted(corpus, key=priority):
        frames = frames_of_key[utterance.key]
        if total_frames >= _MAX_HOURS * FRAMES_PER_HOUR or frames > STRIDE * MAX_WHOLE_FRAMES:
            break
        chosen.append(utterance)
        total_frames += frames
    require(
        total_frames >= _MIN_FRAMES,
        f"{corpus.name} has too few utterances of a minute or less, which a start from nothing needs:"
        " cut its recordings with a segments file, or a manifest's start and end",
    )
    return chosen, total_frames


def _position_independent(inventory: Inventory) -> Lexicon:
    """Give each base phone one number wherever it is in a word, which keeps the denominator small."""
    phones = inventory.phones
    base_of_phone = [phones.base_numbers[inventory.shared_with.get(name, name)] for name in phones.base_names]
    pronunciations = {
        word: sorted({tuple(base_of_phone[phone] for phone in choice) for choice in choices})
        for word, choices in inventory.lexicon.pronunciations.items()
    }
    return replace(inventory.lexicon, pronunciations=pronunciations)


def _write_tree_folder(utterances: Sequence[Utterance], lexicon: Lexicon, hmms: Hmms, folder: Folder) -> None:
    """Write what `descant train --tree-dir` takes for a flat start."""
    rng = np.random.default_rng(0)
    sentences = (lexicon.sample_phones(utterance.words, rng) for utterance in utterances)
    phone_model = estimate_phone_model(count_phone_ngrams(sentences, _PHONE_MODEL.order), _PHONE_MODEL)
    folder.write(PHONE_MODEL_FILE, vector_bytes(phone_model))
    folder.write("tree", tree_bytes(hmms.tree))
    folder.write("final.mdl", transition_model_bytes(hmms.model))
    with folder.create("fst.1.ark") as stream:
        for utterance in utterances:
            phones = transcript_graph(lexicon.pronounce(utterance.words), lexicon.optional_silence)
            stream.write(f"{utterance.key} ".encode() + vector_bytes(training_graph(phones, hmms)))


def train_flat_start(
    corpus: Corpus, store: Store, inventory: Inventory, flags: Mapping[str, Any], work: Workspace
) -> AlignmentModel:
    """Train on the shortest utterances. Of the user's training `flags`, the seed and the machines apply."""
    utterances, frames = _choose_utterances(corpus, store)
    lexicon = _position_independent(inventory)
    hmms = inventory.phones.hmms(monophone_tree(inventory.phones, inventory.shared_with))
    values = flat_start_values(hours=frames / FRAMES_PER_HOUR)

    transcripts = [(utterance.key, lexicon.pronounce(utterance.words)) for utterance in utterances]
    inputs = digest_of(
        store.digest, transcripts, tree_bytes(hmms.tree), values, FLAT_START_NETWORK, flags.get("seed")
    )
    folder = work.folder / f"first-{inputs[:8]}"  # a run refuses other inputs, so they get another folder
    # The digest has "workers" at 1, so that the model is kept when their number changes. Training chooses it.
    del values["workers"]

    def show_rounds_and_faults(event: Event) -> None:
        if isinstance(event, RoundDone) or (isinstance(event, Notice) and event.fault):
            work.listener(event)

    def make() -> Outputs:
        work.start("training a first model, from a flat start")
        _write_tree_folder(utterances, lexicon, hmms, folder)
        folder.write("network.xconfig", with_output_dim(FLAT_START_NETWORK, hmms.tree.pdf_count).encode())
        paths = {
            "train": store.url,
            "tree-dir": folder.url,
            "network": folder.url_of("network.xconfig"),
            "out": folder.url_of("run"),
        }
        inherited = {name: flags[name] for name in _INHERITED_FLAGS if name in flags}
        train(Settings.parse(values | paths | inherited), show_rounds_and_faults)
        return Outputs(written=[_MODEL_FILE])

    Stage(folder, "model", inputs).run(make)
    return AlignmentModel(load_model(folder.url_of(_MODEL_FILE)).network, hmms, STRIDE, cmvn=None)
