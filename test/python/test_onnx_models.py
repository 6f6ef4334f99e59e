"""Real float models against ONNX Runtime, on real inputs."""

import ctypes

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graphs import assert_near, peer_session
from PIL import Image

MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]


def picture(data, name, height, width):
    image = Image.open(data / "inputs" / name).convert("RGB").resize((width, height))
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None].copy()


def normalized(data, name, height, width):
    return (picture(data, name, height, width) / 255 - MEAN) / DEVIATION


def digit(data):
    pixels = np.fromfile(data / "inputs" / "mnist_test_images.idx", np.uint8, 784, offset=16)
    return pixels.reshape(1, 1, 28, 28).astype(np.float32) / 255


FIXED_SIZE = {
    "mnist_8": lambda data: [digit(data)],
    "super_resolution_espcn": lambda data: [picture(data, "cat.bmp", 224, 224)[:, 1:2] / 255],
    "ultraface_rfb_320": lambda data: [(picture(data, "grace_hopper.bmp", 240, 320) - 127) / 128],
    "vittrack": lambda data: [normalized(data, "bird.bmp", size, size) for size in (128, 256)],
}
ANY_SIZE = {
    "yunet_n_dynamic": lambda data, *size: picture(data, "face.jpg", *size)[:, ::-1].copy(),
    "ppocr_v3_det": lambda data, *size: normalized(data, "missvickie_potato_chips.bmp", *size),
}


def with_precise_sigmoids(source):
    """The peer's float32 sigmoid is off by up to 1e-7, which is much for a map of tiny scores."""
    model = onnx.load(source)
    nodes = []
    for node in model.graph.node:
        if node.op_type != "Sigmoid":
            nodes.append(node)
            continue
        x, y = node.input[0], node.output[0]
        nodes += [
            helper.make_node("Cast", [x], [f"{y}/x"], to=onnx.TensorProto.DOUBLE),
            helper.make_node("Sigmoid", [f"{y}/x"], [f"{y}/y"]),
            helper.make_node("Cast", [f"{y}/y"], [y], to=onnx.TensorProto.FLOAT),
        ]
    old = model.graph
    model.graph.CopyFrom(helper.make_graph(nodes, "peer", old.input, old.output, old.initializer))
    return model.SerializeToString()


def peer_outputs(peer, inputs):
    names = [each.name for each in peer.get_inputs()]
    return peer.run(None, dict(zip(names, inputs, strict=True)))


def convert(skiff, source):
    target = skiff.folder / "model.ms"
    skiff("convert", source, "-o", target)
    return target


@pytest.mark.parametrize("name", FIXED_SIZE)
def test_model_matches_onnx_runtime(skiff, data, name):
    source = data / "models" / f"{name}.onnx"
    inputs = FIXED_SIZE[name](data)
    expected = peer_outputs(peer_session(source), inputs)
    assert_near(skiff.run(convert(skiff, source), inputs), expected, 1e-4)


@pytest.mark.parametrize("name", ANY_SIZE)
def test_one_session_takes_three_sizes(skiff, build, data, name):
    source = data / "models" / f"{name}.onnx"
    peer = peer_session(with_precise_sigmoids(source))
    library = ctypes.CDLL(build / "lib" / "libskiff.so")
    library.skiff_last_error.restype = ctypes.c_char_p
    size, address = ctypes.c_size_t, ctypes.c_void_p

    def call(function, *arguments):
        assert getattr(library, f"skiff_{function}")(*arguments) == 0, library.skiff_last_error()

    model, session = address(), address()
    call("model_load_file", bytes(convert(skiff, source)), None, ctypes.byref(model))
    call("session_create", model, None, ctypes.byref(session))
    for extents in ((320, 320), (480, 640), (224, 160)):
        x = ANY_SIZE[name](data, *extents)
        call(
            "session_set_input_shape",
            session,
            size(0),
            (ctypes.c_int64 * 4)(*x.shape),
            size(4),
        )
        call("session_set_input", session, size(0), 0, x.tobytes(), size(x.nbytes))
        call("session_run", session)
        expected = peer_outputs(peer, [x])
        actual = [np.full_like(y, np.nan) for y in expected]
        for index, y in enumerate(actual):
            call(
                "session_copy_output",
                session,
                size(index),
                address(y.ctypes.data),
                size(y.nbytes),
            )
        assert max(y.max() for y in expected) > 0.5, "the model finds nothing in this picture"
        assert_near(actual, expected, 1e-4)
    call("session_destroy", session)
    library.skiff_model_destroy(model)
