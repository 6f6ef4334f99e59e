"""What `skiff select` leaves out, and a library that it has made minimal for the demo's model."""

import os
import platform
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import Command, call
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import Graph


def left_out(skiff: Command, model: Path, *flags: str) -> dict[str, set[str]]:
    printed = skiff("select", model, "-o", skiff.folder / "lists", *flags).stdout
    lists = re.findall(r'#define SKIFF_WITHOUT_(\w+) "(.*)"', printed)
    return {kind.lower(): set(names.split()) for kind, names in lists}


def describe(build: Path, folder: str | Path, *arguments: object, status: int = 0) -> str:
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
    refusal = describe(build, "test/selected", shapes, option, status=1)
    assert "give `skiff select` this model and the options" in refusal
    # 16 bits need operators too, which only the option shows.
    advised = re.findall(r"--keep=\w+", refusal)
    assert advised == ([] if component == "precision" else [f"--keep={component}"])
    for flag in (*advised, f"--option={option}"):
        assert component not in left_out(skiff, shapes, "--minimal", flag)["components"]


@pytest.mark.parametrize("component", ["frames", "saved_state", "budget", "custom_operators"])
def test_what_only_a_call_reaches_can_be_kept(skiff: Command, shapes: Path, component: str) -> None:
    assert component in left_out(skiff, shapes, "--minimal")["components"]
    assert (
        component not in left_out(skiff, shapes, "--minimal", f"--keep={component}")["components"]
    )


def test_a_minimal_library_refuses_a_file_of_2019(build: Path, data: Path) -> None:
    model = data / "models" / "lenet_caffe.ms"
    assert "operators of 2019" in describe(build, "test/selected", model, status=1)


def gated_unit(folder: Path) -> Path:
    """The pass for channels rewrites this without making any of its operators."""
    graph = Graph()
    both = graph.op("Conv", graph.input(1, 16, 32, 32), graph.values(32, 16, 1, 1))
    graph.output("Mul", *graph.op("Split", both, axis=1, num_outputs=2, outputs=2))
    onnx.save(graph.model(), folder / "gated.onnx")
    return folder / "gated.onnx"


def test_a_pass_that_changes_the_model_stays(skiff: Command) -> None:
    lists = left_out(skiff, gated_unit(skiff.folder), "--minimal")
    assert "Slice" in lists["steps"] and "Channels" not in lists["operators"]


@pytest.mark.skipif(not os.environ.get("SKIFF_SLOW_TESTS"), reason="each builds a library")
@pytest.mark.parametrize(
    ("names", "flags"),
    [
        ("tflm_mnist_lstm_f32.tflite yunet_n_dynamic.onnx mlperf_vww_int8.tflite", ""),
        ("gated", "--minimal --no-xnnpack"),
        ("gtcrn_stream.onnx", "--minimal --no-xnnpack"),
        ("vittrack.onnx shufflenet_v2_int8_qoperator.onnx", "--minimal --no-xnnpack --isa"),
    ],
)
def test_a_selected_library_equals_the_whole_one(
    root: Path, build: Path, skiff: Command, data: Path, names: str, flags: str
) -> None:
    models = [skiff.folder / f"{index}.ms" for index, _ in enumerate(names.split())]
    for name, model in zip(names.split(), models, strict=True):
        source = gated_unit(skiff.folder) if name == "gated" else data / "models" / name
        skiff("convert", source, "-o", model)
    narrowest, widest = "portable" if platform.machine() == "x86_64" else "neon", None
    options = ["kernels=skiff"] if "--no-xnnpack" in flags else []
    if "--isa" in flags:
        flags = flags.replace("--isa", f"--isa={narrowest}")
        widest = describe(build, "lib", models[0]).split()[0]
    settings = {
        "MODELS": ";".join(map(str, models)),
        "SELECT_FLAGS": ";".join(flags.split()),
        "HOST_COMMAND": build / "bin" / "skiff",
        "BUILD_TOOLS": "OFF",
        "BUILD_TESTS": "OFF",
        "LTO": "OFF",
        "WERROR": "ON",
    }
    folder = root / "build-selected"
    defined = [f"-DSKIFF_{name}={value}" for name, value in settings.items()]
    call("cmake", "--preset", "default", "-B", folder, *defined, cwd=root)
    call("cmake", "--build", folder, "--target", "skiff_shared")
    capped = [f"isa={narrowest}"] if widest else []
    for model in models:
        for threads in ("threads=1", "threads=3"):
            whole = describe(build, "lib", model, threads, *options, *capped)
            assert describe(build, folder / "lib", model, threads) == whole
    if widest not in (None, narrowest):
        refusal = describe(build, folder / "lib", models[0], f"isa={widest}", status=1)
        assert f"--isa={widest}" in refusal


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


@pytest.mark.parametrize(
    ("flag", "offered"),
    [("--keep=nothing", "frames"), ("--keep=precision", "--option"), ("--isa=sve", "neon")],
)
def test_an_unknown_name_is_refused(skiff: Command, shapes: Path, flag: str, offered: str) -> None:
    assert offered in skiff("select", shapes, "-o", skiff.folder / "lists", flag, status=2).stderr
