"""The networks that `descant build` trains, as xconfig."""

import re
from typing import NamedTuple

INPUT_DIM = 40
OUTPUT_DIM = "$num_targets"  # as recipes write it

_FRONT = f"""\
input dim={INPUT_DIM} name=input
idct-layer name=idct input=input dim={INPUT_DIM} cepstral-lifter=22
batchnorm-component name=batchnorm0
"""

# It looks only a little way to each side, so the phones that it finds cannot stray far from their sounds.
FIRST = f"""{_FRONT}\
relu-batchnorm-layer name=tdnn1 input=Append(-2,-1,0,1,2) dim=128 l2-regularize=0.03
relu-batchnorm-layer name=tdnn2 input=Append(-3,0,3) dim=128 l2-regularize=0.03
relu-batchnorm-layer name=tdnn3 input=Append(-3,0,3) dim=128 l2-regularize=0.03
output-layer name=output include-log-softmax=false dim={OUTPUT_DIM} l2-regularize=0.015
"""


class Preset(NamedTuple):
    dim: int
    bottleneck: int
    prefinal: int
    strides: tuple[int, ...]
    bypass: float
    l2: float
    output_l2: float
    masks: str  # the options of SpecAugment, if it has it
    epochs: float
    from_hours: dict[str, float]  # of audio, by device

    def xconfig(self) -> str:
        l2, dims = f"l2-regularize={self.l2}", f"small-dim={self.prefinal} big-dim={self.dim}"
        output = f"dim={OUTPUT_DIM} l2-regularize={self.output_l2}"
        lines = [
            *[f"spec-augment-layer name=spec-augment {self.masks}"] * bool(self.masks),
            "delta-layer name=delta",
            f"relu-batchnorm-dropout-layer name=tdnn1 dim={self.dim} {l2} dropout-proportion=0.0"
            " dropout-per-dim-continuous=true",
            *(
                f"tdnnf-layer name=tdnnf{number} dim={self.dim} bottleneck-dim={self.bottleneck}"
                f" time-stride={stride} bypass-scale={self.bypass} {l2} dropout-proportion=0.0"
                for number, stride in enumerate(self.strides, 2)
            ),
            f"linear-component name=prefinal-l dim={self.prefinal} {l2} orthonormal-constraint=-1.0",
            f"prefinal-layer name=prefinal-chain input=prefinal-l {dims} {l2}",
            f"output-layer name=output include-log-softmax=false {output}",
            f"prefinal-layer name=prefinal-xent input=prefinal-l {dims} {l2}",
            f"output-layer name=output-xent learning-rate-factor=5.0 {output}",
        ]
        return _FRONT + "".join(f"{line}\n" for line in lines)


_VOSK_MASKS = "freq-max-proportion=0.5 time-zeroed-proportion=0.2 time-mask-max-frames=20"
PRESETS = {
    "small": Preset(256, 64, 96, (1, 1, 0, *[3] * 3), 0.66, 0.03, 0.015, "", 3, {"cpu": 0, "cuda": 0}),
    "medium": Preset(384, 80, 128, (1, 1, 0, *[3] * 5), 0.75, 0.02, 0.01, "", 3, {"cpu": 10, "cuda": 3}),
    "large": Preset(
        512, 96, 192, (1, 1, 1, 0, *[3] * 7), 0.75, 0.008, 0.002, _VOSK_MASKS, 7, {"cpu": 100, "cuda": 25}
    ),
}


def preset_for(hours: float, device: str) -> str:
    return [name for name, preset in PRESETS.items() if hours >= preset.from_hours[device]][-1]


def with_outputs(text: str, pdfs: int) -> str:
    """The tree decides how many a network has, so any `dim` of an output layer gives way."""
    text = re.sub(r"\$num_targets\b|\$\{num_targets\}", str(pdfs), text)
    return re.sub(r"(?m)^(\s*output-layer\s(?:[^#\n]*\s)?dim=)[0-9]+", rf"\g<1>{pdfs}", text)
