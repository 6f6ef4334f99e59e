"""Seeded random graphs against ONNX Runtime and LiteRT. See differential/."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import call
from differential.compare import Verdict, compare
from differential.families import FAMILIES


def each(kind, names):
    return [f"{kind} {name.strip()}" for name in names.split(",")]


# For each family: how many seeds, and what must occur in their plans.
AIMS = {
    "arithmetic": (
        250,
        each("fused", "silu, hard sigmoid, hard swish, gelu, gelu with tanh, mish")
        + each("fused", "layer normalization, root mean square normalization")
        + each("fused", "sum before a normalization, transposes that cancel")
        + each("kernel", "unary, binary, formula, softmax, reduce")
        + each("kernel", "normalize_rows, normalize_columns"),
    ),
    "vision": (
        100,
        each("fused", "epilogue of a convolution, padding of a convolution")
        + each("fused", "mean before widening")
        + each("kernel", "conv_gemm, conv_from_planes, depthwise, transposed_conv, xnnpack/conv")
        + each("kernel", "pool, resize, transpose"),
    ),
    "channels": (100, each("kernel", "copy_channels, conv_of_channels, gather_stretches")),
    "streaming": (
        60,
        each("kernel", "winograd4, winograd6")
        + each("streamed", "conv_gemm, conv_from_planes, depthwise, pool, resize, formula")
        + each("streamed", "copy_channels"),
    ),
    "transformer": (
        100,
        each("fused", "projections of attention, epilogue of a product")
        + each("op", "StridedAttention")
        + each("kernel", "attention, gemm, gemm_compact, xnnpack/matmul, lstm, gru"),
    ),
    "quantized": (
        120,
        each("kernel", "int8_conv, int8_depthwise, int8_matmul, int8_binary, int8_lookup")
        + each("kernel", "int8_average_pool, int8_max_pool, dynamic_quantize")
        + each("streamed", "int8_conv, quantize, dequantize"),
    ),
    "float16": (60, each("kernel", "gemm_compact, conv_gemm, attention, formula, normalize_rows")),
    "control": (30, each("op", "Merge, RunLoop")),
    "shapes": (50, each("op", "Range, Expand, Tile, Pad, Resize, StridedAttention")),
    "shapes-quantized": (25, each("kernel", "int8_conv, int8_matmul")),
    "counts": (
        60,
        each("op", "NonZero, Compress, NonMaxSuppression, Unique")
        + each("kernel", "gemm, conv_gemm, softmax, normalize_rows"),
    ),
    "caches": (40, each("op", "CacheAppend, CacheMatMul, CacheRead") + each("kernel", "attention")),
    "tflite": (
        60,
        each("fused", "distributed normalization, hard swish, silu, padding of a convolution")
        + each("kernel", "attention, conv_of_channels, gemm_compact, stream"),
    ),
    "tflite-quantized": (
        60,
        each("kernel", "int8_conv, int8_depthwise, int8_matmul, int8_binary, int8_lookup, stream")
        + each("kernel", "int8_resize"),
    ),
}


def differential(tmp_path, *flags):
    """The summary by family. A crash, a refusal by Skiff and a wrong result all fail here."""
    summary = tmp_path / "summary.json"
    command = sys.executable, "-m", "differential", "--summary", summary, *flags
    call(*command, cwd=Path(__file__).parent)
    return json.loads(summary.read_text())


def compared(verdicts):
    return verdicts.get("agreed", 0) + verdicts.get("within_noise", 0)


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize("family", FAMILIES)
def test_family(tmp_path, family):
    seeds, aims = AIMS[family]
    summary = differential(tmp_path, "--family", family, "--seeds", f"1..{seeds}")[family]
    verdicts, seen = summary["verdicts"], summary["seen"]
    assert compared(verdicts) >= 0.9 * seeds, verdicts
    assert verdicts.get("peer_refused", 0) <= 0.04 * seeds, verdicts
    assert verdicts["agreed"] >= (0.6 if "quantized" in family else 0.95) * seeds, verdicts
    assert [aim for aim in aims if aim not in seen] == []
    often_tried = [name for name, count in seen.items() if name.startswith("tried") and count > 20]
    assert [name for name in often_tried if name.replace("tried", "block") not in seen] == []


@pytest.mark.usefixtures("package")
def test_changing_shapes(tmp_path):
    summary = differential(tmp_path, "--changing", "--seeds", "1..6")
    assert all(compared(summary[family]["verdicts"]) >= 5 for family in FAMILIES), summary


@pytest.mark.usefixtures("package")
def test_portable_kernels(tmp_path):
    summary = differential(tmp_path, "--isa", "portable", "--seeds", "1001..1005")
    assert all(compared(summary[family]["verdicts"]) >= 3 for family in FAMILIES), summary


RAMP = np.linspace(-1, 1, 100, dtype=np.float32)
LEVELS = np.arange(100, dtype=np.int8)


def with_last(array, value):
    return np.append(array[:-1], array.dtype.type(value))


@pytest.mark.parametrize(
    ("ours", "theirs", "noisy", "verdict"),
    [
        (RAMP + 5e-5, RAMP, RAMP, Verdict.agreed),
        (with_last(RAMP, 1.0003), RAMP, RAMP, Verdict.failed),
        (with_last(RAMP, np.nan), RAMP, RAMP + 1, Verdict.failed),
        (RAMP[None], RAMP, RAMP, Verdict.failed),
        (RAMP.astype(np.float64), RAMP, RAMP, Verdict.failed),
        (with_last(RAMP, 1.01), RAMP, with_last(RAMP, 0.99), Verdict.within_noise),
        (RAMP + 0.01, RAMP, with_last(RAMP, 0.99), Verdict.failed),
        (RAMP + 0.01, RAMP, RAMP + 0.1, Verdict.inconclusive),
        (with_last(LEVELS, 100), LEVELS, LEVELS, Verdict.agreed),
        (LEVELS + 1, LEVELS, LEVELS, Verdict.failed),
        (np.array([3, 4]), np.array([3, 5]), np.array([3, 4]), Verdict.failed),
    ],
)
def test_verdicts(ours, theirs, noisy, verdict):
    assert compare(ours, theirs, 1e-4, lambda: [noisy])[0] == verdict
