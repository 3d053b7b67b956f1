"""What the contract suite leaves out: training against Kaldi's, masks, files and older tokens."""

import io

import numpy as np
import pytest

from components.backends.arguments import Control
from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.formats.files import load_model, model_bytes, network_from_text, save_model
from components.formats.nnet3 import Model
from components.layers.base.component import TYPES
from components.objectives.outputs import KeepOutput
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from components.steps.call import Mode
from components.training.trainer import StepSettings
from storage.errors import InputError
from storage.kaldi.wire import Reader, Writer
from tests.components import support
from tests.components.examples import (
    EXAMPLES,
    assert_same_dump,
    config_around,
    network_around,
    parse,
    read_only_matrix,
)


def classifier_around(example):
    """With more classes than natural gradient's rank, or rounding would choose its weakest directions."""
    config = config_around(example, outputs=60)
    closing = "component name=soft type=LogSoftmaxComponent dim=60\ncomponent-node name=soft component=soft"
    return network_from_text(f"{config.replace('input=above', 'input=soft')}\n{closing} input=above")


def alone(example):
    dim = network_from_text(config_around(example)).components["it"].input_dim
    return network_from_text(
        f"input-node name=input dim={dim}\ncomponent name=it type={example}\n"
        "component-node name=it component=it input=input\noutput-node name=output input=it"
    )


@pytest.mark.parametrize(
    "example",
    [
        "BlockAffineComponent input-dim=12 output-dim=9 num-blocks=3 l2-regularize=0.01 max-change=0.05",
        "ElementwiseProductComponent input-dim=12 output-dim=4",
        "FixedBiasComponent dim=6",
        "FixedScaleComponent dim=6",
        "NaturalGradientPerElementScaleComponent dim=24 param-stddev=0.3",
        "NaturalGradientPerElementScaleComponent dim=1",
        "NormalizeComponent dim=12 target-rms=0.5",
        "NormalizeComponent dim=12 block-dim=4 add-log-stddev=true",
        "PerElementOffsetComponent dim=48 learning-rate-factor=0.5",
        "PerElementOffsetComponent dim=12 block-dim=4",
        "PerElementOffsetComponent dim=12 use-natural-gradient=false",
        "PerElementScaleComponent dim=6 l2-regularize=0.01",
        "PermuteComponent column-map=2,0,1,5,3,4",
        "PnormComponent input-dim=12 output-dim=4",
        "ScaleAndOffsetComponent dim=48 max-change=0.02",
        "ScaleAndOffsetComponent dim=24 block-dim=8 rank=3",
        "ScaleAndOffsetComponent dim=6 use-natural-gradient=false",
        "SoftmaxComponent dim=6",
        "SumGroupComponent sizes=1,3,2",
        "ParametricReluComponent dim=6 beta=0.3 alpha-learn-rate-coef=0.5 beta-learn-rate-coef=2",
    ],
)
def test_sixteen_updates_match_nnet3_train(kaldi, tmp_path, example):
    network, rate = classifier_around(example), 0.002
    batches = support.kaldi_egs(kaldi, tmp_path, network, 16)
    save_model(Model(network), tmp_path / "0.raw")
    kaldi(
        f"nnet3-train --use-gpu=no 'nnet3-copy --learning-rate={rate} 0.raw - |' ark:egs 1.raw", cwd=tmp_path
    )
    expected = load_model(tmp_path / "1.raw").network.weights.parameters - network.weights.parameters
    ours = support.change(support.train(network, batches, CpuBackend(), StepSettings(rate), debug=True))
    for name in ["below", "above", *["it"] * bool(network.components["it"].update_rules())]:
        error = support.relative_error(*(network.parameters_of(name, each) for each in (ours, expected)))
        print("relative error", error)
        assert error < 1e-4, name


class HalfPrecision(Backend):
    """Activations narrower than the parameters, as on a GPU with bfloat16."""

    def __init__(self):
        super().__init__()
        self.activation_dtype = np.dtype(np.float16)


