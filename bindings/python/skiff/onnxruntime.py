"""Skiff with ONNX Runtime's version number, for programs that check it.

import skiff.onnxruntime
sys.modules["onnxruntime"] = skiff.onnxruntime
"""

import skiff
from skiff import *  # noqa: F403

# The release whose interface Skiff follows.
__version__ = "1.32.0"
# This lets Python find onnxruntime.capi.
__path__ = skiff.__path__
