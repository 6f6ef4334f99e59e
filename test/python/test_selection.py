"""What `skiff select` leaves out, and a library that it has made minimal for the demo's model."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import Command, call
from onnx import TensorProto, helper, numpy_helper


def left_out(skiff: Command, model: Path, *flags: str) -> dict[str, set[str]]:
    printed = skiff("select", model, "-o", skiff.folder / "lists", *flags).stdout
    lists = re.findall(r'#define SKIFF_WITHOUT_(\w+) "(.*)"', printed)
    return {kind.lower(): set(names.split()) for kind, names in lists}


def describe(build: Path, folder: str, *arguments: object, status: int = 0) -> str:
    environment = os.environ | {"LD_LIBRARY_PATH": str(build / folder)}
    done = call(build / "bin" / "skiff_describe_runs", *arguments, env=environment, status=status)
    return str(done.stdout if status == 0 else done.stderr)


@pytest.fixture
def shapes(skiff: Command, root: Path) -> Path:
    model = skiff.folder / "shapes.ms"
    skiff("convert", root / "examples" / "demo" / "shapes.onnx", "-o", model)
    return Path(model)


@pytest.mark.parametrize("options", [[], ["threads=3"], ["kernels=skiff"], ["kernels=reference"]])
def test_a_minimal_library_has_the_same_kernels_and_results(
    build: Path, shapes: Path, options: list[str]
) -> None:
    whole = describe(build, "lib", shapes, *options)
    assert describe(build, "test/selected", shapes, *options) == whole


@pytest.mark.parametrize(
    ("option", "component"),
    [("policy=profile", "profile"), ("precision=float16", "precision"), ("cache=.", "cache")],
)
def test_a_minimal_library_says_how_to_keep_what_it_lacks(
    build: Path, skiff: Command, shapes: Path, option: str, component: str
) -> None:
    option = option.replace("=.", f"={skiff.folder}")
    assert f"--keep={component}" in describe(build, "test/selected", shapes, option, status=1)
    for flag in (f"--keep={component}", f"--option={option}"):
        assert component not in left_out(skiff, shapes, "--minimal", flag)["components"]


def test_a_minimal_library_refuses_a_file_of_2019(build: Path, data: Path) -> None:
    model = data / "models" / "lenet_caffe.ms"
    assert "--keep=format_2019" in describe(build, "test/selected", model, status=1)


def test_without_the_flag_all_stays_that_an_app_could_reach(skiff: Command, data: Path) -> None:
    lists = left_out(skiff, data / "models" / "mlperf_vww_int8.tflite")
    assert lists["components"] == {"format_2019", "masks"}
    assert not lists["steps"]
    assert "Slice" not in lists["operators"]  # of the same family as Transpose


@pytest.mark.parametrize(
    ("model", "kept", "gone"),
    [
        ("mobilenet_v2_224_int8.tflite", "integers", "general_depthwise int16_products transposes"),
        ("mobilenet_v2_224_uint8.tflite", "general_depthwise", "changing_shapes"),
        ("mlperf_resnet8_int8_qdq.onnx", "int16_products", "general_depthwise"),
        ("mnist_8.onnx", "epilogues", "integers"),
        ("lenet_caffe.ms", "format_2019", "masks"),
        ("yunet_n_dynamic.onnx", "changing_shapes budget half_floats", "state frames"),
    ],
)
def test_components_follow_the_model(
    skiff: Command, data: Path, model: str, kept: str, gone: str
) -> None:
    components = left_out(skiff, data / "models" / model, "--minimal")["components"]
    assert not components & set(kept.split())
    assert components >= set(gone.split())


@pytest.mark.parametrize("weight", [-127, -128])
def test_weights_that_arm_must_widen_keep_int16_on_any_host(skiff: Command, weight: int) -> None:
    weights = numpy_helper.from_array(np.full((8, 4), weight, np.int8), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.INT8, [2, 8])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, [2, 4])],
        [weights],
    )
    model = skiff.folder / "product.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), model)
    components = left_out(skiff, model, "--minimal")["components"]
    assert ("int16_products" in components) == (weight == -127)


def test_a_custom_node_keeps_its_family(skiff: Command, root: Path) -> None:
    lists = left_out(skiff, root / "test" / "data" / "custom" / "scale.ms", "--minimal")
    assert "Custom" not in lists["operators"] | lists["steps"]
    assert "custom_operators" not in lists["components"]


@pytest.mark.parametrize(("flag", "offered"), [("--keep=nothing", "frames"), ("--isa=sve", "neon")])
def test_an_unknown_name_is_refused(skiff: Command, shapes: Path, flag: str, offered: str) -> None:
    assert offered in skiff("select", shapes, "-o", skiff.folder / "lists", flag, status=2).stderr
