"""The submodules from which programs for ONNX Runtime import its classes and exceptions.

Once sys.modules["onnxruntime"] is Skiff, Python loads these files again as onnxruntime.capi. So
they define nothing, and import by absolute names: a second copy has the same classes.
"""

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
