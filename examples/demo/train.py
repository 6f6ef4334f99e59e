"""Trains the demo's classifier on shapes that it draws, and writes the files beside this script.

Needs numpy, onnx and pillow, and about a minute on one core.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from PIL import Image

Floats = NDArray[np.float32]

LABELS = ["circle", "triangle", "square", "star", "cross"]
SIZE = 32
CHANNELS = [3, 16, 32, 64]  # around 3x3 convolutions of stride 2
STEPS = 3000
BATCH = 48


def draw(random: np.random.Generator, kinds: NDArray[np.int64], size: int = SIZE) -> Floats:
    """Pictures [count, size, size, 3] in [0, 1] of any position, size, rotation and colours."""

    def uniform(low: float, high: float, *shape: int) -> Floats:
        return random.uniform(low, high, (len(kinds), 1, 1, *shape)).astype(np.float32)

    grid = np.linspace(-1, 1, size, dtype=np.float32)
    x, y = grid + uniform(-0.2, 0.2), grid[:, None] + uniform(-0.2, 0.2)
    reach = uniform(0.55, 0.8)
    radius, angle = np.hypot(x, y) / reach, np.arctan2(y, x) + uniform(0, 2 * np.pi)

    # Each shape is a straight edge, mirrored around the centre; the circle has very many.
    corners = np.array([64, 3, 4, 5, 4], np.float32)[kinds, None, None]
    sector = 2 * np.pi / corners
    folded = np.abs(angle - np.round(angle / sector) * sector)
    along, across = radius * np.cos(folded), radius * np.sin(folded)
    slope = np.array([0.05, 1.73, 1, 3.08, 0], np.float32)[kinds, None, None]
    outside = (along + slope * across - 1) / np.hypot(1, slope)
    is_cross = kinds[:, None, None] == LABELS.index("cross")
    outside = np.where(is_cross, np.maximum(outside, across - 0.28), outside)
    cover = np.clip(0.5 - outside * reach * size / 2, 0, 1)[..., None]

    paper = uniform(0, 1, 3)
    ink = (paper + uniform(0.3, 0.7, 3)) % 1
    noise = random.standard_normal(cover.shape, np.float32) * uniform(0, 0.04, 1)
    pictures: Floats = np.clip(paper + (ink - paper) * cover + noise, 0, 1).astype(np.float32)
    return pictures


def patches(x: Floats) -> Floats:
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    size = x.shape[1]
    taps = [padded[:, i : i + size : 2, j : j + size : 2] for i in range(3) for j in range(3)]
    return np.concatenate(taps, axis=-1)


def patches_gradient(gradient: Floats) -> Floats:
    count, half, _, depth = gradient.shape
    padded = np.zeros((count, 2 * half + 2, 2 * half + 2, depth // 9), np.float32)
    for tap, part in enumerate(np.split(gradient, 9, axis=-1)):
        padded[:, tap // 3 : tap // 3 + 2 * half : 2, tap % 3 : tap % 3 + 2 * half : 2] += part
    return padded[:, 1:-1, 1:-1]


def forward(weights: list[Floats], pictures: Floats) -> tuple[Floats, list[tuple[Floats, Floats]]]:
    """The logits, and each layer's input rows and output. Weights and biases alternate."""
    x = pictures - pictures.mean(axis=(1, 2), keepdims=True)
    layers = []
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        columns = patches(x)
        rows = columns.reshape(-1, len(matrix))
        x = np.maximum(rows @ matrix + bias, 0).reshape(*columns.shape[:3], -1)
        layers.append((rows, x))
    return x.mean(axis=(1, 2)) @ weights[-2] + weights[-1], layers


def gradients(weights: list[Floats], pictures: Floats, kinds: NDArray[np.int64]) -> list[Floats]:
    """Of the mean cross-entropy."""
    logits, layers = forward(weights, pictures)
    error = np.exp(logits - logits.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    error[np.arange(len(kinds)), kinds] -= 1
    error /= len(kinds)
    features = layers[-1][1]
    result = [features.mean(axis=(1, 2)).T @ error, error.sum(axis=0)]
    error = (error @ weights[-2].T)[:, None, None] / features.shape[1] ** 2
    for index, (rows, output) in reversed(list(enumerate(layers))):
        error = (error * (output > 0)).reshape(len(rows), -1)
        result = [rows.T @ error, error.sum(axis=0), *result]
        if index > 0:
            error = patches_gradient((error @ weights[2 * index].T).reshape(*output.shape[:3], -1))
    return result


def train(random: np.random.Generator) -> list[Floats]:
    """Adam, on new pictures in every step."""
    sizes = [(9 * a, b) for a, b in zip(CHANNELS, CHANNELS[1:], strict=False)]
    weights: list[Floats] = []
    for rows, columns in [*sizes, (CHANNELS[-1], len(LABELS))]:
        weights.append(random.normal(0, (2 / rows) ** 0.5, (rows, columns)).astype(np.float32))
        weights.append(np.zeros(columns, np.float32))
    moments = [(np.zeros_like(weight), np.zeros_like(weight)) for weight in weights]
    for step in range(STEPS):
        kinds = random.integers(len(LABELS), size=BATCH)
        rate = 0.008 * min((step + 1) / 200, 1 - step / STEPS)
        slopes = gradients(weights, draw(random, kinds), kinds)
        for weight, slope, (mean, square) in zip(weights, slopes, moments, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            weight -= rate * mean / (np.sqrt(square) + 1e-8)
    return weights


def export(weights: list[Floats]) -> onnx.ModelProto:
    nodes = [
        helper.make_node("GlobalAveragePool", ["image"], ["colour"], "colour"),
        helper.make_node("Sub", ["image", "colour"], ["x0"], "centre"),
    ]
    constants = {"head.weight": weights[-2], "head.bias": weights[-1]}
    for index, channels in enumerate(CHANNELS[1:]):
        name = f"conv{index + 1}"
        kernel = weights[2 * index].reshape(3, 3, -1, channels).transpose(3, 2, 0, 1)
        constants |= {f"{name}.weight": kernel, f"{name}.bias": weights[2 * index + 1]}
        inputs = [f"x{index}", f"{name}.weight", f"{name}.bias"]
        nodes.append(helper.make_node("Conv", inputs, [name], name, pads=[1] * 4, strides=[2, 2]))
        nodes.append(helper.make_node("Relu", [name], [f"x{index + 1}"], f"{name}.relu"))
    nodes += [
        helper.make_node("GlobalAveragePool", [nodes[-1].output[0]], ["pool"], "pool"),
        helper.make_node("Flatten", ["pool"], ["features"], "flatten"),
        helper.make_node("Gemm", ["features", "head.weight", "head.bias"], ["head"], "head"),
        helper.make_node("Softmax", ["head"], ["probabilities"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "shapes",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, len(LABELS)])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    folder = Path(__file__).parent
    random = np.random.default_rng(1)
    weights = train(random)
    kinds = random.integers(len(LABELS), size=2000)
    right = forward(weights, draw(random, kinds))[0].argmax(axis=1) == kinds
    print(f"{right.mean():.1%} of {len(kinds)} new pictures are classified correctly")

    onnx.save(export(weights), folder / "shapes.onnx")
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in LABELS))
    star = draw(random, np.array([LABELS.index("star")]), size=128)[0]
    Image.fromarray(np.rint(star * 255).astype(np.uint8)).save(folder / "star.png")


if __name__ == "__main__":
    main()
