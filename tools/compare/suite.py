"""The models of the comparison, and an input for each."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = Callable[[], list[Array]]  # in the model's order

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("SKIFF_TEST_DATA", ROOT.parent / "shared"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "skiff"

FLOAT, STREAM, EIGHT_BIT, OWN = "float32", "transformers and streams", "8-bit", "your own"
RANDOM_WEIGHTS = "deployed architectures"
PORTRAIT, TEXT = "grace_hopper.bmp", "missvickie_potato_chips.bmp"


@dataclass(frozen=True)
class Model:
    path: Path
    group: str
    inputs: Inputs
    # Its outputs are ranked detections, in which rounding decides the order of near-ties.
    is_ranked: bool = False

    @property
    def name(self) -> str:
        return self.path.stem

    def tolerance(self, runtime: str, precision: str) -> float:
        """The largest relative error of an output.

        Runtimes round 8-bit and 16-bit results differently. A peer's coarse approximation
        of a function does not put it out of the race.
        """
        if self.group == EIGHT_BIT or precision != "float32":
            return 0.15
        return 1e-3 if runtime == "skiff" else 1e-2


def pixels(name: str, height: int, width: int) -> Array:
    from PIL import Image

    picture = Image.open(DATA / "inputs" / name).convert("RGB")
    return np.asarray(picture.resize((width, height)))[None]


def picture(size: int, name: str) -> Inputs:
    return lambda: [pixels(name, size, size)]


def scaled(size: int, low: float) -> Inputs:
    return lambda: [(pixels(PORTRAIT, size, size) / 255 * (1 - low) + low).astype(np.float32)]


def planes(*shapes: tuple[int, int, int], name: str = PORTRAIT) -> Inputs:
    """Channels first, roughly of mean 0 and deviation 1."""

    def one(channels: int, height: int, width: int) -> Array:
        values = pixels(name, height, width).transpose(0, 3, 1, 2)[:, :channels]
        return np.ascontiguousarray((values - 115.0) / 58, np.float32)

    return lambda: [one(*shape) for shape in shapes]


def noise(*shapes: tuple[int, ...]) -> list[Array]:
    random = np.random.default_rng(0)
    return [random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]


def uniform(*shapes: tuple[int, ...]) -> Inputs:
    """Between 0 and 1, as the inputs were that set the batch norms of the random networks."""

    def inputs() -> list[Array]:
        random = np.random.default_rng(0)
        return [random.random(shape, np.float32) for shape in shapes]

    return inputs


def tokens() -> list[Array]:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, 128), np.int64)
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def person() -> list[Array]:
    return [(pixels(PORTRAIT, 96, 96).astype(np.int16) - 128).astype(np.int8)]


def keyword() -> list[Array]:
    features = np.fromfile(DATA / "inputs" / "kws_12_mfcc_i8.bin", np.int8, 490)
    return [features.reshape(1, 49, 10, 1)]


def voice() -> list[Array]:
    return [*noise((1, 576), (2, 1, 128)), np.array(16000, np.int64)]


def spectrum() -> list[Array]:
    return noise((1, 257, 1, 2), (2, 1, 16, 16, 33), (2, 3, 1, 1, 16), (2, 1, 33, 16))


def own_model(path: Path, skiff: Path) -> Model:
    """Any model whose inputs have fixed shapes. Floats are noise, and integers are ones."""

    def inputs() -> list[Array]:
        report = subprocess.check_output([skiff, "inspect", path, "--json"])
        return [
            (noise(each["shape"])[0] if "float" in each["type"] else np.ones(each["shape"])).astype(
                each["type"]
            )
            for each in json.loads(report)["inputs"]
        ]

    return Model(path.resolve(), OWN, inputs)


def network(name: str, *shapes: tuple[int, ...], is_ranked: bool = False) -> Model:
    return Model(EXPORTED / f"{name}.onnx", RANDOM_WEIGHTS, uniform(*shapes), is_ranked)


def rgb(size: int) -> tuple[int, ...]:
    return (1, 3, size, size)


# tools/models/export.py makes the files in EXPORTED.
EXPORTED, SHARED = CACHE / "models", DATA / "models"
IMAGENET = planes((3, 224, 224))
SUITE = [
    Model(EXPORTED / "mobilenet_v2.onnx", FLOAT, IMAGENET),
    Model(EXPORTED / "mobilenet_v3_large.onnx", FLOAT, IMAGENET),
    Model(EXPORTED / "efficientnet_b0.onnx", FLOAT, IMAGENET),
    Model(EXPORTED / "resnet18.onnx", FLOAT, IMAGENET),
    Model(EXPORTED / "resnet50.onnx", FLOAT, IMAGENET),
    Model(SHARED / "ultraface_rfb_320.onnx", FLOAT, planes((3, 240, 320))),
    Model(SHARED / "ppocr_v3_det.onnx", FLOAT, planes((3, 736, 736), name=TEXT)),
    Model(SHARED / "super_resolution_espcn.onnx", FLOAT, planes((1, 224, 224))),
    Model(SHARED / "mediapipe_blazeface_short_f16.tflite", FLOAT, scaled(128, -1)),
    Model(SHARED / "mediapipe_selfie_segmentation_f16.tflite", FLOAT, scaled(256, 0)),
    Model(EXPORTED / "minilm.onnx", STREAM, tokens),
    Model(EXPORTED / "dinov2_small.onnx", STREAM, IMAGENET),
    Model(SHARED / "vittrack.onnx", STREAM, planes((3, 128, 128), (3, 256, 256))),
    Model(SHARED / "silero_vad.onnx", STREAM, voice),
    Model(SHARED / "gtcrn_stream.onnx", STREAM, spectrum),
    Model(
        SHARED / "mobilenet_v2_224_uint8.tflite",
        EIGHT_BIT,
        picture(224, "sunflower.bmp"),
    ),
    Model(
        SHARED / "mobilenet_v2_224_int8.tflite",
        EIGHT_BIT,
        picture(224, "sunflower.bmp"),
    ),
    Model(SHARED / "movenet_lightning_int8.tflite", EIGHT_BIT, picture(192, "squat.bmp")),
    Model(SHARED / "mlperf_vww_int8.tflite", EIGHT_BIT, person),
    Model(SHARED / "mlperf_kws_int8.tflite", EIGHT_BIT, keyword),
    Model(EXPORTED / "resnet50_qdq.onnx", EIGHT_BIT, IMAGENET),
    Model(EXPORTED / "minilm_int8.onnx", EIGHT_BIT, tokens),
    network("yolov8n", rgb(640)),
    network("yolo11n", rgb(640)),
    network("yolo11n_seg", rgb(640)),
    network("yolov8n_pose", rgb(640)),
    network("fasterrcnn_mnv3", rgb(320)),
    network("ssdlite", rgb(320)),
    network("ssdlite_nms", rgb(320)),
    network("rtdetr_r18", rgb(320), is_ranked=True),
    network("deeplabv3_mnv3", rgb(512)),
    network("unet", rgb(256)),
    network("segformer_b0", rgb(512)),
    network("efficientvit_b1", rgb(224)),
    network("fastvit_t8", rgb(256)),
    network("mobilenetv4_s", rgb(224)),
    network("swin_t", rgb(224)),
    network("realesrgan_compact", rgb(128)),
    network("raft_small", rgb(256), rgb(256)),
    network("r2plus1d_18", (1, 3, 4, 112, 112)),
    network("s3d", (1, 3, 16, 112, 112)),
    network("ecapa", (1, 80, 300)),
    network("crnn", (1, 1, 32, 256)),
]
