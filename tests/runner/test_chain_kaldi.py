"""Chain scoring and training against Kaldi's, on its own examples."""

import numpy as np
import pytest

from components.backends.chain_arguments import FRAME, PDF, Coefficients
from components.backends.chain_reference import numerator_pass
from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.formats.files import load_model, network_from_text, save_model
from components.formats.nnet3 import Model
from components.formats.supervision import read_example, read_supervision
from components.fst.reading import load_acceptor
from components.objectives.chain.normalization import ChunkWeighter
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.objectives.chain.objective import Chain
from components.training.trainer import StepSettings
from runner.data.cegs import read_minibatches
from runner.objectives.chain import ChainTraining
from runner.objectives.chain_settings import ChainSettings
from runner.targets.chain_sources import SupervisionTable
from runner.targets.chain_store import load_denominator
from storage.errors import InputError
from storage.io.locations import open_folder
from storage.kaldi.tables import read_table
from tests.components.support import change, relative_error, train

RATE, SIZE = 0.002, 8


@pytest.fixture(scope="module")
def chain_dir(corpora):
    return corpora / "an4/chain"


def evaluate(chain_dir, network=None, egs=None, backend=CpuBackend):
    network = network or load_model(chain_dir / "final.mdl").network
    objective = ChainTraining(ChainSettings.parse({"chain-dir": str(chain_dir)}))
    return objective.evaluate_cegs(network, backend(), str(egs or chain_dir / "dev.cegs"))


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
def test_kaldis_model_gets_kaldis_score(chain_dir, backend):
    expected = {"objective": -0.0585829, "xent": -0.771029, "weight": 2498}
    assert evaluate(chain_dir, backend=backend) == pytest.approx(expected, abs=1e-5)


def test_text_examples_score_the_same(kaldi, chain_dir, tmp_path):
    kaldi(f"nnet3-chain-subset-egs --n=6 ark:{chain_dir}/dev.cegs ark:some", cwd=tmp_path)
    kaldi("nnet3-chain-copy-egs ark:some ark,t:text", cwd=tmp_path)
    expected = evaluate(chain_dir, egs=tmp_path / "some")
    assert evaluate(chain_dir, egs=tmp_path / "text") == pytest.approx(expected, abs=1e-4)


