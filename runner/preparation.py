"""All that is read and checked before the first round: the data, and the model to start from."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from components.backends.reference import Backend
from components.formats import config, files, xconfig
from components.formats.nnet3 import Model
from components.formats.transition_model import TransitionModel
from components.graph.network import Network
from components.layers.base.options import numbered_lines
from components.planner.minibatch import Minibatch
from components.training.lda import build_network
from runner import fine_tuning
from runner.batches import Dataset
from runner.chunks import ChunkSource
from runner.compress import compress
from runner.defaults import Choices, subsampling
from runner.events import Listener, Notice, Stage
from runner.features import check_features
from runner.frame_chunks import FrameChunks, store_targets
from runner.settings import Settings
from storage.errors import InputError, blame, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import check_readable
from storage.kaldi.specifiers import existing_folder, parse_rspecifier
from storage.store.reader import Store, is_store

_SCORING_WIDTHS = (150, 100, 60)  # a forward pass gives the same at any width, so little is spent on context
_SCORING_FRAMES = {"cpu": 2400, "cuda": 9600}
_LDA_FRAMES = 4_000_000


@dataclass(frozen=True)
class Start:
    """The model to start from. Until its LDA is estimated, a network has placeholders for it."""

    network: Network
    transitions: TransitionModel | None
    digest: str
    text: str | None  # the description, unless the model is a trained one


def read_start(settings: Settings) -> Start:
    if settings.init:
        model = files.load_model(settings.init)
        network, text = model.network, None
        if settings.new_output_dim:
            network = fine_tuning.with_new_output(network, settings.new_output_dim)
        inherited = None if settings.new_output_dim else model.transitions
        digest = hashlib.sha256(files.model_bytes(Model(network))).hexdigest()
    else:
        assert settings.network
        text, inherited = files.read_network_text(settings.network), None
        with blame(settings.network):
            network = _outline(text, settings.seed)
        # Not of the text, so that a comment may change, nor of the random start, which NumPy may draw anew.
        outline = [*map(str, network.nodes.values()), *(str(c.info()) for c in network.components.values())]
        digest = hashlib.sha256("\n".join(outline).encode()).hexdigest()
    network.context()
    return Start(network, _transitions(settings, network, inherited), digest, text)


def _outline(text: str, seed: int) -> Network:
    lines = list(numbered_lines(text))
    if not any(line.split()[0] == "fixed-affine-layer" for _, line in lines):
        return files.network_from_text(text, seed)
    return config.build_network(xconfig.expand(lines, lambda missing: None), np.random.default_rng(seed))


def trainable(settings: Settings, network: Network) -> Network:
    """The form that is trained. Its weights are laid out like those of the form that is saved."""
    return files.for_cross_entropy(network) if settings.objective == "cross-entropy" else network


def _transitions(
    settings: Settings, network: Network, inherited: TransitionModel | None
) -> TransitionModel | None:
    path = settings.transition_model
    if not path and settings.chain_dir:
        path = open_folder(settings.chain_dir).url_of("0.trans_mdl")
    if (
        not path
        and (alignments := existing_folder(settings.train_targets))
        and alignments.exists("final.mdl")
    ):
        path = alignments.url_of("final.mdl")
    transitions = files.load_transition_model(path) if path else inherited
    if transitions and transitions.pdf_count != network.dims["output"]:
        raise InputError(
            f"{path or settings.init} has {transitions.pdf_count} pdfs, but the network has"
            f" {network.dims['output']} outputs" + "; see --new-output-dim" * bool(settings.init)
        )
    return transitions


def check_output(settings: Settings, network: Network) -> None:
    """The objective must suit the output, or training would run off to infinity."""
    node = network.nodes["output"]
    quadratic = settings.objective == "quadratic"
    require(
        (node.objective == "quadratic") == quadratic,
        f"the network's output has objective={node.objective}, unfit for --objective {settings.objective}",
    )
    if settings.objective == "cross-entropy":
        assert node.input
        kinds = [
            getattr(network.components.get(network.nodes[n].component), "kind", "")
            for n in node.input.nodes()
        ]
        complaint = "cross-entropy needs an output with a log-softmax; did you mean --objective chain?"
        require(set(kinds) == {"LogSoftmaxComponent"}, complaint)


def check_targets_exist(settings: Settings) -> None:
    """Compressing may take hours, so a mistyped name is caught first."""
    for source in filter(None, (settings.train_targets, settings.valid_targets)):
        if not existing_folder(source):
            check_readable(parse_rspecifier(source).name)


def open_features(
    source: str, folder: Folder, network: Network, settings: Settings, resuming: bool, tell: Listener
) -> Store:
    """The store that `source` is, or that it is compressed into once."""
    if not is_store(source):
        tell(Stage(f"compressing {source}"))
        options = {"allow_commands": settings.allow_commands, "address": settings.address}
        had_store = is_store(folder.url)
        try:
            compress(source, folder.url, reuse=had_store, overwrite=not had_store, **options)  # type: ignore[arg-type]
        except InputError:
            if resuming or not had_store:
                raise
            compress(source, folder.url, overwrite=True, **options)  # type: ignore[arg-type]
    store = Store(source if is_store(source) else folder)
    check_features(network, source, store.dim, store.ivectors.dim if store.ivectors else None)
    return store


def open_datasets(
    settings: Settings,
    choices: Choices,
    stores: dict[str, Store],
    cmvn: str,
    network: Network,
    folder: Folder,
    device: str,
    tell: Listener,
) -> dict[str, Dataset]:
    datasets = {}
    for name, store in stores.items():
        source = settings.train_targets if name == "train" else settings.valid_targets
        assert source
        tell(Stage(f"reading {source}"))
        training, scoring = _sources(settings, choices, store, source, folder / f"{name}-targets", network)
        for note in training.notes:
            tell(Notice(note))
        widest = max(group.frames for group in scoring.groups) * scoring.stride
        # Small enough that filling up each width's last minibatch costs little.
        chunks = sum(group.count for group in scoring.groups)
        size = max(1, min(_SCORING_FRAMES[device] // widest, -(-chunks // 8)))
        if name == "train":
            datasets["train"] = Dataset(store, cmvn, training, choices.minibatch_size, settings.seed)
        datasets["probe" if name == "train" else name] = Dataset(store, cmvn, scoring, size, settings.seed)
    return datasets


def _sources(
    settings: Settings, choices: Choices, store: Store, source: str, folder: Folder, network: Network
) -> tuple[ChunkSource, ChunkSource]:
    """The chunks to train on, and those to score."""
    stride, output_dim = subsampling(settings), network.dims["output"]
    if settings.chain_dir:
        from runner.chain import ChainOptions, prepare_chain
        from runner.cluster import cluster_address

        options = ChainOptions(
            leaky_hmm=settings.leaky_hmm,
            xent_regularize=settings.xent_regularize * ("output-xent" in network.outputs),
            output_l2=settings.output_l2,
            out_of_range=settings.out_of_range,
            derivative_weights=settings.derivative_weights,
        )
        chunks = prepare_chain(
            store,
            source,
            folder,
            chain_dir=settings.chain_dir,
            widths=choices.chunk_width,
            stride=stride,
            pdf_count=output_dim,
            options=options,
            address=cluster_address(settings.address),
        )
        return chunks, chunks
    dense = settings.objective == "quadratic"
    targets = store_targets(store, source, folder, output_dim, stride, dense, settings.allow_commands)
    return FrameChunks(targets, choices.chunk_width, settings.seed), FrameChunks(targets, _SCORING_WIDTHS, 0)


def estimate_transforms(
    start: Start, settings: Settings, dataset: Dataset
) -> tuple[Network, dict[str, np.ndarray]]:
    """The network with its LDA estimated from the data, and the matrices that were estimated."""
    if start.text is None:
        return start.network, {}

    def examples(context: tuple[int, int]) -> Iterator[Minibatch]:
        for draw in dataset.sampler.draws(dataset.subset(_LDA_FRAMES)):
            batch = dataset.minibatch(Backend(), draw, context, "ivector" in start.network.inputs)
            yield replace(batch, supervision=dataset.source.frame_labels(batch.supervision))

    return build_network(start.text, settings.seed, examples)
