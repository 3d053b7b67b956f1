"""The phone model, the denominator and the supervision that come from lattices, against Kaldi's."""

import re
from collections import defaultdict

import numpy as np
import pytest

from components.backends.chain_arguments import Coefficients
from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.formats.files import load_model, load_transition_model, network_from_text, save_model
from components.formats.nnet3 import Model
from components.formats.supervision import read_example
from components.fst.reading import load_acceptor
from components.objectives.chain.normalization import ChunkWeighter
from components.objectives.chain.objective import Chain
from components.planner.execution import Executor
from components.planner.minibatch import input_span
from runner.data import cegs
from runner.objectives.chain import ChainTraining
from runner.objectives.chain_settings import ChainSettings
from runner.targets import chain_records
from runner.targets.chain_store import load_denominator
from runner.targets.matching import TargetTable
from storage.io.locations import open_folder
from storage.kaldi.tables import read_table
from tests.vosk_models import triphone_gmm

UTTERANCES = 60


def kaldi_graphs(kaldi, tree, out, lm_options="--num-extra-lm-states=2000"):
    kaldi(
        f"""set -e
        gunzip -c {tree}/ali.1.gz | ali-to-phones {tree}/final.mdl ark:- ark:- |
          chain-est-phone-lm {lm_options} ark:- phone_lm.fst
        copy-transition-model {tree}/final.mdl 0.trans_mdl
        chain-make-den-fst {tree}/tree 0.trans_mdl phone_lm.fst den.fst normalization.fst""",
        cwd=out,
    )


def kaldi_egs(kaldi, corpus, tree, lattices, out, constrained, pruning="cat", options="", stride=3):
    """As get_egs.sh makes them, of the first utterances."""
    ivectors = "--online-ivectors=scp:train/ivector_online.scp --online-ivector-period=10"
    kaldi(
        f"""set -e
        head -{UTTERANCES} train/feats.scp > {out}/feats.scp
        gunzip -c {lattices}/lat.1.gz | lattice-copy --include={out}/feats.scp ark:- ark:{out}/lattices
        cat {out}/lattices | {pruning} |
          lattice-align-phones --replace-output-symbols=true {lattices}/final.mdl ark:- ark:- |
          chain-get-supervision --lattice-input=true --frame-subsampling-factor={stride} --left-tolerance=5 \\
            --right-tolerance=5 --convert-to-pdfs={str(constrained).lower()} {options} \\
            {tree}/tree {out}/0.trans_mdl ark:- ark:{out}/supervision
        nnet3-chain-get-egs --frame-subsampling-factor={stride} --num-frames=140,100,160 \\
          --left-context=40 --right-context=40 {ivectors * (corpus / "train/ivector_period").exists()} \\
          {f"--transition-model={out}/0.trans_mdl" * (not constrained)} \\
          {out}/normalization.fst scp:{out}/feats.scp ark:{out}/supervision ark:{out}/egs""",
        cwd=corpus,
    )


def kaldi_objective(kaldi, model, out):
    done = kaldi(
        f"nnet3-chain-compute-prob --leaky-hmm-coefficient=0.1 'nnet3-copy {model} - |' den.fst"
        " 'ark:nnet3-chain-merge-egs --minibatch-size=1:64 ark:egs ark:- |'",
        cwd=out,
    )
    return float(re.search(r"log-probability for 'output' is (\S+)", done.stderr)[1])


