"""The networks that `descant build` trains, as xconfig."""

import re
from dataclasses import dataclass

INPUT_DIM = 40
STRIDE = 3  # input frames for each output frame
OUTPUT_DIM = "$num_targets"  # as recipes write it

_INPUT_LAYERS = f"""\
input dim={INPUT_DIM} name=input
idct-layer name=idct input=input dim={INPUT_DIM} cepstral-lifter=22
batchnorm-component name=batchnorm0
"""

# It looks only a little way to each side, so the phones that it finds cannot stray far from their sounds.
FLAT_START_NETWORK = f"""{_INPUT_LAYERS}\
relu-batchnorm-layer name=tdnn1 input=Append(-2,-1,0,1,2) dim=128 l2-regularize=0.03
relu-batchnorm-layer name=tdnn2 input=Append(-3,0,3) dim=128 l2-regularize=0.03
relu-batchnorm-layer name=tdnn3 input=Append(-3,0,3) dim=128 l2-regularize=0.03
output-layer name=output include-log-softmax=false dim={OUTPUT_DIM} l2-regularize=0.015
"""


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A TDNN-F, and when to use it."""

    dim: int
    bottleneck_dim: int
    prefinal_dim: int
    time_strides: tuple[int, ...]  # one for each TDNN-F layer
    bypass_scale: float
    l2: float
    output_l2: float
    spec_augment: str | None = None  # the layer's options
    epochs: float
    min_hours: dict[str, float]  # of audio, by device

    def xconfig(self) -> str:
        l2 = f"l2-regularize={self.l2}"
        prefinal_options = f"input=prefinal-l small-dim={self.prefinal_dim} big-dim={self.dim} {l2}"
        output_options = f"dim={OUTPUT_DIM} l2-regularize={self.output_l2}"
        lines = []
        if self.spec_augment:
            lines.append(f"spec-augment-layer name=spec-augment {self.spec_augment}")
        lines.append("delta-layer name=delta")
        lines.append(
            f"relu-batchnorm-dropout-layer name=tdnn1 dim={self.dim} {l2} dropout-proportion=0.0"
            " dropout-per-dim-continuous=true"
        )
        for number, time_stride in enumerate(self.time_strides, 2):
            lines.append(
                f"tdnnf-layer name=tdnnf{number} dim={self.dim} bottleneck-dim={self.bottleneck_dim}"
                f" time-stride={time_stride} bypass-scale={self.bypass_scale} {l2} dropout-proportion=0.0"
            )
        lines += [
            f"linear-component name=prefinal-l dim={self.prefinal_dim} {l2} orthonormal-constraint=-1.0",
            f"prefinal-layer name=prefinal-chain {prefinal_options}",
            f"output-layer name=output include-log-softmax=false {output_options}",
            f"prefinal-layer name=prefinal-xent {prefinal_options}",
            f"output-layer name=output-xent learning-rate-factor=5.0 {output_options}",
        ]
        return _INPUT_LAYERS + "".join(f"{line}\n" for line in lines)


PRESETS = {
    "small": Preset(
        dim=256,
        bottleneck_dim=64,
        prefinal_dim=96,
        time_strides=(1, 1, 0, 3, 3, 3),
        bypass_scale=0.66,
        l2=0.03,
        output_l2=0.015,
        epochs=3,
        min_hours={"cpu": 0, "cuda": 0},
    ),
    "medium": Preset(
        dim=384,
        bottleneck_dim=80,
        prefinal_dim=128,
        time_strides=(1, 1, 0, 3, 3, 3, 3, 3),
        bypass_scale=0.75,
        l2=0.02,
        output_l2=0.01,
        epochs=3,
        min_hours={"cpu": 10, "cuda": 3},
    ),
    "large": Preset(
        dim=512,
        bottleneck_dim=96,
        prefinal_dim=192,
        time_strides=(1, 1, 1, 0, 3, 3, 3, 3, 3, 3, 3),
        bypass_scale=0.75,
        l2=0.008,
        output_l2=0.002,
        spec_augment="freq-max-proportion=0.5 time-zeroed-proportion=0.2 time-mask-max-frames=20",
        epochs=7,
        min_hours={"cpu": 100, "cuda": 25},
    ),
}


def preset_for(hours: float, device: str) -> str:
    """Name the largest preset that so much audio calls for."""
    return [name for name, preset in PRESETS.items() if hours >= preset.min_hours[device]][-1]


def with_output_dim(xconfig: str, pdf_count: int) -> str:
    """Give every output layer the tree's number of pdfs, whatever `dim` it has."""
    xconfig = re.sub(r"\$num_targets\b|\$\{num_targets\}", str(pdf_count), xconfig)
    return re.sub(r"(?m)^(\s*output-layer\s(?:[^#\n]*\s)?dim=)[0-9]+", rf"\g<1>{pdf_count}", xconfig)
