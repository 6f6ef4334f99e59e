"""Where ONNX Runtime defines the classes that it writes in Python."""

from skiff._io_binding import IOBinding
from skiff._session import InferenceSession
from skiff._values import OrtDevice, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
