"""The networks that are measured unless others are named."""

import os
from pathlib import Path

from programs import ROOT, Failure

SHARED = Path(os.environ.get("SKIFF_TEST_DATA", ROOT.parent / "shared")) / "models"
# tools/models/export.py writes there.
EXPORTED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "skiff" / "models"

COMPARED = [
    SHARED / "ultraface_rfb_320.onnx",
    SHARED / "mediapipe_blazeface_short_f16.tflite",
    SHARED / "mediapipe_selfie_segmentation_f16.tflite",
    SHARED / "mlperf_resnet8_f32.tflite",
    EXPORTED / "mobilenet_v2.onnx",
    EXPORTED / "resnet18.onnx",
    SHARED / "mobilenet_v2_224_int8.tflite",
    SHARED / "mobilenet_v2_224_uint8.tflite",
    SHARED / "movenet_lightning_int8.tflite",
    SHARED / "mlperf_vww_int8.tflite",
    SHARED / "mlperf_kws_int8.tflite",
    SHARED / "mlperf_resnet8_int8.tflite",
]
# For float16, which of the peers only ncnn computes in. The last is a transformer.
COMPARED_IN_FLOAT16 = [
    SHARED / "ultraface_rfb_320.onnx",
    EXPORTED / "mobilenet_v2.onnx",
    EXPORTED / "mobilenet_v3_large.onnx",
    EXPORTED / "mobilenetv4_s.onnx",
    EXPORTED / "efficientnet_b0.onnx",
    EXPORTED / "resnet18.onnx",
    EXPORTED / "deit_tiny.onnx",
]
# Small ones, with plain and with depthwise convolutions, in float32 and in int8.
COUNTED = [
    SHARED / "mlperf_resnet8_f32.tflite",
    SHARED / "mediapipe_blazeface_short_f16.tflite",
    SHARED / "mlperf_resnet8_int8.tflite",
    SHARED / "mlperf_vww_int8.tflite",
]


def find_networks(name: str) -> list[Path]:
    """A file, or the compared networks whose names match a pattern such as "mlperf*"."""
    if Path(name).is_file():
        return [Path(name)]
    compared = list(dict.fromkeys(COMPARED + COMPARED_IN_FLOAT16))
    found = [path for path in compared if Path(path.stem).match(name) or path.name == name]
    if not found:
        known = ", ".join(path.stem for path in compared)
        raise Failure(f'"{name}" is neither a file nor one of {known}')
    return found


def require_files(paths: list[Path]) -> None:
    for path in paths:
        if not path.is_file():
            remedy = "run tools/models/export.py" if path.parent == EXPORTED else None
            raise Failure(f"{path} is missing; {remedy or 'set SKIFF_TEST_DATA'}")
