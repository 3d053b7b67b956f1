"""A small model of monophones from a flat start, which is only there to align the transcripts."""

from collections.abc import Sequence

import numpy as np

from components.formats.files import load_model, transition_model_bytes
from components.fst.files import fst_bytes
from components.hmm.expansion import Hmms
from components.hmm.tree import tree_bytes
from components.language.lexicon import Lexicon, sentence_graph
from components.network.network import Network
from components.supervision.phone_model import estimate_phone_model
from components.supervision.training_graph import training_graph
from runner.building import method, networks
from runner.building.inventory import Inventory
from runner.building.request import Request
from runner.cluster.stage import digest_of
from runner.data import holdout
from runner.events import Event, Listener, Notice, RoundDone, StageStarted
from runner.objectives.base import FRAMES_PER_HOUR
from runner.settings import Settings
from runner.targets.chain_cuts import MAX_WHOLE_FRAMES
from runner.targets.chain_graphs import PHONE_MODEL, phone_ngrams
from runner.training.run import train
from storage.audio.spans import Clip
from storage.errors import require
from storage.io.folder import Folder
from storage.store.reader import Store

_SHORT_FRAMES = 1500  # short utterances are easier to learn from, and cheaper
_FEWEST_FRAMES = 3000
_PASSED_ON = (
    "address",
    "workers",
    "device",
    "precision",
    "threads",
    "gpus-per-worker",
    "worker-wait",
    "seed",
)


def _chosen(source: str, clips: Sequence[Clip], store: Store) -> tuple[list[Clip], int]:
    """And their frames."""
    rows, longest = dict(zip(store, store.rows.tolist(), strict=True)), method.STRIDE * MAX_WHOLE_FRAMES
    chosen, frames = [], 0
    for clip in sorted(clips, key=lambda clip: (max(rows[clip.key], _SHORT_FRAMES), holdout.rank(clip.key))):
        if frames >= method.FIRST_HOURS * FRAMES_PER_HOUR or rows[clip.key] > longest:
            break
        chosen.append(clip)
        frames += rows[clip.key]
    require(
        frames >= _FEWEST_FRAMES,
        f"{source} has too few utterances of a minute or less, which a start from nothing needs:"
        " cut its recordings with a segments file, or a manifest's start and end",
    )
    return chosen, frames


def _plain_lexicon(inventory: Inventory) -> Lexicon:
    """One phone for each sound, wherever it is in a word, which keeps the denominator small."""
    phones, lexicon = inventory.phones, inventory.lexicon
    plain = [phones.numbers[inventory.stand_ins.get(name, name)] for name in phones.sound_names]
    words = {
        word: sorted({tuple(plain[n] for n in way) for way in ways}) for word, ways in lexicon.words.items()
    }
    return Lexicon(words, lexicon.edges, lexicon.silence)


def _write_graphs(clips: Sequence[Clip], lexicon: Lexicon, hmms: Hmms, folder: Folder) -> None:
    """A folder as `--tree-dir` takes it for a flat start."""
    rng, transcripts = np.random.default_rng(0), {clip.key: str(clip.text).split() for clip in clips}
    options = method.FIRST_PHONE_MODEL
    ngrams = phone_ngrams((lexicon.say(words, rng) for words in transcripts.values()), options.order)
    folder.write(PHONE_MODEL, fst_bytes(estimate_phone_model(ngrams, options)))
    folder.write("tree", tree_bytes(hmms.tree))
    folder.write("final.mdl", transition_model_bytes(hmms.model))
    with folder.create("fst.1.ark") as stream:
        for key, words in transcripts.items():
            phones = sentence_graph([lexicon.words[word] for word in words], lexicon.silence)
            stream.write(f"{key} ".encode() + fst_bytes(training_graph(phones, hmms)))


def train_first_model(
    request: Request,
    inventory: Inventory,
    clips: Sequence[Clip],
    store: Store,
    hmms: Hmms,
    work: Folder,
    listener: Listener,
) -> Network:
    (clips, frames), lexicon = _chosen(request.audio, clips, store), _plain_lexicon(inventory)
    values = method.first_settings(frames / FRAMES_PER_HOUR)
    # A run refuses other inputs than it began with, so they get another folder.
    said = [(clip.key, [lexicon.words[word] for word in str(clip.text).split()]) for clip in clips]
    name = digest_of(
        store.digest, said, tree_bytes(hmms.tree), values, networks.FIRST, request.flags.get("seed")
    )
    folder = work / f"first-{name[:8]}"
    del values["workers"]  # any number makes a model that serves, so all share the name of one worker's
    if not (folder / "run").exists("final.mdl"):
        listener(StageStarted("training a first model, from a flat start"))
        _write_graphs(clips, lexicon, hmms, folder)
        folder.write("network.xconfig", networks.with_outputs(networks.FIRST, hmms.tree.pdf_count).encode())
        values |= {"train": store.url, "tree-dir": folder.url}
        values |= {"network": folder.url_of("network.xconfig"), "out": folder.url_of("run")}
        values |= {flag: request.flags[flag] for flag in _PASSED_ON if flag in request.flags}

        def listen(event: Event) -> None:
            if isinstance(event, RoundDone) or (isinstance(event, Notice) and event.fault):
                listener(event)

        train(Settings.parse(values), listen)
    return load_model(folder.url_of("run/final.mdl")).network