def our_objective(network, settings, lattices, out, stride=3):
    """On the features of Kaldi's examples, with our own graphs and our own numerators for the same frames."""
    training, pdfs = ChainTraining(ChainSettings.parse(settings)), network.dims["output"]
    graphs = training.make_shared_graphs(lambda name: open_folder(out / name), lambda event: None).folder
    source = training.source(TargetTable(str(lattices), pdfs, stride))
    utterances = {key: own for (key, own), _ in zip(source.read(), range(4 * UTTERANCES), strict=False)}
    objective = Chain(load_denominator(graphs, pdfs), Coefficients(xent_regularize=0))
    by_length = defaultdict(list)
    weighter = ChunkWeighter(load_acceptor(graphs.url_of("normalization.fst")), source.constrained)
    for key, example in read_table(out / "egs", read_example):
        (name, _, start), frames = key.rpartition("-"), example.supervision.frames
        numerator = source.numerators(utterances[name], weighter)(int(start) // stride, frames)
        trellis, weights = chain_records.decode(chain_records.encode(numerator, np.ones(frames)))
        inputs = cegs.example_inputs(example, network, input_span(network.context(), frames, stride))
        by_length[frames].append((inputs, trellis, weights))
    assert sum(map(len, by_length.values())) >= UTTERANCES * 0.8
    with (ops := CpuBackend()).active():
        executor = Executor(network, ops)
        for chunks in by_length.values():
            executor.run(cegs.merge_chunks(chunks, stride, (0, 0), False), objective)
        totals = executor.take_totals(objective)
    return totals["objective"] / totals["weight"]


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize(("name", "model"), [("an4", "chain/final.mdl"), ("mboshi", "kaldi.mdl")])
def test_a_trained_model_gets_kaldis_objective(kaldi, corpora, tmp_path, name, model, constrained):
    corpus = corpora / name
    kaldi_graphs(kaldi, corpus / "tree", tmp_path)
    kaldi_egs(kaldi, corpus, corpus / "tree", corpus / "lats", tmp_path, constrained)
    expected, network = kaldi_objective(kaldi, corpus / model, tmp_path), load_model(corpus / model).network
    settings = {"tree-dir": str(corpus / "tree"), "constrained": constrained}
    found = our_objective(network, settings, corpus / "lats", tmp_path)
    print("objectives", expected, found)
    assert found == pytest.approx(expected, abs=1e-4)

    on_theirs = ChainTraining(ChainSettings.parse({"chain-dir": str(tmp_path)}))
    for backend in (CpuBackend, Backend) if name == "an4" else (CpuBackend,):
        scores = on_theirs.evaluate_cegs(network, backend(), str(tmp_path / "egs"))
        print("on cegs", scores["objective"])
        assert scores["objective"] == pytest.approx(expected, abs=1e-4)


def random_model(pdfs, path):
    """Its outputs favour no path, so every path that is allowed or missing shows in the objective."""
    network = network_from_text(
        "input dim=20 name=ivector\ninput dim=40 name=input\n"
        "no-op-component name=small input=Append(Scale(0.05,input),ReplaceIndex(ivector,t,0))\n"
        f"output-layer name=output include-log-softmax=false dim={pdfs} param-stddev=0.2"
    )
    save_model(Model(network), path)
    return network


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize(
    ("settings", "lm_options", "pruning", "options"),
    [
        (
            {"left-tolerance": 1, "right-tolerance": 8, "phone-lm-extra-states": 50},
            "--num-extra-lm-states=50",
            "cat",
            "--left-tolerance=1 --right-tolerance=8",
        ),
        (
            {"lattice-beam": 0.5, "phone-lm-order": 2, "phone-lm-unpruned-order": 1},
            "--ngram-order=2 --no-prune-ngram-order=1 --num-extra-lm-states=2000",
            "lattice-prune --acoustic-scale=0.1 --beam=0.5 ark:- ark:-",
            "",
        ),
    ],
)
def test_options_mean_what_kaldis_do(
    kaldi, corpora, tmp_path, settings, lm_options, pruning, options, constrained
):
    tree, lattices = corpora / "an4/tree", corpora / "an4/lats"
    kaldi_graphs(kaldi, tree, tmp_path, lm_options)
    kaldi_egs(kaldi, corpora / "an4", tree, lattices, tmp_path, constrained, pruning, options)
    network = random_model(192, tmp_path / "raw")
    found = our_objective(
        network, {"tree-dir": str(tree), "constrained": constrained, **settings}, lattices, tmp_path
    )
    assert found == pytest.approx(kaldi_objective(kaldi, tmp_path / "raw", tmp_path), abs=1e-4)


@pytest.mark.parametrize("constrained", [True, False])
def test_a_triphone_tree_with_three_states_a_phone(kaldi, corpora, tmp_path, constrained):
    """It has the GMM's topology, whose phones last three frames or more, so it runs at the full rate."""
    corpus, tree = corpora / "an4", tmp_path / "tree"
    tree.mkdir()
    triphone_gmm(kaldi, corpus, tree)
    kaldi_graphs(kaldi, tree, tmp_path)
    kaldi_egs(kaldi, corpus, tree, corpus / "lats", tmp_path, constrained, stride=1)
    network = random_model(load_transition_model(tree / "final.mdl").pdf_count, tmp_path / "raw")
    settings = {"tree-dir": str(tree), "constrained": constrained}
    found = our_objective(network, settings, corpus / "lats", tmp_path, stride=1)
    assert found == pytest.approx(kaldi_objective(kaldi, tmp_path / "raw", tmp_path), abs=1e-4)