@pytest.mark.parametrize("example", EXAMPLES)
def test_activations_may_be_narrower_than_parameters(example):
    network = network_around(example)
    batches = [support.random_batch(network, np.random.default_rng(0))]
    narrow, wide = (support.train(network, batches, ops, debug=True) for ops in (HalfPrecision(), Backend()))
    assert 0 < support.relative_error(support.change(narrow), support.change(wide)) < 0.01


def masks(example, size=2000, frames=12, mode=Mode.TRAIN, stride=1, **controls):
    """What the component makes of ones, as (time, batch, dim)."""
    network = alone(example)
    executor = Executor(network, CpuBackend(), debug=True)
    executor.set_controls({Control[name.upper()]: value for name, value in controls.items()})
    ones = np.ones(((frames - 1) * stride + 1, size, network.dims["input"]), np.float32)
    return executor.run(Minibatch(size, frames, stride, {"input": ones}), KeepOutput(), mode).fetch()


def kaldi_masks(kaldi, folder, example, size, frames):
    """Kaldi's masks: with a one-hot input for every frame, they are the gradient of the weights below."""
    dim = alone(example).dims["input"]
    shape = f"input-dim={size * frames} output-dim={dim}"
    network = network_from_text(f"""
        input-node name=input dim={size * frames}
        component name=probe type=AffineComponent {shape} param-stddev=0 learning-rate=1
        component-node name=probe component=probe input=input
        component name=it type={example}
        component-node name=it component=it input=probe
        component name=sum type=SumGroupComponent sizes={dim}
        component-node name=sum component=sum input=it
        output-node name=output input=sum""")
    save_model(Model(network), folder / "0.raw")
    identity = np.eye(size * frames, dtype=np.float32).reshape(size, frames, -1)
    support.write_ark(folder / "feats", {f"u{index:04}": each for index, each in enumerate(identity)})
    (folder / "post").write_text("".join(f"u{index:04} {'[ 0 1 ] ' * frames}\n" for index in range(size)))
    kaldi(
        f"nnet3-get-egs --num-pdfs=1 --num-frames={frames} --compress=false ark:feats ark:post ark:- |"
        f" nnet3-merge-egs --minibatch-size={size} ark:- ark:- |"
        " nnet3-train --use-gpu=no --max-param-change=0 0.raw ark:- 1.raw",
        cwd=folder,
    )
    linear = load_model(folder / "1.raw").network.components["probe"].linear
    return linear.reshape(dim, size, frames).transpose(2, 1, 0)


def traits(mask):
    """For each sequence: its mean, mean square and first frame, and how it changes in time and columns."""
    changes = [abs(np.roll(mask, lag, axis) - mask) for axis in (0, 2) for lag in (1, 2, 4)]
    return np.array([each.mean(axis=(0, 2)) for each in (mask, mask**2, mask[:1], *changes)])


@pytest.mark.parametrize(
    "example",
    [
        "DropoutComponent dim=8 dropout-proportion=0.3",
        "DropoutComponent dim=8 dropout-proportion=0.3 dropout-per-frame=true",
        "GeneralDropoutComponent dim=8 dropout-proportion=0.3 block-dim=4",
        "GeneralDropoutComponent dim=8 dropout-proportion=0.3 time-period=3 continuous=true",
        "GeneralDropoutComponent dim=40 specaugment-max-proportion=0.5",
        "GeneralDropoutComponent dim=40 specaugment-max-proportion=0.5 specaugment-max-regions=3",
        "SpecAugmentTimeMaskComponent dim=2 zeroed-proportion=0.3 time-mask-max-frames=3",
    ],
)
def test_masks_are_distributed_as_kaldis(kaldi, tmp_path, example):
    theirs, ours = traits(kaldi_masks(kaldi, tmp_path, example, 250, 8)), traits(masks(example, frames=8))
    standard_error = ours.std(axis=1) * (1 / 250 + 1 / 2000) ** 0.5
    assert (abs(ours.mean(axis=1) - theirs.mean(axis=1)) <= 4 * standard_error + 1e-6).all()


