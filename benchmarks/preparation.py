"""Mboshi from features, a tree folder and lattices to chunks that can be trained on, beside Kaldi's commands.

    python -m benchmarks.preparation [--copies 1 4]

It needs Kaldi on PATH, and DESCANT_CORPORA. The two run at once on one core, so that slow spells hit both.
Kaldi runs only what it must: it neither shuffles nor splits its egs. Descant's time includes its start-up.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.quality import corpus
from benchmarks.recipe import cpu_seconds, start
from benchmarks.support.contenders import processor, shell

HOURS = 4.0
PDFS = 448


def lay_out(folder: Path, copies: int) -> None:
    mboshi = corpus("mboshi")
    shell(
        f"""set -e
        mkdir train tree lats && cp {mboshi}/tree/{{tree,final.mdl}} tree && cp {mboshi}/lats/final.mdl lats
        for copy in $(seq {copies}); do
          sed "s|^|c$copy-|; s| train/| {mboshi}/train/|" {mboshi}/train/feats.scp >> train/feats.scp
          gunzip -c {mboshi}/tree/ali.1.gz | copy-int-vector ark:- ark,t:- | sed "s/^/c$copy-/" |
            copy-int-vector ark:- ark:- | gzip > tree/ali.$copy.gz
          gunzip -c {mboshi}/lats/lat.1.gz | lattice-copy ark:- ark,t:- | sed "s/^[a-z]/c$copy-&/" |
            lattice-copy ark:- ark:- | gzip > lats/lat.$copy.gz
        done""",
        folder,
    )


def kaldi_command(constrained: bool) -> str:
    transition_model = "" if constrained else "--transition-model=tree/final.mdl"
    return f"""
        gunzip -c tree/ali.*.gz | ali-to-phones tree/final.mdl ark:- ark:- |
          chain-est-phone-lm --num-extra-lm-states=2000 ark:- phone_lm.fst
        chain-make-den-fst tree/tree tree/final.mdl phone_lm.fst den.fst normalization.fst
        gunzip -c lats/lat.*.gz |
          lattice-align-phones --replace-output-symbols=true lats/final.mdl ark:- ark:- |
          chain-get-supervision --lattice-input=true --frame-subsampling-factor=3 --left-tolerance=5 \
            --right-tolerance=5 --convert-to-pdfs={str(constrained).lower()} \
            tree/tree tree/final.mdl ark:- ark:- |
          nnet3-chain-get-egs --frame-subsampling-factor=3 --num-frames=140,100,160 --left-context=14 \
            --right-context=14 {transition_model} \
            normalization.fst scp:train/feats.scp ark,s,cs:- ark:egs
    """


def prepare(constrained: bool, out: str) -> None:
    """Do what descant train does before its first round."""
    from components.formats.files import network_from_text
    from runner.features.compress import compress
    from runner.objectives.base import ChunkRequest
    from runner.objectives.chain import ChainTraining
    from runner.objectives.chain_settings import ChainSettings
    from runner.targets.matching import TargetTable
    from storage.io.locations import open_folder
    from storage.store.reader import Store

    training = ChainTraining(ChainSettings.parse({"tree-dir": "tree", "constrained": constrained}))
    folder = open_folder(out)
    table = TargetTable("lats", PDFS, 3)
    network = network_from_text(f"input dim=40 name=input\noutput-layer name=output dim={PDFS}")
    training.check_targets(table, "train")
    graphs = training.make_shared_graphs(lambda name: folder / name, lambda event: None).folder
    store = Store(compress("train", folder.url_of("features"), local=True).store)
    training.chunks(
        ChunkRequest(store, table, network, folder / "targets", (140, 100, 160), shared_graphs=graphs)
    )


def race(folder: Path, constrained: bool) -> tuple[float, float]:
    call = f"from benchmarks.preparation import prepare; prepare({constrained}, 'out-{constrained}')"
    commands = {
        folder / "descant.log": f'PYTHONPATH={Path(__file__).parents[1]} {sys.executable} -c "{call}"',
        folder / "kaldi.log": kaldi_command(constrained),
    }
    running = [(start(line, log), log) for log, line in commands.items()]
    descant_seconds, kaldi_seconds = [cpu_seconds(process, log) for process, log in running]
    return descant_seconds, kaldi_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--copies", type=int, nargs="+", choices=range(1, 10), default=[1, 4], help="of the corpus"
    )
    options = parser.parse_args()
    print(processor())
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as name:
            lay_out(Path(name), copies)
            for constrained in (False, True):
                descant_seconds, kaldi_seconds = race(Path(name), constrained)
                case = f"{copies * HOURS:g} hours, {'' if constrained else 'un'}constrained"
                print(
                    f"{case}: Descant {descant_seconds:.1f} CPU seconds,"
                    f" Kaldi {kaldi_seconds:.1f}: {kaldi_seconds / descant_seconds:.2f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
