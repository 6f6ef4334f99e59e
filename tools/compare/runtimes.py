"""Each runtime behind one interface, at the same precision and through its leanest Python calls.

A timed run starts with the inputs in memory, in the model's own layout, and ends with the outputs
there. Making a Runtime imports its library, so only workers do that.
"""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from suite import Array


@dataclass
class Job:
    source: Path
    inputs: list[Array]
    threads: int
    build: Path
    skiff_options: dict[str, str]
    # As the runtime of the source's format gives them; empty for that runtime.
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)

    @property
    def precision(self) -> str:
        return self.skiff_options.get("precision", "float32")


def call(*command: str | Path, folder: Path | None = None) -> None:
    done = subprocess.run(
        command,
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        lines = (done.stdout + done.stderr).strip().splitlines() or [""]
        raise RuntimeError(f"its converter ended with status {done.returncode}: {lines[-1]}")


class Runtime:
    title = ""
    formats: tuple[str, ...] = (".onnx", ".tflite")
    converts = False  # whether it loads what convert() makes, rather than the source
    lowers_precision = True  # whether it can compute a float32 model in 16 bits
    version = ""

    def __init__(self, job: Job) -> None:
        self.job = job

    def convert(self, target: Path) -> None:
        """Writes `target`, in a folder of its own."""
        raise NotImplementedError

    def load(self, path: Path) -> None:
        raise NotImplementedError

    def run(self) -> None:
        raise NotImplementedError

    def outputs(self) -> list[Array]:
        raise NotImplementedError


class TensorInfo(ctypes.Structure):
    """The first fields of skiff_tensor_info."""

    _fields_ = (("name", ctypes.c_char_p), ("type", ctypes.c_int))


class Skiff(Runtime):
    title = "Skiff"
    converts = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.library = ctypes.CDLL(str(job.build / "lib" / "libskiff.so"))
        for name in ("version", "last_error", "type_name"):
            getattr(self.library, f"skiff_{name}").restype = ctypes.c_char_p
        self.version = self.library.skiff_version().decode()
        self.session = ctypes.c_void_p()

    def convert(self, target: Path) -> None:
        call(self.job.build / "bin" / "skiff", "convert", self.job.source, "-o", target)

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.skiff_last_error().decode())

    def info(self, side: str, index: int) -> TensorInfo:
        info = ctypes.POINTER(TensorInfo)()
        get = getattr(self.library, f"skiff_session_{side}_info")
        self.check(get(self.session, ctypes.c_size_t(index), ctypes.byref(info)))
        return info.contents

    def load(self, path: Path) -> None:
        library, size = self.library, ctypes.c_size_t
        options, model = ctypes.c_void_p(), ctypes.c_void_p()
        self.check(library.skiff_options_create(ctypes.byref(options)))
        for name, value in {
            "threads": str(self.job.threads),
            **self.job.skiff_options,
        }.items():
            if name == "isa":
                self.check(library.skiff_set_isa(value.encode()))
            else:
                self.check(library.skiff_options_set(options, name.encode(), value.encode()))
        self.check(library.skiff_model_load_file(bytes(path), options, ctypes.byref(model)))
        self.check(library.skiff_session_create(model, None, ctypes.byref(self.session)))
        for index, x in enumerate(self.job.inputs):
            dims = (ctypes.c_int64 * x.ndim)(*x.shape)
            self.check(
                library.skiff_session_set_input_shape(self.session, size(index), dims, size(x.ndim))
            )
            data = (
                self.info("input", index).type,
                ctypes.c_void_p(x.ctypes.data),
                size(x.nbytes),
            )
            self.check(library.skiff_session_set_input(self.session, size(index), *data))
        self.check(library.skiff_session_prepare(self.session))

    def run(self) -> None:
        self.check(self.library.skiff_session_run(self.session))

    def outputs(self) -> list[Array]:
        results = []
        for index in range(self.library.skiff_session_output_count(self.session)):
            data, count = ctypes.c_void_p(), ctypes.c_size_t()
            where = (ctypes.c_size_t(index), ctypes.byref(data), ctypes.byref(count))
            self.check(self.library.skiff_session_output_data(self.session, *where))
            dtype = self.library.skiff_type_name(self.info("output", index).type).decode()
            results.append(np.frombuffer(ctypes.string_at(data, count.value), dtype))
        return results


