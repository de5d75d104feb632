"""Models that give an image for an image, with seeded weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import torchvision
import transformers
from torch import Tensor, nn

from zoo.export import Builder, Built, Positional, export
from zoo.images import calibrate
from zoo.samples import photos


def two_convolutions(inputs: int, outputs: int) -> nn.Module:
    layers = [
        [nn.Conv2d(count, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()] for count in (inputs, outputs)
    ]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    """With group norms and transposed convolutions."""

    WIDTHS = (32, 64, 128, 256)

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(two_convolutions(*pair) for pair in pairwise((3, *self.WIDTHS)))
        steps = list(pairwise(reversed(self.WIDTHS)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, stride=2) for wide, narrow in steps)
        self.join = nn.ModuleList(two_convolutions(wide, narrow) for wide, narrow in steps)
        self.classes = nn.Conv2d(self.WIDTHS[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for block in self.down:
            levels.append(block(nn.functional.max_pool2d(levels[-1], 2) if levels else x))
        x = levels.pop()
        for up, join in zip(self.up, self.join, strict=True):
            x = join(torch.cat([levels.pop(), up(x)], 1))
        return self.classes(x)


def deeplab() -> nn.Module:
    model = torchvision.models.get_model("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    return Positional(model, ["x"], ["out"])


def segformer() -> nn.Module:
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=150))
    return Positional(model, ["pixel_values"], ["logits"])


def segmenter(construct: Callable[[], nn.Module], size: int, folder: Path) -> Built:
    model = construct()
    calibrate(model, size)
    feeds = [{"image": photos(1, size, size)}]
    return export(model, folder, feeds, source=construct.__name__, exporter="torchscript", opset=17, weights="seeded")


MODELS: dict[str, Builder] = {
    "unet": partial(segmenter, UNet, 192),
    "deeplab_v3": partial(segmenter, deeplab, 320),
    "segformer_b0": partial(segmenter, segformer, 384),
}
