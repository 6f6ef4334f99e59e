"""What a model is for must survive 16 bits. Each check takes a Command, native or emulated."""

import numpy as np
from conftest import cifar10
from onnx_graphs import peer_session
from PIL import Image
from tflite_writer import litert

PHOTOS = ["face.jpg", "grace_hopper.bmp", "cat.bmp"]


def check_resnet8(skiff, data, flags, count=500):
    """Its accuracy is within one point of LiteRT's in float32."""
    images, labels = cifar10(data)
    images, labels = images[:count].astype(np.float32), labels[:count]
    model = data / "models" / "mlperf_resnet8_f32.tflite"
    ours, theirs = skiff.run(model, [images], *flags)[0], litert(model, [images], xnnpack=True)[0]
    assert ours.dtype == np.float32
    assert (ours.argmax(1) == labels).sum() >= (theirs.argmax(1) == labels).sum() - count // 100


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def faces(scores, boxes):
    """The mean of each cluster of confident boxes, so that a near tie changes nothing."""
    clusters = []
    for index in np.argsort(-scores)[: (scores > 0.75).sum()]:
        near = [each for each in clusters if overlap(each[0], boxes[index]) > 0.3]
        if near:
            near[0].append(boxes[index])
        else:
            clusters.append([boxes[index]])
    return sorted((np.mean(each, axis=0) for each in clusters), key=lambda box: box[0])


def pixels(data, name, width, height):
    image = Image.open(data / "inputs" / name).convert("RGB").resize((width, height))
    return np.asarray(image, np.float32)[None] / 127.5 - 1


def assert_same_faces(pairs):
    assert sum(len(theirs) for _, theirs in pairs) >= 2
    for ours, theirs in pairs:
        assert len(ours) == len(theirs)
        assert all(overlap(a, b) > 0.95 for a, b in zip(ours, theirs, strict=True))


def check_ultraface(skiff, data, flags):
    model = data / "models" / "ultraface_rfb_320.onnx"
    peer, pairs = peer_session(str(model)), []
    for name in PHOTOS:
        x = pixels(data, name, 320, 240).transpose(0, 3, 1, 2).copy()
        results = skiff.run(model, [x], *flags), peer.run(None, {"input": x})
        pairs.append([faces(scores[0, :, 1], boxes[0]) for scores, boxes in results])
    assert_same_faces(pairs)


def check_blazeface(skiff, data, flags):
    # Two anchors in each cell of a grid of 16, and six in each of a grid of 8, on 128 pixels.
    centers = np.array(
        [
            ((x + 0.5) * 128 / side, (y + 0.5) * 128 / side)
            for side, each in [(16, 2), (8, 6)]
            for y in range(side)
            for x in range(side)
            for _ in range(each)
        ]
    )

    def decoded(offsets, logits):
        middle, half = centers + offsets[0, :, :2], offsets[0, :, 2:4] / 2
        scores = 1 / (1 + np.exp(-np.clip(logits[0, :, 0], -50, 50)))
        return faces(scores, np.hstack([middle - half, middle + half]))

    model, pairs = data / "models" / "mediapipe_blazeface_short_f16.tflite", []
    for name in PHOTOS:
        x = pixels(data, name, 128, 128)
        results = skiff.run(model, [x], *flags), litert(model, [x], xnnpack=True)
        pairs.append([decoded(*each) for each in results])
    assert_same_faces(pairs)
