"""Runs neural networks on ARM and x86 CPUs.

session = skiff.InferenceSession("model.onnx")
outputs = session.run(None, {"input": array})
"""

from . import _skiff, capi, lite
from ._convert import convert
from ._errors import (
    Cancelled,
    Error,
    FileError,
    InputMismatch,
    InvalidArgument,
    InvalidModel,
    LimitExceeded,
    OutOfMemory,
    RunFailed,
    Unsupported,
)
from ._generator import Generator
from ._io_binding import IOBinding
from ._onnxruntime import (
    ModelMetadata,
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from ._operators import Node, Operator
from ._quantize import quantize
from ._run_options import RunOptions
from ._session import InferenceSession, Model, Step
from ._session_options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, SessionOptions
from ._skiff import isa, set_isa
from ._tensor_info import TensorInfo
from ._values import OrtDevice, OrtValue, copy_tensors

NodeArg = TensorInfo

__version__ = _skiff.version()
__all__ = [
    "Cancelled",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputMismatch",
    "InvalidArgument",
    "InvalidModel",
    "LimitExceeded",
    "Model",
    "ModelMetadata",
    "Node",
    "NodeArg",
    "Operator",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "OutOfMemory",
    "RunFailed",
    "RunOptions",
    "SessionOptions",
    "Step",
    "TensorInfo",
    "Unsupported",
    "capi",
    "convert",
    "copy_tensors",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "isa",
    "lite",
    "preload_dlls",
    "quantize",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_isa",
    "set_seed",
]
