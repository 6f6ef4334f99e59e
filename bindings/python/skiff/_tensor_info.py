"""What is known of a tensor besides its elements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._values import tensor_type


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output.

    In `shape`, an extent that the model leaves open is its name, or None. `scales` and
    `zero_points` are empty unless the tensor is quantized: real = scale * (q - zero_point).
    """

    name: str
    element_type: str
    shape: list[int | str | None] | None
    scales: list[float]
    zero_points: list[int]
    quantized_axis: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """For bfloat16, import ml_dtypes first."""
        return np.dtype(self.element_type)

    @property
    def type(self) -> str:
        """As ONNX Runtime writes it, such as "tensor(float)"."""
        return tensor_type(self.element_type)