def test_dropout_follows_the_schedule():
    example = "DropoutComponent dim=8 dropout-proportion=0.1"
    assert masks(example, dropout=0.6).mean() == pytest.approx(0.4, abs=0.01)
    assert (masks(example, dropout=0.0) == 1).all()
    np.testing.assert_allclose(masks(example, mode=Mode.TEST), 0.9)
    by_period = "GeneralDropoutComponent dim=8 dropout-proportion=0.1 time-period=2"
    assert (masks(by_period, dropout=0.6) == 0).mean() == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize(
    "example",
    ["GeneralDropoutComponent dim=8 specaugment-max-proportion=0.5", "SpecAugmentTimeMaskComponent dim=8"],
)
def test_spec_augment_follows_the_seed_and_not_the_schedule(example):
    assert (masks(example, dropout=0.0) == masks(example, dropout=0.5)).all()
    assert (masks(example, seed=1) != masks(example, seed=2)).any()
    assert (masks(example, mode=Mode.TEST) == 1).all()


def test_a_time_period_counts_input_frames():
    mask = masks("GeneralDropoutComponent dim=8 time-period=6", frames=4, stride=3)
    assert (mask[0] == mask[1]).all() and (mask[2] == mask[3]).all() and (mask[1] != mask[2]).any()


@pytest.mark.parametrize(
    "example", ["NormalizeComponent dim=4 add-log-stddev=true", "PnormComponent input-dim=4 output-dim=2"]
)
def test_a_frame_of_zeros_has_a_finite_derivative(example):
    network = classifier_around(example)
    network.components["below"].parameters[:] = 0
    trainer = support.train(network, [support.random_batch(network, np.random.default_rng(0))], CpuBackend())
    assert np.isfinite(trainer.table.gradient).all()


@pytest.mark.parametrize(
    ("kind", "key", "expected"),
    [
        ("FixedScaleComponent", "scales", [2, 3]),
        ("FixedBiasComponent", "bias", [3, 4]),
        ("PerElementScaleComponent", "vector", [2, 3]),
        ("NaturalGradientPerElementScaleComponent", "scales", [2, 3]),
        ("PerElementOffsetComponent", "vector", [3, 4]),
    ],
)
def test_vectors_come_from_files(tmp_path, kind, key, expected):
    (tmp_path / "v").write_text("[ 2 3 ]\n")
    output = support.compute_utterance(alone(f"{kind} {key}={tmp_path / 'v'}"), np.ones((1, 2), np.float32))
    assert output.tolist() == [expected]
    (tmp_path / "v").write_text("[ 2 nan ]\n")
    with pytest.raises(InputError, match="NaN"):
        alone(f"{kind} {key}={tmp_path / 'v'}")


RATE = "<LearningRate> 0.001"
AFFINE = f"{RATE} <LinearParams> [ 1 2\n 3 4 ] <BiasParams> [ 5 6 ]"
OLD_FORMS = {
    "TdnnComponent": f"{RATE} <TimeOffsets> [ 0 ] <LinearParams> [ 1 2\n 3 4 ] <BiasParams> [ ]"
    " <OrthonormalConstraint> 0 <UseNaturalGradient> T <NumSamplesHistory> 2000 <Alpha> 3 <RankInOut> 1 1",
    "AffineComponent": f"{AFFINE} <IsGradient> F",
    "BlockAffineComponent": f"{RATE} <NumBlocks> 2 <LinearParams> [ 1\n 3 ] <BiasParams> [ 5 6 ]"
    " <IsGradient> F",
    "NaturalGradientAffineComponent": f"{AFFINE} <RankIn> 1 <RankOut> 1 <UpdatePeriod> 4"
    " <NumSamplesHistory> 2000 <Alpha> 4 <MaxChangePerSample> 0.075 <IsGradient> F <UpdateCount> 1"
    " <ActiveScalingCount> 2 <MaxChangeScaleStats> 3",
    "NaturalGradientPerElementScaleComponent": f"<IsGradient> T {RATE} <Params> [ 1 2 ] <IsGradient> T"
    " <Rank> 8 <UpdatePeriod> 10 <NumSamplesHistory> 2000 <Alpha> 4 <MaxChangePerMinibatch> 0.5",
    "PerElementOffsetComponent": f"{RATE} <Offsets> [ 1 2 ] <IsGradient> F",
    "PerElementScaleComponent": f"{RATE} <Params> [ 1 2 ] <IsGradient> F",
    "DropoutComponent": "<Dim> 2 <DropoutProportion> 0.25",
    "NormalizeComponent": "<Dim> 2 <TargetRms> 0.5 <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0",
    "NoOpComponent": "<Dim> 2 <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0",
    "RectifiedLinearComponent": "<Dim> 2 <ValueAvg> [ 1 2 ] <DerivAvg> [ 0.5 0.25 ] <Count> 8",
}


