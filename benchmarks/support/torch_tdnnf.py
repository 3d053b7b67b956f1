"""The PyTorch peer: a TDNN-F as one would write it there, trained with plain SGD.

It comes in two layouts, convolutions on (batch, dim, time) and linear layers on (batch, time, dim),
since which is faster depends on the machine.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from components.layers.base.options import Options, numbered_lines


class Spliced(nn.Linear):
    """Conv1d's counterpart in the (batch, time, dim) layout."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int, bias: bool) -> None:
        super().__init__(inputs * kernel, outputs, bias)
        self.kernel = kernel
        self.dilation = dilation

    def forward(self, x: Tensor) -> Tensor:
        if self.kernel > 1:
            length = x.shape[1] - (self.kernel - 1) * self.dilation
            x = torch.cat([x.narrow(1, k * self.dilation, length) for k in range(self.kernel)], 2)
        return super().forward(x)


class FrameNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).view_as(x)


class Bypassed(nn.Sequential):
    def __init__(self, scale: float, margin: int, time_axis: int, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.scale = scale
        self.margin = margin
        self.time_axis = time_axis

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return torch.add(y, x.narrow(self.time_axis, self.margin, y.shape[self.time_axis]), alpha=self.scale)


def build(xconfig: str, convolutional: bool) -> nn.Module:
    def affine(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, bias: bool = True) -> nn.Module:
        if convolutional:
            return nn.Conv1d(inputs, outputs, kernel, dilation=dilation, bias=bias)
        return Spliced(inputs, outputs, kernel, dilation, bias)

    def norm(dim: int) -> nn.Module:
        return (nn.BatchNorm1d if convolutional else FrameNorm)(dim, eps=1e-3, affine=False)

    layers: list[nn.Module] = []
    dim = 0
    for _, line in numbered_lines(xconfig):
        options = Options(line)
        values = options.values
        before = dim
        dim = int(values.get("dim") or values["small-dim"])
        if options.kind == "relu-batchnorm-layer":
            layers += [affine(before, dim, 3), nn.ReLU(inplace=True), norm(dim)]
        elif options.kind == "tdnnf-layer":
            stride = int(values["time-stride"])
            narrow = int(values["bottleneck-dim"])
            shape = (2, stride) if stride else (1, 1)
            inner = (
                affine(dim, narrow, *shape, bias=False),
                affine(narrow, dim, *shape),
                nn.ReLU(inplace=True),
            )
            layers.append(
                Bypassed(float(values["bypass-scale"]), stride, 1 + convolutional, *inner, norm(dim))
            )
        elif options.kind == "prefinal-layer":
            big = int(values["big-dim"])
            layers += [
                affine(before, big),
                nn.ReLU(inplace=True),
                norm(big),
                affine(big, dim, bias=False),
                norm(dim),
            ]
        elif options.kind != "input":
            layers.append(affine(before, dim, bias=options.kind == "output-layer"))
    return nn.Sequential(*layers)


def make_step(
    xconfig: str,
    features: Tensor,
    labels: Tensor,
    convolutional: bool,
    compiled: bool,
    device: str,
    precision: str,
) -> Callable[[], None]:
    """`features` is (batch, time, dim), with its context, and `labels` is (batch, time)."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "fp32"
    torch.backends.cudnn.benchmark = True
    model = build(xconfig, convolutional).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, fused=True)
    features = (features.transpose(1, 2) if convolutional else features).contiguous().to(device)
    labels = labels.to(device)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            logits = model(x)
            return nn.functional.cross_entropy(
                *((logits, y) if convolutional else (logits.flatten(0, 1), y.flatten()))
            )

    if compiled:
        loss = torch.compile(loss, mode="reduce-overhead" if device == "cuda" else None)

    def step() -> None:
        optimizer.zero_grad()
        loss(features, labels).backward()
        optimizer.step()

    return step
