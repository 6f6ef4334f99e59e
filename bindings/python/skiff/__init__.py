"""Runs neural networks on ARM and x86 CPUs.

session = skiff.InferenceSession("model.onnx")
outputs = session.run(None, {"input": array})
"""

from ._convert import convert
from ._errors import (
    Cancelled,
    Error,
    FileError,
    InvalidArgument,
    InvalidModel,
    LimitExceeded,
    OutOfMemory,
    RunFailed,
    Unsupported,
)
from ._quantize import quantize
from ._session import InferenceSession, Model, Step, TensorInfo
from ._skiff import isa, set_isa, version

__version__ = version()
__all__ = [
    "Cancelled",
    "Error",
    "FileError",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "LimitExceeded",
    "Model",
    "OutOfMemory",
    "RunFailed",
    "Step",
    "TensorInfo",
    "Unsupported",
    "convert",
    "isa",
    "quantize",
    "set_isa",
]
