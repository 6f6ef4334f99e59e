"""Real models on emulated CPUs give the answers of the native build.

SKIFF_EMULATE lists the CPUs to try, such as "cortex-a53 Nehalem", or the builds "windows" and
"musl". All but x86 Linux need their cross build.
SKIFF_QEMU_AARCH64 names QEMU 10, without which no kernel for a particular core is chosen.
Emulation is slow, so the larger models run only with SKIFF_SLOW_TESTS.
"""

import os
import re
import shlex

import numpy as np
import onnx
import pytest
from conftest import ROOT, Command, call
from onnx_graphs import Graph, assert_near
from precision_tasks import check_blazeface, check_resnet8, check_ultraface

QEMU = os.environ.get("SKIFF_QEMU_AARCH64", "qemu-aarch64")
AARCH64 = [QEMU, "-L", "/usr/aarch64-linux-gnu", "-cpu"]
ARMV7 = ["qemu-arm", "-L", "/usr/arm-linux-gnueabihf", "-cpu"]
# The emulator, the build and the instruction set. None is the native one.
CPUS = {
    "cortex-a53": ([*AARCH64, "cortex-a53"], "build-aarch64", "neon"),
    "cortex-a55": ([*AARCH64, "cortex-a55"], "build-aarch64", "neondot"),
    "cortex-a76": ([*AARCH64, "cortex-a76"], "build-aarch64", "neondot"),
    "neoverse-v1": ([*AARCH64, "neoverse-v1"], "build-aarch64", "neoni8mm"),
    "cortex-a7": ([*ARMV7, "cortex-a7"], "build-armv7", "neon"),
    "Nehalem": (["qemu-x86_64", "-cpu", "Nehalem"], None, "portable"),
    "Haswell": (["qemu-x86_64", "-cpu", "Haswell"], None, "avx2"),
    "windows": (["wine"], "build-windows", None),
    "musl": (["qemu-aarch64", "-cpu", "cortex-a76"], "build-musl", "neondot"),
}
TONE = np.sin(np.arange(576, dtype=np.float32) / 10)[None] / 4
# The input of each model: a file, arrays, or None for seeded noise.
QUICK = {
    "lenet_caffe.ms": "lenet_caffe.bin",
    "mnist_8.onnx": "cat.bmp",
    "mlperf_resnet8_f32.tflite": "cat.bmp",
    "mlperf_resnet8_int8.tflite": "cat.bmp",
    "mlperf_resnet8_int8_qdq.onnx": "cat.bmp",
    "mlperf_vww_int8.tflite": "person.bmp",
    "tflm_person_detect_int8.tflite": "person.bmp",
    "mlperf_kws_int8.tflite": None,
    "mlperf_anomaly_int8.tflite": None,
    "tflm_mnist_lstm_f32.tflite": None,
    "gtcrn_stream.onnx": None,
}
SLOW = {
    "mediapipe_blazeface_short_f16.tflite": "face.jpg",
    "mediapipe_selfie_segmentation_f16.tflite": "face.jpg",
    "ultraface_rfb_320.onnx": "face.jpg",
    "mobilenet_v2_224_int8.tflite": "cat.bmp",
    "mobilenet_v2_224_uint8.tflite": "cat.bmp",
    "deeplabv3_mnv2_dm05_uint8.tflite": "bird_segmentation.bmp",
    "dtln_stage1_dynrange.tflite": None,
    "lenet5_exported.ms": "lenet5_exported.bin",
    "movenet_lightning_int8.tflite": "squat.bmp",
    "ppocr_v3_det.onnx": "missvickie_potato_chips.bmp",
    "shufflenet_v2_int8_qoperator.onnx": "cat.bmp",
    "silero_vad.onnx": [TONE, np.zeros((2, 1, 128), np.float32), np.array(16000)],
    "super_resolution_espcn.onnx": "cat.bmp",
    "traffic_lstm_ssd_uint8.tflite": None,
    "vittrack.onnx": None,
    "yunet_n_dynamic.onnx": "face.jpg",
}
# Pictures are scaled for the models that leave their size open.
SHAPES = {"ppocr_v3_det.onnx": "1x3x256x256", "yunet_n_dynamic.onnx": "1x3x160x160"}
MODELS = QUICK | (SLOW if os.environ.get("SKIFF_SLOW_TESTS") else {})


@pytest.fixture(params=os.environ.get("SKIFF_EMULATE", "").split())
def cpu(request):
    return request.param


def command_line(cpu, build, program):
    emulator, folder, _ = CPUS[cpu]
    program += ".exe" if cpu == "windows" else ""
    return [*emulator, str((ROOT / folder if folder else build) / "bin" / program)]


@pytest.fixture
def emulated(cpu, build, tmp_path):
    folder = tmp_path / "emulated"
    folder.mkdir()
    script = folder / "skiff"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command_line(cpu, build, "skiff"))} "$@"\n')
    script.chmod(0o755)
    return Command(script, folder)


