"""The training lines that made Kaldi's models of the corpora."""

import shutil
from pathlib import Path

SCRIPT = "steps/nnet3/chain/train.py"
_SHARED = (
    " --feat.cmvn-opts '--norm-means=false --norm-vars=false' --chain.xent-regularize 0.1"
    " --chain.leaky-hmm-coefficient 0.1 --chain.l2-regularize 0.0 --chain.apply-deriv-weights false"
    " --chain.lm-opts=--num-extra-lm-states=2000 --egs.chunk-width 140,100,160"
    " --trainer.dropout-schedule 0,0@0.20,0.3@0.50,0 --trainer.num-chunk-per-minibatch 32"
    " --trainer.optimization.num-jobs-initial 1 --trainer.optimization.num-jobs-final 1"
    " --trainer.optimization.initial-effective-lrate 0.003"
    " --trainer.optimization.final-effective-lrate 0.0003 --trainer.max-param-change 2.0"
    " --stage -10 --use-gpu no --cmd run.pl --feat-dir train --tree-dir tree --lat-dir lats"
)
_OWN = {
    "an4": "--trainer.num-epochs 4 --trainer.frames-per-iter 200000 --feat.online-ivector-dir train"
    " --egs.opts '--frames-overlap-per-eg 0'",
    "mboshi": "--trainer.num-epochs 2 --trainer.frames-per-iter 400000"
    " --egs.opts '--frames-overlap-per-eg 0 --constrained false'",
}
_NETWORKS = {"an4": "chain/network.xconfig", "mboshi": "network.xconfig"}


def training_line(corpus: Path, out: Path) -> str:
    """It also puts the network where the line expects it."""
    (out / "configs").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(corpus / _NETWORKS[corpus.name], out / "configs/network.xconfig")
    return f"{SCRIPT} {_OWN[corpus.name]}{_SHARED} --dir {out}"
