"""Construction of an ONNX graph whose shapes are static."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Tensor(NamedTuple):
    """A value of the graph that depends on its input."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


Operand = Tensor | np.ndarray  # an array is a constant


class GraphBuilder:
    """Collects the nodes and the constants of one graph."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: dict[tuple[Any, ...], onnx.TensorProto] = {}

    def add_node(self, operator: str, *inputs: str | Operand | Sequence[int], **attributes: Any) -> str:
        """Append a node, and return the name of its first output.

        Args:
            operator: The ONNX operator.
            *inputs: Names of values, operands, or sequences of integers, which become int64 constants.
            **attributes: The operator's attributes.
        """
        input_names = [self._resolve_input(value) for value in inputs]
        output_names = [f"{operator}_{len(self._nodes)}_{index}" for index in range(2 if operator == "TopK" else 1)]
        self._nodes.append(helper.make_node(operator, input_names, output_names, **attributes))
        return output_names[0]

    def add_cast(self, value: str | Operand, dtype: Any) -> str:
        """Append a conversion of `value` to the NumPy type `dtype`."""
        return self.add_node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def build_graph(self, name: str, source: Tensor, result: Tensor) -> onnx.GraphProto:
        """Return the graph from `source` to `result`."""
        inputs, outputs = (
            [helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)]
            for value in (source, result)
        )
        return helper.make_graph(self._nodes, name, inputs, outputs, list(self._initializers.values()))

    def _resolve_input(self, value: str | Operand | Sequence[int]) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, Tensor):
            return value.name
        if not isinstance(value, np.ndarray):
            return self._add_initializer(np.array(value, np.int64))
        compact = undo_broadcast(value)
        name = self._add_initializer(compact)
        return name if compact.shape == value.shape else self.add_node("Expand", name, value.shape)

    def _add_initializer(self, array: np.ndarray) -> str:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._initializers:
            self._initializers[key] = numpy_helper.from_array(array, f"constant_{len(self._initializers)}")
        return self._initializers[key].name


def undo_broadcast(array: np.ndarray) -> np.ndarray:
    """Reduce to length 1 each axis along which `array` is constant, so that masks do not inflate the file."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array