def test_unusable_examples_name_the_cause(kaldi, chain_dir, tmp_path):
    kaldi(f"nnet3-chain-merge-egs --minibatch-size=4 ark:{chain_dir}/dev.cegs ark:merged", cwd=tmp_path)
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes((chain_dir / "dev.cegs").read_bytes()[:20000])
    for name, cause in [("merged", "merged minibatch of 4"), ("empty", "no examples"), ("cut", "cut short")]:
        with pytest.raises(InputError, match=cause):
            evaluate(chain_dir, egs=tmp_path / name)
    output = "output-layer name=output include-log-softmax=false"
    for text, cause in [
        (f"input dim=40 name=input\n{output} dim=200", "has 192 pdfs and the network's output has 200"),
        (f"input dim=13 name=input\n{output} dim=192", "dimension 40, and the network takes 13"),
        (f"input dim=40 name=input\n{output} dim=192 input=Offset(input,-90)", "network needs -90 to"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluate(chain_dir, network_from_text(text))


def test_a_network_needs_no_xent_branch_and_must_be_finite(chain_dir):
    network = network_from_text(
        "input dim=40 name=input\noutput-layer name=output include-log-softmax=false dim=192"
    )
    result = evaluate(chain_dir, network)
    assert result["objective"] < -0.5 and result["xent"] == 0
    network.weights.parameters[0] = np.nan
    with pytest.raises(InputError, match="not finite"):
        evaluate(chain_dir, network)


def network_for(nonlinearity, natural, output_stddev):
    """Offsets of 1 before offsets of 3, as in the recipes, so that subsampling leaves gaps."""
    shared = "max-change=0.75 l2-regularize=0.01"
    affine = f"type={'NaturalGradient' * natural}AffineComponent {shared}"
    tdnn = f"type=TdnnComponent use-natural-gradient={natural} {shared}"
    output = f"{affine} input-dim=64 output-dim=192 param-stddev={output_stddev} bias-stddev=0"
    spliced = "Append(Offset(b0,-1),b0,Offset(b0,1),ReplaceIndex(ivector,t,0))"
    components = {
        "b0": ("type=BatchNormComponent dim=40", "input"),
        "a1": (f"{affine} input-dim=140 output-dim=64", spliced),
        "n1": (f"type={nonlinearity} dim=64", "a1"),
        "b1": ("type=BatchNormComponent dim=64", "n1"),
    }
    for layer, step in [(2, 1), (3, 0), (4, 3)]:
        below = "b1" if layer == 2 else f"s{layer - 1}"
        left, right = (f"-{step},0", f"0,{step}") if step else ("0", "0")
        components |= {
            f"l{layer}": (f"{tdnn} input-dim=64 output-dim=24 time-offsets={left} use-bias=false", below),
            f"a{layer}": (f"{tdnn} input-dim=24 output-dim=64 time-offsets={right}", f"l{layer}"),
            f"n{layer}": (f"type={nonlinearity} dim=64", f"a{layer}"),
            f"b{layer}": ("type=BatchNormComponent dim=64", f"n{layer}"),
            f"s{layer}": ("type=NoOpComponent dim=64", f"Sum(Scale(0.66,{below}),b{layer})"),
        }
    components |= {
        "chain": (output, "s4"),
        "xent": (f"{output} learning-rate-factor=5", "s4"),
        "soft": ("type=LogSoftmaxComponent dim=192", "xent"),
    }
    lines = ["input-node name=ivector dim=20", "input-node name=input dim=40"]
    for name, (settings, source) in components.items():
        lines += [
            f"component name={name} {settings}",
            f"component-node name={name} component={name} input={source}",
        ]
    lines += ["output-node name=output input=chain", "output-node name=output-xent input=soft"]
    return network_from_text("\n".join(lines))


@pytest.mark.parametrize("natural", [True, False])
@pytest.mark.parametrize(
    ("nonlinearity", "output_stddev", "steps", "tolerance"),
    [("RectifiedLinearComponent", 0.1, 1, 1e-4), ("TanhComponent", 0.02, 20, 1e-3)],
)
def test_updates_match(kaldi, chain_dir, tmp_path, natural, nonlinearity, output_stddev, steps, tolerance):
    """From a zero output layer, natural gradient amplifies rounding: Kaldi differs from itself by 1.5e-3."""
    network = network_for(nonlinearity, natural, output_stddev)
    save_model(Model(network), tmp_path / "0.raw")
    (tmp_path / "egs").write_bytes(3 * (chain_dir / "dev.cegs").read_bytes())
    kaldi(f"nnet3-chain-merge-egs --minibatch-size={SIZE} ark:egs ark,scp:merged,merged.scp", cwd=tmp_path)
    kaldi(
        "nnet3-chain-train --use-gpu=no --leaky-hmm-coefficient=0.1 --xent-regularize=0.1"
        " --l2-regularize=0.0005 --apply-deriv-weights=true"
        f" 'nnet3-copy --learning-rate={RATE} 0.raw - |' {chain_dir}/den.fst"
        f" 'scp:head -{steps} merged.scp |' 1.raw",
        cwd=tmp_path,
    )
    expected = load_model(tmp_path / "1.raw").network.weights.parameters - network.weights.parameters
    objective = Chain(load_denominator(open_folder(chain_dir), 192), Coefficients(output_l2=0.0005))
    batches = read_minibatches(
        str(tmp_path / "egs"), network, objective.outputs, SIZE, derivative_weights=True
    )
    batches = list(batches)[:steps]
    assert steps == 1 or any((batch.supervision.derivative_weights < 1).any() for batch in batches)
    for backend in (Backend, CpuBackend):
        error = relative_error(
            change(train(network, batches, backend(), StepSettings(RATE), objective)), expected
        )
        print("relative error", error)
        assert error < tolerance


def log_probabilities(trellis):
    """Under a few sets of random outputs, which tell different weighted sets of paths apart."""
    numerators = merge_numerators([trellis] * 3, trellis.frames)
    outputs = 2 * np.random.default_rng(0).standard_normal((3, trellis.frames, 192))
    scores = outputs[numerators.sequence_of_arc(), numerators.arcs[:, FRAME], numerators.arcs[:, PDF]]
    return numerator_pass(np, numerators, scores)[0]


def test_chunk_numerators_are_kaldis(kaldi, corpora, chain_dir, tmp_path):
    source = corpora / "an4/dev/supervision.ark.gz"
    kaldi(
        "nnet3-chain-get-egs --frame-subsampling-factor=3 --num-frames=140,100,160 scp:dev/feats.scp"
        f" 'ark:gunzip -c {source} |' ark:{tmp_path}/cut",
        cwd=corpora / "an4",
    )
    kaldi(f"nnet3-chain-normalize-egs {chain_dir}/normalization.fst ark:cut ark:normalized", cwd=tmp_path)
    expected = dict(read_table(tmp_path / "normalized", read_example))
    whole = dict(read_table(source, read_supervision))
    weighter, outcomes = (
        ChunkWeighter(load_acceptor(chain_dir / "normalization.fst"), True),
        [],
    )
    for key, example in read_table(tmp_path / "cut", read_example):
        utterance, _, start = key.rpartition("-")
        make = SupervisionTable(None).numerators(whole[utterance], weighter)
        ours = make(int(start) // 3, example.supervision.frames)
        outcomes.append(ours is not None)
        if ours:
            theirs = Trellis.from_supervision(expected[key].supervision)
            # Both round each arc's weight to 1/1024.
            np.testing.assert_allclose(log_probabilities(ours), log_probabilities(theirs), atol=0.01)
        else:  # Kaldi drops it, or keeps it with no weights
            assert key not in expected or not expected[key].supervision.fst.costs.any()
    assert outcomes.count(True) > 100 and outcomes.count(False) > 10
