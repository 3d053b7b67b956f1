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
    "BackpropTruncationComponent dim=6 scale=0.8 zeroing-interval=5 recurrence-interval=2",
    "BatchNormComponent dim=6 target-rms=0.5",
    "BatchNormComponent dim=6 block-dim=3 epsilon=0.01",
    "BlockAffineComponent input-dim=6 output-dim=9 num-blocks=3 bias-mean=0.5 max-change=0.75",
    "DropoutComponent dim=6 dropout-proportion=0.25",
    "DropoutComponent dim=6 dropout-proportion=0.25 dropout-per-frame=true",
    "DropoutMaskComponent output-dim=3 dropout-proportion=0.25",
    "DropoutMaskComponent output-dim=5 dropout-proportion=0.25 continuous=true",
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
    "GruNonlinearityComponent cell-dim=4 max-change=0.75 self-repair-scale=0",
    "GruNonlinearityComponent cell-dim=5 recurrent-dim=3 rank-in=2 update-period=2",
    "LinearComponent input-dim=7 output-dim=9 l2-regularize=0.01 orthonormal-constraint=-1 update-period=2",
    "LogSoftmaxComponent dim=70",
    "LstmNonlinearityComponent cell-dim=5 self-repair-scale=0 l2-regularize=0.01",
    "LstmNonlinearityComponent cell-dim=4 self-repair-scale=0 use-dropout=true",
    "NaturalGradientAffineComponent input-dim=7 output-dim=5 learning-rate-factor=0.5 bias-mean=1 rank-in=3",
    "NaturalGradientAffineComponent input-dim=3 output-dim=1",
    "NaturalGradientPerElementScaleComponent dim=6 param-stddev=0.3 rank=2 update-period=2 alpha=2",
    "NoOpComponent dim=6",
    "NormalizeComponent dim=6 target-rms=0.5",
    "NormalizeComponent input-dim=6 block-dim=3 add-log-stddev=true",
    "OutputGruNonlinearityComponent cell-dim=5 rank=2 param-mean=0.5 self-repair-scale=0",
    "ParametricReluComponent dim=6 beta=0.25 alpha-learn-rate-coef=0.5 beta-learn-rate-coef=2 momentum=0.5",
    "PerElementOffsetComponent dim=6 block-dim=3 param-stddev=0.3",
    "PerElementOffsetComponent dim=6 param-mean=1 use-natural-gradient=false",
    "PerElementScaleComponent dim=6 param-mean=0.5 param-stddev=0.3 l2-regularize=0.01",
    "PermuteComponent column-map=2,0,1,5,3,4",
    "PnormComponent input-dim=6 output-dim=2",
    "RectifiedLinearComponent dim=6",
    "RectifiedLinearComponent dim=6 block-dim=2",
    "RestrictedAttentionComponent num-heads=2 key-dim=3 value-dim=4 num-left-inputs=2 num-right-inputs=1",
    "RestrictedAttentionComponent key-dim=2 value-dim=3 num-left-inputs=2 num-right-inputs=2 time-stride=2"
    " num-left-inputs-required=1 num-right-inputs-required=0 output-context=false key-scale=0.5",
    "ScaleAndOffsetComponent dim=6 max-change=0.75",
    "ScaleAndOffsetComponent dim=6 block-dim=3 rank=1",
    "SigmoidComponent dim=6",
    "SoftmaxComponent dim=6",
    "SpecAugmentTimeMaskComponent dim=6 zeroed-proportion=0.2 time-mask-max-frames=3",
    "StatisticsExtractionComponent input-dim=3 output-period=3",
    "StatisticsExtractionComponent input-dim=3 include-variance=false",
    "StatisticsPoolingComponent input-dim=7 left-context=3 right-context=2 output-stddevs=true"
    " num-log-count-features=2",
    "StatisticsPoolingComponent input-dim=7 left-context=0 right-context=4",
    "SumBlockComponent input-dim=6 output-dim=2 scale=0.5",
    "SumGroupComponent sizes=1,3,2",
    "SumGroupComponent input-dim=6 output-dim=2",
    "TanhComponent dim=6",
    "TdnnComponent input-dim=7 output-dim=5 time-offsets=2,-1,0 alpha-in=2 rank-out=2",
    "TdnnComponent input-dim=7 output-dim=5 time-offsets=-3,0 use-bias=false use-natural-gradient=false",
    "TimeHeightConvolutionComponent num-filters-in=2 num-filters-out=12 height-in=5 height-out=5"
    " time-offsets=-1,0,1 height-offsets=-1,0,1 bias-stddev=0.5",
    "TimeHeightConvolutionComponent num-filters-in=4 num-filters-out=7 height-in=6 height-out=3"
    " height-subsample-out=2 offsets=0,0;-2,1;0,-1;0,1;1,0"
    " required-time-offsets=0 num-minibatches-history=3 rank-in=4",
    "TimeHeightConvolutionComponent num-filters-in=1 num-filters-out=1 height-in=4 height-out=3"
    " init-unit=true time-offsets=0 height-offsets=0,1 use-natural-gradient=false",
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
    dim, read, given, before, passed = component.input_dim, "below", "it", "", component.output_dim
    if kind == "StatisticsPoolingComponent":
        dim, read, before = 3, "before", "StatisticsExtractionComponent input-dim=3"
    elif kind == "DropoutMaskComponent":
        dim, read, given = passed, "it", "Sum(below, it)"
    elif "use-dropout" in example:  # it gives the mask no derivative
        dim, read, before = dim - 3, "Append(below, before)", "DropoutMaskComponent output-dim=3"
    source = "before" if "Mask" in before else "below"
    more = f"component name=before type={before}\ncomponent-node name=before component=before input={source}"
    return f"""
        input-node name=input dim=4
        component name=below type=AffineComponent input-dim=4 output-dim={dim}
        component-node name=below component=below input=input
        {more if before else ""}
        component name=it type={example}
        component-node name=it component=it input={read}
        component name=above type=AffineComponent input-dim={passed} output-dim={outputs}
        component-node name=above component=above input={given}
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


_PROJECTED = "cell-dim=12 recurrent-projection-dim=4"
_FILTERS = "time-offsets=-1,0,1 height-offsets=-1,0,1"
ARCHITECTURES = {
    "convolution": f"""
        conv-relu-batchnorm-layer name=a height-in=6 height-out=6 {_FILTERS} num-filters-out=12 rank-in=6
        conv-relu-batchnorm-layer name=b height-in=6 height-out=3 {_FILTERS} num-filters-out=8 {{}}
        res-block name=c height=3 rank-in=4""".format("height-subsample-out=2 rank-in=5"),
    "statistics": """
        tanh-layer name=a dim=8 input=Append(-1,0,1)
        stats-layer name=b config=mean+stddev+count(-9:3:9:9)
        tanh-layer name=c dim=8 input=Append(a@-3,a,a@3,b)""",
    "attention": "attention-tanh-layer name=a num-heads=2 key-dim=3 value-dim=4 num-left-inputs=3"
    " key-scale=0.5 num-right-inputs=1 time-stride=3"
    " num-left-inputs-required=1 ng-affine-options='rank-out=4'",
    "fast-lstmp": f"""
        fast-lstmp-layer name=a {_PROJECTED} delay=-3 decay-time=20 dropout-proportion=0 l2-regularize=0.01
        tanh-layer name=b dim=9 input=Append(-3,0,3)
        fast-lstm-batchnorm-layer name=c cell-dim=7""",
    "both-ways": f"""
        fast-lstmp-layer name=a {_PROJECTED} delay=-2
        fast-lstmp-layer name=b {_PROJECTED} delay=3 input=input
        lstmb-layer name=c cell-dim=6 bottleneck-dim=5 self-scale=2 input=Append(a,b) delay=1""",
    "lstmp": f"lstmp-layer name=a {_PROJECTED} delay=-3 dropout-proportion=0",
    "gru": f"gru-layer name=a cell-dim=6 delay=2\nopgru-layer name=b {_PROJECTED} delay=-3",
    "fast-gru": f"""
        fast-pgru-layer name=a {_PROJECTED} delay=-3 ng-affine-options='max-change=0.25 rank-out=2'
        fast-opgru-layer name=b {_PROJECTED} ng-affine-options='max-change=0.25 rank-out=2'""",
}


def architecture(name, output="param-stddev=0.3"):
    """With no self-repair and no constraint, since Kaldi applies those at random."""
    last = f"output-layer name=output dim=9 output-delay=2 {output}"
    network = network_from_text(f"input name=input dim=12\n{ARCHITECTURES[name]}\n{last}")
    for component in network.components.values():
        component.repair_scale = component.orthonormal = 0.0
        getattr(component, "repair_settings", np.zeros(0))[5:] = 0
    return network
