"""Whole quantized networks amplify a step of rounding, so they are judged by their task."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from conftest import cifar10, unpublished
from onnx_graphs import onnxruntime, save
from PIL import Image

PHOTOS = ["cat.bmp", "grace_hopper.bmp", "sunflower.bmp", "dragonfly.bmp"]
MODELS = [
    "deeplabv3_mnv2_dm05_uint8.tflite",
    "dtln_stage1_dynrange.tflite",
    "mlperf_anomaly_int8.tflite",
    "mlperf_kws_int8.tflite",
    "mlperf_resnet8_int8.tflite",
    "mlperf_resnet8_int8_qdq.onnx",
    "mlperf_vww_int8.tflite",
    "mobilenet_v2_224_int8.tflite",
    "mobilenet_v2_224_uint8.tflite",
    "movenet_lightning_int8.tflite",
    "shufflenet_v2_int8_qoperator.onnx",
    "tflm_person_detect_int8.tflite",
    "traffic_lstm_ssd_uint8.tflite",
]


def picture(data, name, side):
    image = Image.open(data / "inputs" / name).convert("RGB")
    return np.asarray(image.resize((side, side), Image.BILINEAR))[None]


def signed(pixels):
    return (pixels.astype(np.int16) - 128).astype(np.int8)


def litert(model, batches):
    """Yields the outputs for each list of inputs."""
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    for inputs in batches:
        for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        yield [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def both(skiff, data, name, *inputs):
    model = data / "models" / name
    return skiff.run(model, list(inputs)), next(litert(model, [inputs]))


@pytest.mark.parametrize("name", MODELS)
def test_no_product_falls_back_to_float(skiff, data, name):
    steps = skiff.json("inspect", data / "models" / name)["steps"]
    products = [step["op"] for step in steps if "Conv" in step["op"] or "MatMul" in step["op"]]
    assert products
    assert set(products) <= {"IntegerConv", "IntegerMatMul"}
    assert not [s for s in steps if s["op"] in products and s["kernel"].startswith("reference/")]


@pytest.mark.parametrize("kind", ["int8", "uint8"])
@pytest.mark.parametrize("photo", PHOTOS)
def test_mobilenet_top_class(skiff, data, kind, photo):
    ours, theirs = both(skiff, data, f"mobilenet_v2_224_{kind}.tflite", picture(data, photo, 224))
    assert ours[0].argmax() == theirs[0].argmax()


@pytest.mark.parametrize("photo", PHOTOS)
def test_shufflenet_top_class(skiff, data, photo):
    model = data / "models" / "shufflenet_v2_int8_qoperator.onnx"
    x = (picture(data, photo, 224) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = np.ascontiguousarray(x.transpose(0, 3, 1, 2), np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI its sums saturate unless it is told otherwise.
    options.add_session_config_entry("session.x64quantprecision", "1")
    peer = onnxruntime.InferenceSession(model, options)
    expected = peer.run(None, {peer.get_inputs()[0].name: x})[0]
    assert skiff.run(model, [x])[0].argmax() == expected.argmax()


def test_deeplab_mask(skiff, data):
    image = picture(data, "bird_segmentation.bmp", 513)
    ours, theirs = both(skiff, data, "deeplabv3_mnv2_dm05_uint8.tflite", image)
    assert (theirs[0] != 0).mean() > 0.05
    assert (ours[0] == theirs[0]).mean() > 0.99


def test_movenet_keypoints(skiff, data):
    image = picture(data, "squat.bmp", 192)
    ours, theirs = both(skiff, data, "movenet_lightning_int8.tflite", image)
    # One cell of its 48x48 grid is 0.021.
    np.testing.assert_allclose(ours[0][..., :2], theirs[0][..., :2], atol=0.025)


def test_best_traffic_detections(skiff, data):
    state = np.zeros((1, 8, 8, 320), np.uint8)
    image = picture(data, "traffic_frame_0001.bmp", 256)
    ours, theirs = both(skiff, data, "traffic_lstm_ssd_uint8.tflite", image, state, state)
    for box, label in zip(theirs[0][0, :3], theirs[1][0, :3], strict=True):
        distances = np.abs(ours[0][0, :6] - box).max(axis=1)
        assert distances.min() < 0.02
        assert ours[1][0, distances.argmin()] == label


@pytest.mark.parametrize(("name", "label"), [("person.bmp", 1), ("no_person.bmp", 0)])
def test_person_detection(skiff, data, name, label):
    x = np.asarray(Image.open(data / "inputs" / name)).view(np.int8).reshape(1, 96, 96, 1)
    assert skiff.run(data / "models" / "tflm_person_detect_int8.tflite", [x])[0].argmax() == label


def test_keywords(skiff, data):
    model = data / "models" / "mlperf_kws_int8.tflite"
    features = np.fromfile(unpublished(data / "inputs" / "kws_12_mfcc_i8.bin"), np.int8)
    features = features.reshape(12, 1, 49, 10, 1)
    assert [skiff.run(model, [x])[0].argmax() for x in features] == list(range(12))


@pytest.mark.parametrize("name", ["mlperf_resnet8_int8.tflite", "mlperf_resnet8_int8_qdq.onnx"])
def test_resnet8_accuracy(skiff, data, name):
    images, labels = cifar10(data)
    images = images[:, None]
    model = data / "models" / name
    if name.endswith(".onnx"):
        images, peer_score = images.astype(np.float32), 441  # ONNX Runtime's
        batched = onnx.load(model)
        del batched.graph.value_info[:]
        for value in (*batched.graph.input, *batched.graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        model = save(skiff, batched)
    else:
        images = signed(images)
        peer = [outputs[0].argmax() for outputs in litert(model, images[:, None])]
        peer_score = (labels == peer).sum()
    ours = skiff.run(model, [images[:, 0]])[0].argmax(axis=1)
    assert abs((labels == ours).sum() - peer_score) <= 5


def test_threads_and_instruction_sets_give_the_same_bits(skiff, data):
    model = data / "models" / "mobilenet_v2_224_uint8.tflite"
    x = [picture(data, "cat.bmp", 224)]
    expected = skiff.run(model, x, "--policy", "reproducible", "--isa", "portable")[0]
    actual = skiff.run(model, x, "--policy", "reproducible", "--threads", "2")[0]
    np.testing.assert_array_equal(actual, expected)