@pytest.mark.parametrize("kind", OLD_FORMS)
def test_older_tokens_are_read_as_kaldi_reads_them(kaldi, tmp_path, kind):
    (tmp_path / "old").write_text(
        "<Nnet3> \ninput-node name=input dim=2\ncomponent-node name=it component=it input=input\n"
        "output-node name=output input=it objective=linear\n\n"
        f"<NumComponents> 1 <ComponentName> it <{kind}> {OLD_FORMS[kind]} </{kind}> </Nnet3> "
    )
    ours = model_bytes(load_model(tmp_path / "old"), binary=False).decode()
    assert_same_dump(ours, kaldi("nnet3-copy --binary=false old -", cwd=tmp_path).stdout)


def test_an_early_column_map_is_a_vector_of_floats():
    stream = io.BytesIO()
    writer = Writer(stream, binary=True)
    writer.token("<ColumnMap>")
    writer.vector([1.0, 0.0, 0.0])
    writer.token("</PermuteComponent>")
    assert TYPES["PermuteComponent"].read(Reader(io.BytesIO(stream.getvalue()), True)).column_map == (1, 0, 2)


PARAMETRIC = """
input-node name=input dim=3
component name=p type=ParametricReluComponent dim={dim} alpha-learn-rate-coef=0.5 {options}
component-node name=n component=p input={source}
output-node name=output input=n
"""


def parametric(dim=3, source="input", options=""):
    network = network_from_text(PARAMETRIC.format(dim=dim, source=source, options=options))
    network.components["p"].parameters[:] = np.random.default_rng(0).standard_normal((2, dim))
    return network


@pytest.mark.parametrize(
    ("dim", "source", "options"),
    [
        (3, "input", ""),
        (6, "Append(Offset(input,-1),input)", "momentum=0.9 max-change=0.5"),
        (3, "input", "momentum=0"),
    ],
)
def test_parametric_relu_passes_through_stock_kaldi(kaldi, tmp_path, dim, source, options):
    network = parametric(dim, source, options)
    save_model(Model(network), tmp_path / "ours")
    features = np.random.default_rng(1).standard_normal((9, 3), np.float32)
    support.write_ark(tmp_path / "in", {"u": features})
    kaldi("nnet3-copy ours copy && nnet3-compute --use-gpu=no ours ark:in ark:out", cwd=tmp_path)
    expected = read_only_matrix(tmp_path / "out")
    np.testing.assert_array_equal(support.compute_utterance(network, features), expected)
    again = load_model(tmp_path / "copy").network
    assert again.nodes == network.nodes and list(again.components) == ["p"]
    assert again.components["p"].info() == network.components["p"].info()
    np.testing.assert_array_equal(again.weights.parameters, network.weights.parameters)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"Scale(-1.0, n.negative)", b"Scale(-2.0, n.negative)"),
        (b"output input=n ", b"output input=Sum(n, n.positive) "),
    ],
)
def test_a_changed_stock_form_stays_as_it_is(old, new):
    text = model_bytes(Model(parametric()), binary=False)
    assert old in text
    changed = text.replace(old, new)
    assert model_bytes(parse(changed), binary=False) == changed


def test_a_name_that_the_stock_form_needs_is_refused():
    config = PARAMETRIC.format(dim=3, source="input", options="") + "output-node name=n.alpha input=n"
    with pytest.raises(InputError, match=r"n\.alpha is needed"):
        model_bytes(Model(network_from_text(config)))
