"""Image models."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import onnx
import timm
import torch
import torchvision
import transformers
from torch import nn

from zoo.export import MODEL_FILE, Builder, Built, Exporter, Feed, Positional, export
from zoo.randwire import randwire
from zoo.samples import PHOTOS, photos
from zoo.store import parent_model


def calibrate(model: nn.Module, size: int) -> None:
    """Make randomly initialised layers produce activations of order one.

    Batch norms take their statistics from the sample photographs. Layers that
    have a bias, and so no batch norm after them, are rescaled to unit variance.
    """

    def rescale(layer: nn.Conv2d | nn.Linear, args: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
        assert layer.bias is not None
        layer.weight.div_(output.std())
        layer.bias.normal_(0, 0.1)
        return layer.forward(*args)

    model.eval()
    hooks = []
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.weight.uniform_(0.5, 1.0)
                layer.bias.normal_(0.5, 0.2)
                layer.momentum = 1.0
                layer.train()
            elif isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                layer.bias.zero_()
                hooks.append(layer.register_forward_hook(rescale))
        model(torch.from_numpy(photos(len(PHOTOS), size, size)))
    for hook in hooks:
        hook.remove()
    model.eval()


def classifier(
    source: str,
    exporter: Exporter,
    opset: int | None,
    folder: Path,
    *,
    size: int = 224,
    dynamic: bool = False,
    pretrained: bool = False,
) -> Built:
    """Export "timm/NAME", "torchvision/NAME" or "randwire"."""
    library, _, name = source.partition("/")
    if library == "timm":
        model = timm.create_model(name, pretrained=pretrained)
    elif library == "torchvision":
        model = torchvision.models.get_model(name)
    else:
        model = randwire()
    if not pretrained:
        calibrate(model, size)
    feeds = [{"image": photos(1, size, size)}]
    if dynamic:
        feeds.append({"image": photos(3, size, size, first=1)})
    return export(
        model,
        folder,
        feeds,
        source=source,
        exporter=exporter,
        opset=opset,
        axes={"image": {0: "batch"}, "logits": {0: "batch"}} if dynamic else None,
        weights="pretrained" if pretrained else "seeded",
    )


def resnet50_int8_qdq(folder: Path) -> Built:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.images = iter(photos(len(PHOTOS), 224, 224))

        def get_next(self) -> Feed | None:
            image = next(self.images, None)
            return None if image is None else {"image": image[None]}

    model, feeds = parent_model(folder, "resnet50", MODELS["resnet50"])
    quantization.quantize_static(
        onnx.load(model),
        folder / MODEL_FILE,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    return Built("resnet50", "pretrained", "onnxruntime quantize_static", feeds)


def vit_base(folder: Path) -> Built:
    repo = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(repo)
    return export(
        Positional(model, ["pixel_values"], ["logits"]),
        folder,
        [{"pixel_values": photos(1, 224, 224)}],
        source=repo,
        exporter="dynamo",
    )


def detr_resnet50(folder: Path) -> Built:
    repo = "facebook/detr-resnet-50"
    model = transformers.AutoModelForObjectDetection.from_pretrained(repo)
    outputs = ["logits", "pred_boxes"]
    return export(
        Positional(model, ["pixel_values"], outputs),
        folder,
        [
            {"pixel_values": photos(1, 480, 640)},
            {"pixel_values": photos(2, 333, 401, first=1)},
        ],
        source=repo,
        exporter="torchscript",
        opset=17,
        outputs=outputs,
        axes={
            "pixel_values": {0: "batch", 2: "height", 3: "width"},
            **{name: {0: "batch"} for name in outputs},
        },
    )


MODELS: dict[str, Builder] = {
    "resnet18": partial(classifier, "timm/resnet18.a1_in1k", "torchscript", 17, pretrained=True),
    "resnet50": partial(classifier, "timm/resnet50.a1_in1k", "dynamo", None, dynamic=True, pretrained=True),
    "resnet50_int8_qdq": resnet50_int8_qdq,
    "mobilenet_v2": partial(classifier, "torchvision/mobilenet_v2", "torchscript", 13),
    "mobilenet_v3": partial(classifier, "torchvision/mobilenet_v3_large", "dynamo", None),
    "efficientnet_b0": partial(classifier, "torchvision/efficientnet_b0", "torchscript", 17),
    "inception_v3": partial(classifier, "timm/inception_v3", "torchscript", 17, size=299),
    "squeezenet": partial(classifier, "torchvision/squeezenet1_0", "torchscript", 11),
    "nasnet_a": partial(classifier, "timm/nasnetalarge", "torchscript", 17, size=331),
    "randwire": partial(classifier, "randwire", "torchscript", 17),
    "convnext_tiny": partial(classifier, "timm/convnext_tiny", "torchscript", 17),
    "densenet121": partial(classifier, "torchvision/densenet121", "torchscript", 17),
    "shufflenet_v2": partial(classifier, "torchvision/shufflenet_v2_x1_0", "torchscript", 17),
    "regnet_y": partial(classifier, "torchvision/regnet_y_800mf", "torchscript", 17),
    "swin_tiny": partial(classifier, "timm/swin_tiny_patch4_window7_224", "torchscript", 17),
    "vit_base": vit_base,
    "detr_resnet50": detr_resnet50,
}