class OnnxRuntime(Runtime):
    title = "ONNX Runtime"
    lowers_precision = False
    formats = (".onnx",)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self.library = onnxruntime
        self.version = onnxruntime.__version__

    def open_session(self, path: Path) -> Any:
        options = self.library.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3  # printing a warning in each run would count as its time
        return self.library.InferenceSession(path, options, ["CPUExecutionProvider"])

    def load(self, path: Path) -> None:
        self.session = self.open_session(path)
        self.job.input_names = [each.name for each in self.session.get_inputs()]
        self.job.output_names = [each.name for each in self.session.get_outputs()]
        self.binding = self.session.io_binding()
        for name, value in zip(self.job.input_names, self.job.inputs, strict=True):
            self.binding.bind_cpu_input(name, value)
        for name in self.job.output_names:
            self.binding.bind_output(name)

    def run(self) -> None:
        self.session.run_with_iobinding(self.binding)

    def outputs(self) -> list[Array]:
        return list(self.binding.copy_outputs_to_cpu())


class LiteRt(Runtime):
    title = "LiteRT"
    lowers_precision = False
    formats = (".tflite",)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        import ai_edge_litert.interpreter

        self.library = ai_edge_litert.interpreter
        self.version = ai_edge_litert.__version__

    def load(self, path: Path) -> None:
        self.interpreter = self.library.Interpreter(str(path), num_threads=self.job.threads)
        self.interpreter.allocate_tensors()
        inputs = self.interpreter.get_input_details()
        self.results = self.interpreter.get_output_details()
        self.job.input_names = [each["name"] for each in inputs]
        self.job.output_names = [each["name"] for each in self.results]
        for each, value in zip(inputs, self.job.inputs, strict=True):
            self.interpreter.set_tensor(each["index"], value)

    def run(self) -> None:
        self.interpreter.invoke()

    def outputs(self) -> list[Array]:
        return [self.interpreter.get_tensor(each["index"]) for each in self.results]


