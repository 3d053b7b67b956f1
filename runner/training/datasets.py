"""A run's features and targets, stored and checked."""

from components.graph.network import Network
from components.rounding import ceil_div
from runner.cluster.connection import cluster_address
from runner.data.chunks import ChunkSet
from runner.data.features import check_features
from runner.events import Listener, Notice, Stage
from runner.jobs.compress import compress
from runner.jobs.matching import TargetTable
from runner.objectives.base import ChunkRequest
from runner.settings import Settings
from storage.errors import InputError
from storage.io.folder import Folder
from storage.io.streams import check_readable
from storage.kaldi.specifiers import existing_folder, parse_rspecifier
from storage.store.reader import Store, is_store

_SCORING_FRAMES = {"cpu": 2400, "cuda": 9600}


def check_targets_exist(settings: Settings) -> None:
    """Compressing may take hours, so a mistyped name is caught first."""
    for source in filter(None, (settings.train_targets, settings.valid_targets)):
        if not existing_folder(source):
            check_readable(parse_rspecifier(source).name)


def open_features(
    source: str, folder: Folder, network: Network, settings: Settings, resuming: bool, tell: Listener
) -> Store:
    """The store that `source` is, or that it is compressed into once."""
    if not (is_stored := is_store(source)):
        tell(Stage(f"compressing {source}"))
        options = {"allow_commands": settings.allow_commands, "address": settings.address}
        had_store = is_store(folder.url)
        try:
            compress(source, folder.url, reuse=had_store, overwrite=not had_store, **options)  # type: ignore[arg-type]
        except InputError:
            if resuming or not had_store:
                raise
            compress(source, folder.url, overwrite=True, **options)  # type: ignore[arg-type]
    store = Store(source if is_stored else folder)
    check_features(network, source, store.dim, store.ivectors.dim if store.ivectors else None)
    return store


def scoring_size(chunks: ChunkSet, device: str) -> int:
    """Chunks a minibatch. It is small enough that filling up each width's last minibatch costs little."""
    widest = max(group.frames for group in chunks.groups) * chunks.stride
    count = sum(group.count for group in chunks.groups)
    return max(1, min(_SCORING_FRAMES[device] // widest, ceil_div(count, 8)))


def open_chunks(
    source: str,
    store: Store,
    folder: Folder,
    network: Network,
    settings: Settings,
    widths: tuple[int, ...],
    tell: Listener,
) -> tuple[ChunkSet, ChunkSet]:
    """The chunks to train on, and those to score."""
    tell(Stage(f"reading {source}"))
    table = TargetTable(source, network.dims["output"], settings.stride, settings.allow_commands)
    request = ChunkRequest(
        store, table, network, folder, widths, settings.seed, cluster_address(settings.address)
    )
    training, scoring = settings.training_objective.chunks(request)
    for note in training.notes:
        tell(Notice(note))
    return training, scoring
