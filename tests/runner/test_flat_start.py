"""Chain training with no alignments, against Kaldi's own programs."""

import re
import shutil

import numpy as np
import pytest

from components.fst.fst import Fst
from components.hmm.tree import load_tree
from components.rounding import round_up
from components.supervision.training_graph import fewest_frames, pdf_acceptor
from runner.data.chunks import Group
from runner.data.sampling import Sampler
from runner.runs.run_folder import read_metrics
from storage.io.locations import open_folder
from tests.components.test_new_graphs import PHONES, monophone_tree

NETWORK = """input dim=40 name=input
batchnorm-component name=batchnorm0
relu-batchnorm-layer name=tdnn1 input=Append(-3,0,3) dim=48
output-layer name=output include-log-softmax=false dim={}
"""


@pytest.fixture
def recipe(kaldi, corpora, tmp_path):
    """As prepare_e2e.sh and the recipes leave it."""
    an4 = corpora / "an4"
    (tmp_path / "exp/configs").mkdir(parents=True)
    (tmp_path / "tree").mkdir()
    for name in ("tree", "final.mdl"):
        shutil.copyfile(an4 / "tree" / name, tmp_path / "tree" / name)
    (tmp_path / "exp/configs/network.xconfig").write_text(
        NETWORK.format(load_tree(f"{an4}/tree/tree").pdf_count)
    )
    kaldi(
        f"copy-feats --compress scp:dev/feats.scp ark,scp:{tmp_path}/feats.ark,{tmp_path}/feats.scp"
        " && awk 'NR==FNR{w[$1]=$2;next}{for(i=2;i<=NF;i++)$i=w[$i];print}' lang/words.txt dev/text"
        " | grep -v mcen-cen3-b"  # the phone model rejects it, and Kaldi would keep it with no weights
        " | compile-train-graphs --transition-scale=0 --self-loop-scale=0 tree/tree tree/final.mdl lang/L.fst"
        f" ark:- ark:{tmp_path}/tree/fst.1.ark"
        " && ali-to-phones tree/final.mdl 'ark:gunzip -c tree/ali.*.gz |' ark:-"
        f" | chain-est-phone-lm --ngram-order=2 --no-prune-ngram-order=1 ark:- {tmp_path}/tree/phone_lm.fst",
        an4,
    )
    return tmp_path


def test_train_e2e_trains_and_its_objective_is_kaldis(kaldi, descant_inline, recipe):
    done = descant_inline(
        *("kaldi", "steps/nnet3/chain/e2e/train_e2e.py", "--feat-dir", ".", "--tree-dir", "tree"),
        *("--dir", "exp", "--stage", -10),
        *("--feat.cmvn-opts", "--norm-means=false", "--egs.opts", "--normalize-egs true --num-utts-subset 4"),
        *("--trainer.num-chunk-per-minibatch", "150=8,4/300=4,2", "--trainer.num-epochs", 3),
        *(
            "--trainer.optimization.initial-effective-lrate",
            0.003,
            "--trainer.optimization.num-jobs-final",
            1,
        ),
        *("--chain.lm-opts=--ngram-order=2", "--no-tracking", "--threads", 1),
        cwd=recipe,
    )
    assert "--chunk-width 150 --minibatch-size 8" in done.stdout and "--train-targets" not in done.stdout
    assert "no meaning here: --stage, --chain.lm-opts, --normalize-egs" in done.stderr
    objectives = [record["train_objective"] for record in read_metrics(open_folder(recipe / "exp"))]
    assert np.mean(objectives[-5:]) > 0.6 * objectives[0]

    scored = descant_inline("evaluate", "exp", ".", "--targets", "tree", "--chain-dir", "exp", cwd=recipe)
    rows = kaldi("feat-to-len scp:feats.scp ark,t:-", recipe).stdout.split()[1::2]
    lengths = ",".join({str(round_up(int(own), 3)) for own in rows})
    theirs = kaldi(
        "chain-make-den-fst tree/tree tree/final.mdl tree/phone_lm.fst den.fst normalization.fst"
        " && nnet3-chain-e2e-get-egs --compress=false --left-context=3 --right-context=3"
        f" --num-frames={lengths} --frame-subsampling-factor=3 normalization.fst scp:feats.scp"
        " ark:tree/fst.1.ark exp/0.trans_mdl ark:-"
        " | nnet3-chain-compute-prob --leaky-hmm-coefficient=0.1 exp/final.mdl den.fst ark:-",
        recipe,
    ).stderr
    objective, frames = re.search(r"for 'output' is (\S+) per frame, over (\d+)", theirs).groups()
    assert float(scored.stdout.split()[1]) == pytest.approx(float(objective), abs=1e-4)
    assert frames in scored.stdout


def test_graphs_of_another_tree_are_refused(descant_inline, corpora, recipe):
    shutil.copytree(recipe / "tree", recipe / "other")
    shutil.copyfile(corpora / "an4/lats/final.mdl", recipe / "other/final.mdl")
    command = "train --train . --tree-dir tree --network exp/configs/network.xconfig --out exp".split()  # noqa: SIM905
    assert (
        "different trees" in descant_inline(*command, "--train-targets", "other", status=2, cwd=recipe).stderr
    )
    for arc, complaint in {
        "0 1 2 3": "fst.1.ark: key fejs-an36-b: expected a line of an acceptor",
        "0 1 99999 99999": "fst.1.ark: key fejs-an36-b: 99999 is not a transition id",
        "0 1 2 2": "normalization.fst rejects all 1 chunks, such as one of fejs-an36-b",
    }.items():
        (recipe / "tree/fst.1.ark").write_text(f"fejs-an36-b \n{arc}\n1\n\n")
        assert complaint in descant_inline(*command, status=2, cwd=recipe).stderr


def test_an_empty_arc_passes_its_cost_on():
    model = PHONES.hmms(monophone_tree(PHONES, {})).model
    graph = pdf_acceptor(
        Fst.acceptor_from_list(0, [(0, 1, 0, 0.5), (1, 2, 0, 1), (2, 3, 2, 2), (3, 4, 0, 4)], {4: 8}), model
    )
    assert (graph.sources()[0], graph.targets[0], graph.costs[0], graph.finals[3]) == (0, 3, 3.5, 12)
    assert graph.labels.all() and fewest_frames(graph) == 1


def test_minibatches_of_whole_utterances_have_as_many_frames_at_any_length():
    sampler = Sampler([Group(50, 32, 50), Group(200, 7, 50), Group(2000, 2, 50)], 16, 0)
    draws = sampler.draws(range(sampler.per_pass))
    assert (
        sorted((own.group, len(own.chunks)) for own in draws) == [(0, 16)] * 2 + [(1, 4)] * 2 + [(2, 1)] * 2
    )
    assert len({(own.group, chunk) for own in draws for chunk in own.chunks[own.live]}) == 41