class OpenVino(Runtime):
    title = "OpenVINO"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # Its model converter, which is not needed here, sends usage statistics when imported.
        modules: dict[str, Any] = sys.modules
        modules["openvino.tools.ovc"] = None
        import openvino

        self.library = openvino
        self.version = openvino.__version__.split("-")[0]
        self.core = openvino.Core()
        self.core.get_versions("CPU")  # loads the plug-in, which is part of the library

    def request_for(self, model: Any) -> Any:
        settings = {
            "INFERENCE_NUM_THREADS": self.job.threads,
            "INFERENCE_PRECISION_HINT": self.job.precision.replace("float", "f"),
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
        return self.core.compile_model(model, "CPU", settings).create_infer_request()

    def load(self, path: Path) -> None:
        model = self.core.read_model(path)
        if model.is_dynamic():
            shapes = (self.library.PartialShape(list(x.shape)) for x in self.job.inputs)
            model.reshape(dict(enumerate(shapes)))
        self.request = self.request_for(model)
        for index, value in enumerate(self.job.inputs):
            self.request.get_input_tensor(index).data[...] = value
        # The compiled base class, without the wrapper's conversions of arguments and results.
        self.infer = self.library._pyopenvino.InferRequest.infer

    def run(self) -> None:
        self.infer(self.request, {}, share_outputs=True, decode_strings=False)

    def outputs(self) -> list[Array]:
        return [self.request.get_tensor(name).data for name in self.job.output_names]


class Ncnn(Runtime):
    title = "ncnn"
    formats = (".onnx",)
    converts = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        import ncnn

        self.library = ncnn
        self.version = ncnn.__version__

    def convert(self, target: Path) -> None:
        # The package's own wrapper needs PyTorch; the program in it does not.
        package = importlib.util.find_spec("pnnx")
        if package is None or package.origin is None:
            raise ImportError("pnnx is not installed")
        work = target.parent / "pnnx"
        work.mkdir()
        shutil.copyfile(self.job.source, work / "model.onnx")
        samples = [f"{index}.npy" for index in range(len(self.job.inputs))]
        for name, value in zip(samples, self.job.inputs, strict=True):
            np.save(work / name, value)
        program = Path(package.origin).parent / "pnnx"
        call(program, "model.onnx", "input=" + ",".join(samples), "fp16=0", folder=work)
        (work / "model.ncnn.bin").rename(target.with_suffix(".bin"))
        (work / "model.ncnn.param").rename(target)
        shutil.rmtree(work)

    def load(self, path: Path) -> None:
        self.net = self.library.Net()
        options = self.net.opt
        options.num_threads = self.job.threads
        options.use_vulkan_compute = False
        options.use_bf16_storage = self.job.precision == "bfloat16"
        half = self.job.precision == "float16"
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = half
        if self.net.load_param(str(path)) or self.net.load_model(str(path.with_suffix(".bin"))):
            raise RuntimeError("it cannot load what pnnx made")
        # Its tensors have no batch axis and no 64-bit integers.
        self.arrays = [
            np.ascontiguousarray(
                x[0] if x.shape[:1] == (1,) else x,
                np.int32 if x.dtype == np.int64 else x.dtype,
            )
            for x in self.job.inputs
        ]
        self.feeds = [(f"in{i}", self.library.Mat(x).clone()) for i, x in enumerate(self.arrays)]
        self.names = [f"out{i}" for i in range(len(self.job.output_names))]

    def run(self) -> None:
        extractor = self.net.create_extractor()
        for name, value in self.feeds:
            extractor.input(name, value)
        self.results = [extractor.extract(name) for name in self.names]

    def outputs(self) -> list[Array]:
        if any(status != 0 for status, _ in self.results):
            raise RuntimeError("its run failed")
        return [np.array(value) for _, value in self.results]


class Mnn(Runtime):
    title = "MNN"
    converts = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        import MNN

        self.library = MNN
        self.version = MNN.version()

    def convert(self, target: Path) -> None:
        # The converter itself: the `mnnconvert` script around it also sends usage statistics.
        script = "import sys, _tools; _tools.mnnconvert(sys.argv)"
        source = self.job.source
        flags = (
            "-f",
            source.suffix[1:].upper(),
            "--modelFile",
            source,
            "--MNNModel",
            target,
        )
        call(sys.executable, "-c", script, *flags, folder=target.parent)

    def load(self, path: Path) -> None:
        nn, expr = self.library.nn, self.library.expr
        precision = {"float32": "high", "bfloat16": "lowBF", "float16": "low"}[self.job.precision]
        settings = {"backend": 0, "precision": precision, "numThread": self.job.threads}
        self.manager = nn.create_runtime_manager((settings,))
        self.module = nn.load_module_from_file(
            str(path),
            self.job.input_names,
            self.job.output_names,
            runtime_manager=self.manager,
            # A scalar input steers branches, which it can follow only with open shapes.
            shape_mutable=any(x.ndim == 0 for x in self.job.inputs),
        )
        self.layout = expr.NHWC if self.job.source.suffix == ".tflite" else expr.NCHW
        types = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8}
        arrays = [x.astype(np.int32) if x.dtype == np.int64 else x for x in self.job.inputs]
        # Its Python interface has no int8, but takes the same bytes.
        arrays = [x.view(np.uint8) if x.dtype == np.int8 else x for x in arrays]
        self.feeds = [
            expr.const(x, list(x.shape), self.layout, types[x.dtype.name]) for x in arrays
        ]

    def run(self) -> None:
        self.results = self.module.forward(self.feeds)

    def outputs(self) -> list[Array]:
        return [self.library.expr.convert(each, self.layout).read().copy() for each in self.results]


RUNTIMES: dict[str, type[Runtime]] = {
    "skiff": Skiff,
    "onnxruntime": OnnxRuntime,
    "litert": LiteRt,
    "openvino": OpenVino,
    "ncnn": Ncnn,
    "mnn": Mnn,
}
# Whose outputs the others must match.
HOME = {".onnx": "onnxruntime", ".tflite": "litert"}
