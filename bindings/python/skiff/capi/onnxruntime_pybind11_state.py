"""ONNX Runtime's exceptions, each as the class that Skiff raises in its place, and its options."""

from skiff import _errors
from skiff._onnxruntime import ModelMetadata as ModelMetadata
from skiff._onnxruntime import OrtMemType as OrtMemType
from skiff._onnxruntime import get_all_providers as get_all_providers
from skiff._onnxruntime import get_available_providers as get_available_providers
from skiff._onnxruntime import get_device as get_device
from skiff._onnxruntime import set_default_logger_severity as set_default_logger_severity
from skiff._onnxruntime import set_seed as set_seed
from skiff._run_options import RunOptions as RunOptions
from skiff._session import TensorInfo
from skiff._session_options import ExecutionMode as ExecutionMode
from skiff._session_options import ExecutionOrder as ExecutionOrder
from skiff._session_options import GraphOptimizationLevel as GraphOptimizationLevel
from skiff._session_options import SessionOptions as SessionOptions
from skiff._values import OrtDevice as OrtDevice
from skiff._values import OrtValue as OrtValue

NodeArg = TensorInfo

# ONNX Runtime raises these two for failures of every kind.
Fail = RuntimeException = _errors.Error
InvalidArgument = _errors.InvalidArgument
InvalidProtobuf = InvalidGraph = NoModel = _errors.InvalidModel
NoSuchFile = _errors.FileError
NotImplemented = _errors.Unsupported
ModelLoadCanceled = _errors.Cancelled
EPFail = EngineError = DeviceReset = _errors.NeverRaised
ModelLoaded = ModelRequiresCompilation = NotFound = _errors.NeverRaised
