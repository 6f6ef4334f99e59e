"""Deployed vision and audio architectures with random weights, for export.py."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import architectures
import torch
from torch import Tensor, nn

Shape = tuple[int, ...]


class Outputs(nn.Module):
    """What `pick` makes of a model and its inputs."""

    def __init__(self, model: nn.Module, pick: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.pick = pick

    def forward(self, *inputs: Tensor) -> Any:
        return self.pick(self.model, *inputs)


def settled(model: nn.Module, *inputs: Tensor) -> nn.Module:
    """Gives the batch norms the statistics of these inputs, which keeps activations near 1."""
    kinds = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    norms = [module for module in model.eval().modules() if isinstance(module, kinds)]
    for norm in norms:
        norm.train().momentum = 1.0
        # Some start with a scale of zero, which would hide their whole branch.
        if norm.affine:
            nn.init.uniform_(norm.weight, 0.4, 0.8)
            nn.init.uniform_(norm.bias, 0.0, 0.5)
    if norms:
        with torch.no_grad():
            model(*(torch.cat([each, torch.rand_like(each) / 2]) for each in inputs))
    for norm in norms:
        norm.running_var.clamp_(min=0.01)
    return model.eval()


Builder = Callable[..., nn.Module]  # from the example inputs


def plain(make: Callable[[], nn.Module]) -> Builder:
    return lambda *inputs: settled(make(), *inputs)


def torchvision_model(name: str, **options: Any) -> Any:
    import torchvision

    return torchvision.models.get_model(name, weights=None, **options)


def from_torchvision(name: str, pick: Callable[..., Any] | None = None, **options: Any) -> Builder:
    def make() -> nn.Module:
        model = torchvision_model(name, **options)
        return model if pick is None else Outputs(model, pick)

    return plain(make)


def from_timm(name: str) -> Builder:
    def build(image: Tensor) -> Any:
        import timm

        model = timm.create_model(name, pretrained=False, exportable=True)
        return timm.utils.reparameterize_model(settled(model, image))

    return build


def from_transformers(family: str, task: str, outputs: list[str], **settings: Any) -> Builder:
    def pick(model: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        results = model(pixel_values=image)
        return tuple(results[name] for name in outputs)

    def make() -> nn.Module:
        import transformers

        config = getattr(transformers, f"{family}Config")(**settings)
        return Outputs(getattr(transformers, f"{family}For{task}")(config), pick)

    return plain(make)


def from_ultralytics(config: str, task: str) -> Builder:
    def build(image: Tensor) -> Any:
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")
        from ultralytics.nn import tasks

        model: Any = settled(getattr(tasks, f"{task}Model")(f"{config}.yaml", verbose=False), image)
        # Ultralytics' exporter makes these changes too.
        for module in model.fuse(verbose=False).modules():
            if hasattr(module, "export"):
                module.export, module.format, module.dynamic = True, "onnx", False
            if type(module).__name__ in {"C2f", "C3k2"}:
                module.forward = module.forward_split
        return model

    return build


def ssd_heads(model: Any, image: Tensor) -> tuple[Tensor, ...]:
    return tuple(model.head(list(model.backbone(image).values())).values())


def detections(model: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
    return tuple(model(list(image))[0].values())


def ssdlite_with_nms(image: Tensor) -> nn.Module:
    model = torchvision_model(SSDLITE, weights_backbone=None)
    settled(Outputs(model, ssd_heads), image * 2 - 1)  # as its own transform scales it
    return Outputs(model, detections).eval()


def faster_rcnn(image: Tensor) -> nn.Module:
    # Random weights score every box low, so the usual threshold would leave nothing to do.
    model = torchvision_model(
        "fasterrcnn_mobilenet_v3_large_320_fpn", weights_backbone=None, box_score_thresh=0.0
    )
    settled(model.backbone, image * 4 - 2)
    return Outputs(model, detections).eval()


def s3d_scores(model: Any, clip: Tensor) -> Any:
    # Its own average has a fixed window, which is larger than what this clip leaves.
    return model.classifier(model.features(clip).mean((2, 3, 4), keepdim=True)).flatten(1)


@dataclass(frozen=True)
class Network:
    build: Builder
    shapes: list[Shape]


def on_images(build: Builder, size: int, count: int = 1) -> Network:
    return Network(build, [(1, 3, size, size)] * count)


SSDLITE = "ssdlite320_mobilenet_v3_large"
RT_DETR_R18 = from_transformers(
    "RTDetr",
    "ObjectDetection",
    ["logits", "pred_boxes"],
    num_labels=80,
    decoder_layers=3,
    hidden_expansion=0.5,
    encoder_in_channels=[128, 256, 512],
    freeze_backbone_batch_norms=False,
    backbone_config={
        "model_type": "rt_detr_resnet",
        "layer_type": "basic",
        "depths": [2, 2, 2, 2],
        "hidden_sizes": [64, 128, 256, 512],
        "out_indices": [2, 3, 4],
    },
)
DEEPLAB = from_torchvision(
    "deeplabv3_mobilenet_v3_large", lambda model, image: model(image)["out"], weights_backbone=None
)
RAFT = from_torchvision("raft_small", lambda model, *frames: model(*frames, num_flow_updates=4)[-1])
SEGFORMER = from_transformers("Segformer", "SemanticSegmentation", ["logits"], num_labels=19)

NETWORKS = {
    "yolov8n": on_images(from_ultralytics("yolov8n", "Detection"), 640),
    "yolo11n": on_images(from_ultralytics("yolo11n", "Detection"), 640),
    "yolo11n_seg": on_images(from_ultralytics("yolo11n-seg", "Segmentation"), 640),
    "yolov8n_pose": on_images(from_ultralytics("yolov8n-pose", "Pose"), 640),
    "fasterrcnn_mnv3": on_images(faster_rcnn, 320),
    "ssdlite": on_images(from_torchvision(SSDLITE, ssd_heads, weights_backbone=None), 320),
    "ssdlite_nms": on_images(ssdlite_with_nms, 320),
    "deeplabv3_mnv3": on_images(DEEPLAB, 512),
    "unet": on_images(plain(architectures.UNet), 256),
    "efficientvit_b1": on_images(from_timm("efficientvit_b1"), 224),
    "fastvit_t8": on_images(from_timm("fastvit_t8"), 256),
    "mobilenetv4_s": on_images(from_timm("mobilenetv4_conv_small"), 224),
    "swin_t": on_images(from_torchvision("swin_t"), 224),
    "segformer_b0": on_images(SEGFORMER, 512),
    "rtdetr_r18": on_images(RT_DETR_R18, 320),
    "realesrgan_compact": on_images(plain(architectures.CompactEsrgan), 128),
    "raft_small": on_images(RAFT, 256, count=2),
    "r2plus1d_18": Network(from_torchvision("r2plus1d_18"), [(1, 3, 4, 112, 112)]),
    "s3d": Network(from_torchvision("s3d", s3d_scores), [(1, 3, 16, 112, 112)]),
    "ecapa": Network(plain(architectures.EcapaTdnn), [(1, 80, 300)]),
    "crnn": Network(plain(architectures.Crnn), [(1, 1, 32, 256)]),
}
