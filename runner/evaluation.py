"""A trained model's objective on some data."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from components.graph.network import Network
from components.steps.call import Mode
from runner.batches import Dataset
from runner.defaults import CHAIN_WIDTHS
from runner.features import check_features, choose_cmvn
from runner.inference import Computer
from runner.placement import local_cores
from runner.replica import Replica, ReplicaSpec
from runner.scoring import per_frame
from runner.targets import Pairing, read_targets
from storage.ingest.sources import Utterance
from storage.io.locations import open_folder
from storage.store.reader import Store, is_store

if TYPE_CHECKING:
    from runner.chain import ChainOptions


def evaluate_frames(
    computer: Computer, utterances: Iterable[Utterance], source: str, allow_commands: bool = False
) -> tuple[dict[str, float], list[str]]:
    """The scores per frame, and notes on what was skipped."""
    network = computer.network
    dense = network.nodes["output"].objective == "quadratic"
    targets = dict(read_targets(source, network.dims["output"], dense, allow_commands))
    pairing, seen, found = Pairing(source, computer.stride), 0, 0

    def paired() -> Iterator[Utterance]:
        nonlocal seen, found
        for utterance in utterances:
            seen += 1
            found += utterance.key in targets
            if (own := targets.get(utterance.key)) is not None and pairing.fits(
                utterance.key, len(utterance.features), len(own)
            ):
                yield utterance

    weight = objective = correct = 0.0
    for block in computer.blocks(paired()):
        own = targets[block.key]
        span = slice(block.first, min(len(own), block.first + len(block.rows)))
        rows = block.rows[: max(0, span.stop - span.start)]
        if own.ids is None:
            assert own.values is not None
            weight += len(rows)
            objective -= 0.5 * np.square(rows - own.values[span], dtype=float).sum()
            continue
        ids = own.ids[span]
        shares = np.ones(ids.shape) if own.values is None else own.values[span].astype(float)
        weight += shares.sum()
        objective += (np.take_along_axis(rows, ids, axis=1) * shares).sum()
        correct += shares.sum(axis=1) @ (rows.argmax(axis=1) == ids[:, 0])
    notes = pairing.conclude(seen, len(targets) - found)
    scores = {
        "objective": objective / weight,
        **({} if dense else {"accuracy": correct / weight}),
        "weight": weight,
    }
    return {name: float(value) for name, value in scores.items()}, notes


def evaluate_chain(
    network: Network,
    model: str,
    data: str,
    source: str,
    chain_dir: str,
    options: "ChainOptions",
    stride: int,
    cmvn: str | None,
    device: str,
    allow_commands: bool,
) -> tuple[dict[str, float], list[str]]:
    """On chunks cut as for training, from a temporary store."""
    from runner.chain import prepare_chain
    from runner.compress import compress

    with tempfile.TemporaryDirectory() as scratch:
        if not is_store(data):
            compress(data, f"{scratch}/features", allow_commands=allow_commands, local=True)
        store = Store(data if is_store(data) else f"{scratch}/features")
        check_features(network, data, store.dim, store.ivectors.dim if store.ivectors else None)
        chunks = prepare_chain(
            store,
            source,
            open_folder(scratch) / "targets",
            chain_dir=chain_dir,
            widths=CHAIN_WIDTHS,
            stride=stride,
            pdf_count=network.dims["output"],
            options=options,
        )
        dataset = Dataset(store, choose_cmvn(cmvn, model, store.has_cmvn, data)[0], chunks, 16, 0)
        replica = Replica(ReplicaSpec(network, {"train": dataset}, device, "fp32", local_cores()))
        totals, _ = replica.score(network.weights, "train", range(dataset.sampler.per_pass), Mode.TEST)
    return {**per_frame(totals), "weight": totals["weight"]}, list(chunks.notes)
