"""One chain training step beside nnet3-chain-train, on one core, with the same network and examples.

    python -m benchmarks.chain an4
    python -m benchmarks.chain tdnnf-768
    python -m benchmarks.chain cnn-tdnnf --kaldi KALDI_CHECKOUT     # or tdnn-lstm

The last two are the networks of Kaldi's recipes, with AN4's i-vectors and its small denominator graph.
All need Kaldi on PATH, and DESCANT_CORPORA for AN4's speech. The two take turns, and the clock is CPU time.
A turn is a multiple of four steps, after the eleven in which natural gradient refreshes at every step, so
neither side's start-up counts. Kaldi reads merged, uncompressed examples. Descant's time also covers
decoding its stored numerators and merging them.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import struct
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.kaldi_recipes.shell import training_lines
from benchmarks.support.contenders import WARM_UP, KaldiTrainer, pin, processor, shell, speed_ratio
from components.backends.chain_arguments import Coefficients
from components.checks.startup import PRECISIONS, open_backend
from components.formats.files import network_from_text, save_model
from components.formats.nnet3 import Model
from components.formats.supervision import read_example
from components.fst.fst import Fst
from components.fst.writing import vector_bytes
from components.network.network import Network
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.objectives.chain.objective import Chain
from components.planner.execution import Executor
from components.training.trainer import StepSettings, Trainer
from runner.data.cegs import read_minibatches
from runner.targets import chain_records
from runner.targets.chain_store import load_denominator
from runner.training.initial_model import outline
from storage.io.locations import open_folder
from storage.kaldi.tables import read_table

SHAPES = {"an4": (32, 141, 8, 7), "tdnnf-768": (16, 150, 4, 2)}  # chunks, input frames, steps a turn, turns
RECIPES = {
    "cnn-tdnnf": "mini_librispeech/s5/local/chain/run_cnn_tdnn.sh",
    "tdnn-lstm": "wsj/s5/local/chain/run_tdnn_lstm.sh",
}
SHAPES |= dict.fromkeys(RECIPES, (32, 141, 4, 3))
EXTRA_LEFT = {"tdnn-lstm": 40}  # frames
STATES = 25_000
ARCS = 500_000
PDFS = 6000
RATE = 1e-4
MINIBATCHES = 4
KALDI = (
    "nnet3-chain-train --leaky-hmm-coefficient=0.1 --xent-regularize=0.1 --apply-deriv-weights=false"
    " start den.fst"
)


def large_graph() -> Fst:
    """Make a random denominator. As in chain, a state has a pdf for its self-loop and one for arcs in."""
    rng = np.random.default_rng(0)
    states = np.arange(STATES)
    entry_pdfs, loop_pdfs = rng.integers(PDFS, size=(2, STATES))
    sources = np.append(states, rng.integers(STATES, size=ARCS - STATES))
    targets = np.append(states, rng.integers(STATES, size=ARCS - STATES))
    labels = 1 + np.append(loop_pdfs, entry_pdfs[targets[STATES:]])
    costs = np.log(np.bincount(sources))[sources]
    return Fst.acceptor(0, np.zeros(STATES), sources, targets, labels, costs)


def make_network(name: str, corpus: Path, checkout: Path | None) -> Network:
    if name in RECIPES:
        (line,) = training_lines((checkout / "egs" / RECIPES[name]).read_text())
        network = outline(line.xconfig.replace("dim=100 name=ivector", "dim=20 name=ivector"), 0)
    elif name == "an4":
        with contextlib.chdir(corpus):
            network = network_from_text(Path("chain/network.xconfig").read_text())
    else:
        trunk = (
            (Path(__file__).with_name("networks") / f"{name}.xconfig")
            .read_text()
            .partition("output-layer")[0]
        )
        network = network_from_text(
            f"{trunk}output-layer name=output include-log-softmax=false dim={PDFS} l2-regularize=0.015\n"
            "prefinal-layer name=prefinal-xent input=prefinal-l small-dim=192 big-dim=768"
            " l2-regularize=0.03\n"
            f"output-layer name=output-xent dim={PDFS} learning-rate-factor=5 l2-regularize=0.015"
        )
    for output in network.outputs:  # a zero layer would pass back only zeros
        layer = network.components[f"{output}.affine"].linear
        layer[:] = 0.01 * np.random.default_rng(0).standard_normal(layer.shape)
    return network


def write_inputs(name: str, corpus: Path, network: Network, folder: Path) -> None:
    """Write den.fst, the examples alone and merged, and the first model."""
    chunks, width, _, _ = SHAPES[name]
    left, right = network.context()

    def run(command: str) -> None:
        shell(command, corpus)

    ivectors = ""
    if "ivector" in network.inputs:
        ivectors = "--online-ivectors=scp:train/ivector_online.scp --online-ivector-period=10"
    run(
        f"nnet3-chain-get-egs --frame-subsampling-factor=3 --num-frames={width} --compress=false"
        f" --left-context={left + EXTRA_LEFT.get(name, 0)} --right-context={right}"
        f" {ivectors}"
        " chain/normalization.fst 'scp:head -200 train/feats.scp |'"
        " 'ark:gunzip -c train/supervision.ark.gz |'"
        f" ark:- | nnet3-chain-subset-egs --n={MINIBATCHES * chunks} ark:- ark:{folder}/egs"
    )
    graph = vector_bytes(large_graph()) if name == "tdnnf-768" else (corpus / "chain/den.fst").read_bytes()
    (folder / "den.fst").write_bytes(graph)
    # AN4's numerators stand in, with their count of pdfs raised.
    old, new = (b"<LabelDim> " + struct.pack("<bi", 4, count) for count in (192, network.dims["output"]))
    (folder / "egs").write_bytes((folder / "egs").read_bytes().replace(old, new))
    run(f"nnet3-chain-merge-egs --minibatch-size={chunks} ark:{folder}/egs ark:{folder}/merged")
    save_model(Model(network), folder / "raw")
    run(f"nnet3-copy --learning-rate={RATE} {folder}/raw {folder}/start")


class Descant:
    def __init__(self, network: Network, folder: Path, chunks: int, precision: str) -> None:
        objective = Chain(load_denominator(open_folder(folder), network.dims["output"]), Coefficients())
        self.trainer = Trainer(Executor(network, open_backend("cpu", precision)), objective)
        self.rng = np.random.default_rng(0)
        records = [
            chain_records.encode(Trellis.from_supervision(example.supervision), example.derivative_weights)
            for _, example in read_table(folder / "egs", read_example)
        ]
        batches = read_minibatches(str(folder / "egs"), network, objective.outputs, chunks)
        self.work = itertools.cycle([(b, records[n * chunks :][:chunks]) for n, b in enumerate(batches)])

    def turn(self, steps: int) -> float:
        began = time.process_time()
        for batch, records in itertools.islice(self.work, steps):
            numerators = merge_numerators([chain_records.decode(r)[0] for r in records], batch.frames)
            self.trainer.step(replace(batch, supervision=numerators), StepSettings(RATE), self.rng)
        seconds = (time.process_time() - began) / steps
        assert not self.trainer.take_counts()[2], "an update was dropped"
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("network", choices=SHAPES)
    parser.add_argument("--precision", choices=PRECISIONS, default="auto")
    parser.add_argument("--kaldi", type=Path, metavar="KALDI_CHECKOUT")
    options = parser.parse_args()
    if options.network in RECIPES and not options.kaldi:
        parser.error("this network comes from --kaldi")
    name = options.network
    corpus = Path(os.environ["DESCANT_CORPORA"], "an4").resolve()
    chunks, width, steps, turns = SHAPES[name]
    pin()
    threadpool_limits(1)
    network = make_network(name, corpus, options.kaldi)
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(name, corpus, network, Path(scratch))
        descant = Descant(network, Path(scratch), chunks, options.precision)
        descant.turn(WARM_UP + 4)
        kaldi = KaldiTrainer(KALDI.split(), "merged", Path(scratch))
        try:
            pairs = [(descant.turn(steps), kaldi.turn(steps)[0]) for _ in range(turns)]
        finally:
            kaldi.process.kill()
    graph = descant.trainer.objective.graph
    descant_seconds, kaldi_seconds = zip(*pairs, strict=True)
    print(f"{chunks} x {width} frames, on {descant.trainer.ops.name}; {processor()}")
    print(f"{len(graph.initial)} states, {len(graph.pdfs)} arcs, {graph.pdf_count} pdfs")
    for label, times in (("descant", descant_seconds), ("nnet3-chain-train", kaldi_seconds)):
        middle, low, high = (1e3 * pick(times) for pick in (statistics.median, min, max))
        print(f"{label:20}{middle:8.1f} ms a step ({low:.1f} to {high:.1f})")
    print(f"descant against nnet3-chain-train: {speed_ratio(descant_seconds, kaldi_seconds)}")


if __name__ == "__main__":
    main()