@pytest.mark.parametrize("name", MODELS)
def test_the_same_answers(skiff, emulated, data, name):
    model, arrays, flags = data / "models" / name, [], []
    if isinstance(MODELS[name], str):
        flags = ["--input", data / "inputs" / MODELS[name]]
        flags += ["--shape", SHAPES[name]] if name in SHAPES else []
    elif MODELS[name]:
        arrays = MODELS[name]
    else:
        random = np.random.default_rng(0)
        for described in skiff.json("inspect", model)["inputs"]:
            reach = 1 if described["type"] == "float32" else 100
            shape = described.get("guessed_shape", described["shape"])
            arrays.append(random.uniform(0, reach, shape).astype(described["type"]))
    # Under this policy integer operators give the same bits on every CPU.
    exact = [*flags, "--policy", "reproducible"]
    assert_near(emulated.run(model, arrays, *exact), skiff.run(model, arrays, *exact), 1e-4)

    # By default XNNPACK may take them, which rounds otherwise.
    theirs, ours = emulated.run(model, arrays, *flags), skiff.run(model, arrays, *flags)
    if "int8" not in name:
        assert_near(theirs, ours, 1e-4)
    elif ours[0].dtype.kind == "f":
        assert theirs[0].argmax() == ours[0].argmax()
    else:
        assert np.abs(theirs[0].astype(int) - ours[0]).max() <= 9  # as between LiteRT's two paths


def test_float16_keeps_the_tasks(cpu, emulated, data):
    flags = ["--precision", "float16"]
    model = data / "models" / "mlperf_resnet8_f32.tflite"
    has_arithmetic = cpu in ("cortex-a55", "cortex-a76", "neoverse-v1", "musl")
    sums = emulated.json("inspect", model, *flags)["precision"]["sums"]
    assert sums == ("float16" if has_arithmetic else "float32")
    check_blazeface(emulated, data, flags)
    if os.environ.get("SKIFF_SLOW_TESTS"):
        check_ultraface(emulated, data, flags)
        check_resnet8(emulated, data, flags)


def test_file_names_in_any_script(cpu, emulated):
    folder = emulated.folder / "données 模型"
    (folder / "картинки").mkdir(parents=True)
    np.save(folder / "картинки/🚤.npy", np.float32([[1, 2]]))
    graph = Graph()
    graph.output("MatMul", graph.input(1, 2), np.float32([[1, 0], [3, 2]]))
    model = graph.model()
    model.graph.node[0].output[0] = model.graph.output[0].name = "é:0"
    source, converted = folder / "ü.onnx", folder / "ü.ms"
    onnx.save(model, source, save_as_external_data=True, location="重み.bin", size_threshold=0)
    emulated("convert", source, "-o", converted)
    emulated("quantize", converted, "--calibration", folder / "картинки", "-o", folder / "ß.ms")
    assert "ß.ms" in emulated("report", folder, "--milliseconds", 1).stdout
    flags = ["--input", folder / "картинки", "--output-dir", folder / "結果"]
    assert "🚤.npy" in emulated("run", converted, *flags, "--cache", folder / "κ").stdout
    (result,) = (folder / "結果/🚤.npy").iterdir()
    assert result.name == ("0-é_0.npy" if cpu == "windows" else "0-é:0.npy")
    np.testing.assert_array_equal(np.load(result), [[7, 4]])
    assert "à.ms" in emulated.refusal("run", folder / "à.ms")


def test_no_shared_model_is_left_out(cpu, data):
    assert {path.name for path in (data / "models").iterdir()} == {*QUICK, *SLOW}


def test_cpuinfo_sees_the_core(cpu, emulated, data):
    if CPUS[cpu][1] != "build-aarch64":
        pytest.skip("only QEMU 10 describes the core")
    model = data / "models" / "mnist_8.onnx"
    report = emulated("report", model, "--threads", 1, "--milliseconds", 1).stdout
    assert re.search(rf"^cores +\d+ x {cpu} ", report, re.MULTILINE | re.IGNORECASE), report


def test_the_benchmark_passes_on_the_expected_instruction_set(cpu, build, data):
    benchmark = command_line(cpu, build, "skiff_benchmark")
    flags = [f"--modelPath={data}/models/lenet_caffe.ms", "--loopCount=1", "--warmUpLoopCount=0"]
    isa = (
        CPUS[cpu][2]
        or re.search(r" on (\w+):", call(build / "bin/skiff_benchmark", *flags).stdout)[1]
    )
    assert f" on {isa}:" in call(*benchmark, *flags).stdout
    files = data / "inputs" / "lenet_caffe"
    call(*benchmark, flags[0], f"--inDataPath={files}.bin", f"--calibDataPath={files}.out")
