"""Config settings for every component type. The contract suite runs on each entry."""

import io
import re

import numpy as np

from components.formats.files import network_from_text, parse_model
from components.layers.base.component import TYPES
from components.layers.base.options import Options
from storage.kaldi.tables import read_table
from storage.kaldi.wire import Reader
from tests.components.support import randomize

EXAMPLES = [
    "AffineComponent input-dim=7 output-dim=5 max-change=0.5 orthonormal-constraint=1",
    "BatchNormComponent dim=6 target-rms=0.5",
    "BatchNormComponent dim=6 block-dim=3 epsilon=0.01",
    "BlockAffineComponent input-dim=6 output-dim=9 num-blocks=3 bias-mean=0.5 max-change=0.75",
    "DropoutComponent dim=6 dropout-proportion=0.25",
    "DropoutComponent dim=6 dropout-proportion=0.25 dropout-per-frame=true",
    "ElementwiseProductComponent input-dim=6 output-dim=3",
    "ElementwiseProductComponent input-dim=8 output-dim=2",
    "FixedAffineComponent input-dim=7 output-dim=5",
    "FixedBiasComponent dim=6",
    "FixedScaleComponent dim=6",
    "FixedScaleComponent dim=6 scale=0.5",
    "GeneralDropoutComponent dim=6 block-dim=3 time-period=2",
    "GeneralDropoutComponent dim=12 specaugment-max-proportion=0.5 specaugment-max-regions=3",
    "GeneralDropoutComponent dim=6 dropout-proportion=0.3",
    "GeneralDropoutComponent dim=6 dropout-proportion=0.3 continuous=true",
    "LinearComponent input-dim=7 output-dim=9 l2-regularize=0.01 orthonormal-constraint=-1 update-period=2",
    "LogSoftmaxComponent dim=70",
    "NaturalGradientAffineComponent input-dim=7 output-dim=5 learning-rate-factor=0.5 bias-mean=1 rank-in=3",
    "NaturalGradientAffineComponent input-dim=3 output-dim=1",
    "NaturalGradientPerElementScaleComponent dim=6 param-stddev=0.3 rank=2 update-period=2 alpha=2",
    "NoOpComponent dim=6",
    "NormalizeComponent dim=6 target-rms=0.5",
    "NormalizeComponent input-dim=6 block-dim=3 add-log-stddev=true",
    "ParametricReluComponent dim=6 beta=0.25 alpha-learn-rate-coef=0.5 beta-learn-rate-coef=2 momentum=0.5",
    "PerElementOffsetComponent dim=6 block-dim=3 param-stddev=0.3",
    "PerElementOffsetComponent dim=6 param-mean=1 use-natural-gradient=false",
    "PerElementScaleComponent dim=6 param-mean=0.5 param-stddev=0.3 l2-regularize=0.01",
    "PermuteComponent column-map=2,0,1,5,3,4",
    "PnormComponent input-dim=6 output-dim=2",
    "RectifiedLinearComponent dim=6",
    "RectifiedLinearComponent dim=6 block-dim=2",
    "ScaleAndOffsetComponent dim=6 max-change=0.75",
    "ScaleAndOffsetComponent dim=6 block-dim=3 rank=1",
    "SigmoidComponent dim=6",
    "SoftmaxComponent dim=6",
    "SpecAugmentTimeMaskComponent dim=6 zeroed-proportion=0.2 time-mask-max-frames=3",
    "SumGroupComponent sizes=1,3,2",
    "SumGroupComponent input-dim=6 output-dim=2",
    "TanhComponent dim=6",
    "TdnnComponent input-dim=7 output-dim=5 time-offsets=2,-1,0 alpha-in=2 rank-out=2",
    "TdnnComponent input-dim=7 output-dim=5 time-offsets=-3,0 use-bias=false use-natural-gradient=false",
]

PROTOTYPE = """<NnetProto>
<Splice> <InputDim> 4 <OutputDim> 16 <BuildVector> -2:2:2 1 </BuildVector>
<AddShift> <InputDim> 16 <OutputDim> 16 <InitParam> 0.25 <LearnRateCoef> 0.5
<Rescale> <InputDim> 16 <OutputDim> 16 <InitParam> 0.75
<AffineTransform> <InputDim> 16 <OutputDim> 12 <BiasMean> 0 <LearnRateCoef> 0.5 <MaxNorm> 0.4
<ParametricRelu> <InputDim> 12 <OutputDim> 12 <Beta> 0.25 <AlphaLearnRateCoef> 0.5 <BetaLearnRateCoef> 2
<LinearTransform> <InputDim> 12 <OutputDim> 9 <ParamStddev> 0.3 <LearnRateCoef> 0.75
<Dropout> <InputDim> 9 <OutputDim> 9 <DropoutRate> 0.25
<Tanh> <InputDim> 9 <OutputDim> 9
<AffineTransform> <InputDim> 9 <OutputDim> 7 <ParamStddev> 0.5 <BiasMean> 0 <BiasRange> 1
<Sigmoid> <InputDim> 7 <OutputDim> 7
<AffineTransform> <InputDim> 7 <OutputDim> 5 <ParamStddev> 1 <BiasMean> 0 <BiasLearnRateCoef> 0.1
<Softmax> <InputDim> 5 <OutputDim> 5
</NnetProto>
"""


def config_around(example, outputs=3):
    """The component between two affine layers, so that derivatives must pass through it."""
    kind = example.split()[0]
    component = TYPES[kind].from_config(Options(example), np.random.default_rng(0))
    return f"""
        input-node name=input dim=4
        component name=below type=AffineComponent input-dim=4 output-dim={component.input_dim}
        component-node name=below component=below input=input
        component name=it type={example}
        component-node name=it component=it input=below
        component name=above type=AffineComponent input-dim={component.output_dim} output-dim={outputs}
        component-node name=above component=above input=it
        output-node name=output input=above
    """


def network_around(example):
    return randomize(network_from_text(config_around(example)))


NUMBER = re.compile(r"(?<![\w.])-?\d+\.?\d*(?:e[-+]?\d+)?")


def assert_same_dump(ours, theirs, numbers=True):
    """Text models agree in every token, and in every number up to rounding."""
    assert NUMBER.sub("#", ours).split() == NUMBER.sub("#", theirs).split()
    if numbers:
        values = (np.array(NUMBER.findall(text), float) for text in (ours, theirs))
        np.testing.assert_allclose(*values, rtol=2e-5, atol=1e-6)


def read_only_matrix(path):
    """The one matrix of an ark."""
    ((_, matrix),) = read_table(path, Reader.matrix)
    return matrix


def parse(data):
    return parse_model(io.BytesIO(data))


def onnx_session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
