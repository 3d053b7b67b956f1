"""Speaker models, such as x-vectors: cross-entropy with one label for each chunk."""

import numpy as np

from components.checks.startup import open_backend
from components.formats.files import for_cross_entropy
from components.formats.speaker_folder import Whitening
from components.network.embedding import PoolingLengths, pools_utterances
from components.network.network import Network
from runner.cluster.cores import local_threads
from runner.data.chunks import ChunkSet
from runner.data.speaker_chunks import SpeakerChunks
from runner.inference.embeddings import Embedder
from runner.inference.trials import Trials
from runner.objectives.base import ChunkRequest, Evaluation, Scores, TrainingObjective, Workload
from runner.objectives.frames import check_log_softmax
from runner.targets.matching import TargetTable
from storage.errors import InputError, require
from storage.kaldi.specifiers import existing_folder
from storage.kaldi.tables import read_lines
from storage.store.arrays import unpack_lines
from storage.store.reader import Store, is_store

_WIDTHS = (200, 400)
_LENGTH_COUNT = 8  # from the least width to the greatest; each length needs a plan of its own
_SCORING_SEED = 1 << 32  # above any --seed
_UPDATES = 1000  # the fewest that a small corpus should get
_MINIBATCH_SIZES = {"cpu": (16, 64), "cuda": (16, 128)}
_RATE = 0.002


def read_speakers(source: str) -> dict[str, str]:
    """Return each utterance's speaker, from a store, a data folder or an utt2spk file.

    A store or a folder that has no speakers gives an empty result.
    """
    if is_store(source):
        store = Store(source)
        if store.speakers is None:
            return {}
        names = unpack_lines(store.array("speaker_names"))
        return {key: names[number] for key, number in zip(store, store.speakers.tolist(), strict=True)}
    folder = existing_folder(source)
    if folder and not folder.exists("utt2spk"):
        return {}
    path = folder.url_of("utt2spk") if folder else source
    speakers: dict[str, str] = {}
    for line, key, name in read_lines(path):
        require(len(name.encode().split()) == 1, f"{path} line {line}: expected an utterance and its speaker")
        require(speakers.setdefault(key, name) == name, f"{path} line {line}: the key {key} appears twice")
    return speakers


def _lengths(widths: tuple[int, ...], rows: np.ndarray, limits: PoolingLengths) -> list[int]:
    """Return the lengths of the chunks, spread geometrically over the range of `widths`.

    They shrink together until half of the utterances, whose frames are `rows`, can hold the longest.
    """
    require(
        limits.shortest <= min(widths) and max(widths) <= limits.longest,
        f"this network needs a --chunk-width from {limits.shortest} to {limits.longest}",
    )
    share = min(1, np.median(rows) / max(widths))
    full_lengths = np.geomspace(min(widths), max(widths), _LENGTH_COUNT)
    return sorted({max(limits.shortest, round(share * length)) for length in full_lengths})


class SpeakerTraining(TrainingObjective):
    """Speaker classification, for a network that pools each chunk. Trials evaluate it."""

    name = "speaker"
    pools = True

    def default_widths(self, workload: Workload) -> tuple[int, ...]:
        return _WIDTHS

    def default_minibatch_size(self, workload: Workload, widths: tuple[int, ...]) -> int:
        frames = min(workload.frames_trained / _UPDATES, workload.step_frames)
        return int(np.clip(2 * round(frames / np.mean(widths) / 2), *_MINIBATCH_SIZES[workload.device]))

    def default_rate(self, workload: Workload) -> float:
        return _RATE

    def trainable(self, network: Network) -> Network:
        return for_cross_entropy(network)

    def check_output(self, network: Network) -> None:
        super().check_output(network)
        check_log_softmax(network)
        require("ivector" not in network.inputs, "a speaker model with an ivector input is not supported")

    def numbering(self, targets: str | None) -> None:
        """Return None: speakers have nothing to do with a tree."""

    def check_targets(self, table: TargetTable, features: str) -> None:
        count = len(set(read_speakers(table.name).values()))
        require(count > 1, f"{table.name} needs an utt2spk with two speakers or more")
        require(
            count <= table.output_dim,
            f"{table.name} has {count} speakers, and the network has {table.output_dim} outputs",
        )
        require(table.stride == 1, "a speaker model has no --frame-subsampling-factor")

    def chunks(self, request: ChunkRequest) -> tuple[ChunkSet, ChunkSet]:
        """Return the chunks to train on and those to score. Speakers are numbered in sorted order."""
        store = request.store
        speakers = read_speakers(request.table.name)
        limits = PoolingLengths.of(request.network)
        if missing := next((key for key in store if key not in speakers), None):
            raise InputError(f"{request.table.name} gives no speaker for {missing}")
        require(store.rows.any(), "no utterance has a voiced frame")
        numbers = {name: number for number, name in enumerate(sorted(set(speakers.values())))}
        labels = np.array([numbers[speakers[key]] for key in store], np.int32)
        lengths = _lengths(request.widths, store.rows[store.rows > 0], limits)
        training = SpeakerChunks(store.rows, labels, lengths, limits, request.seed)
        scoring = SpeakerChunks(store.rows, labels, lengths, limits, _SCORING_SEED)
        is_used = store.rows >= min(lengths[0], store.rows.max())
        training.notes = (
            f"chunks of {lengths[0]} to {lengths[-1]} frames, from {len(set(labels[is_used]))} of"
            f" {len(numbers)} speakers and {is_used.sum()} of {len(store)} utterances",
        )
        return training, scoring

    def is_implied(self, network: Network) -> bool:
        return pools_utterances(network)

    def evaluate(self, request: Evaluation) -> Scores:
        if not request.trials:
            raise InputError("a speaker model is scored by --trials")
        trials = Trials.read(request.trials)
        folder = request.feeding.folder
        embedder = Embedder(request.network, open_backend(request.device, "fp32", threads=local_threads()))
        whitening = None
        if folder and folder.beside:
            whitening = Whitening.read(folder.beside, embedder.network.dims["output"])
        vectors = dict(embedder.vectors(request.feeding.utterances(request.features()), request.feeding.note))
        require(vectors, f"{request.data} has no voiced frames")
        if whitening is None:
            whitening = Whitening.centring(np.array(list(vectors.values())))
        speakers = read_speakers(request.data) if existing_folder(request.data) else {}
        scores = trials.scores({key: whitening.apply(vector) for key, vector in vectors.items()}, speakers)
        return {"eer": trials.equal_error_rate(scores), "trials": len(scores)}
