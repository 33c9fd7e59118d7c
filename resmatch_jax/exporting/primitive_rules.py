"""The translation of JAX's primitives to operators of ONNX opset 17.

A rule is called as `rule(builder, equation, *operands)`, and returns the name of each result. At least one operand
is a `Tensor`, since the converter evaluates equations of constants itself.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from resmatch_jax.exporting.onnx_builder import GraphBuilder, Operand, Tensor, undo_broadcast

OPSET_VERSION = 17
_MAX_FLOAT32_TERM_COUNT = 1024  # longer sums accumulate in float64, because a runtime may add their terms in order

Rule = Callable[..., str | list[str]]


def _get_result_shape(equation: JaxprEqn) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape  # type: ignore[attr-defined]


def _add_elementwise(builder: GraphBuilder, operator: str, *operands: Operand) -> str:
    compact = [operand if isinstance(operand, Tensor) else undo_broadcast(operand) for operand in operands]
    shape, compact_shape = (np.broadcast_shapes(*(item.shape for item in items)) for items in (operands, compact))
    name = builder.add_node(operator, *compact)
    return name if compact_shape == shape else builder.add_node("Expand", name, shape)


def _make_elementwise_rule(operator: str) -> Rule:
    return lambda builder, _, *operands: _add_elementwise(builder, operator, *operands)


def _convert_select(builder: GraphBuilder, _: JaxprEqn, condition: Operand, if_false: Operand, if_true: Operand) -> str:
    return _add_elementwise(builder, "Where", condition, if_true, if_false)


def _convert_integer_power(builder: GraphBuilder, equation: JaxprEqn, x: Tensor) -> str:
    return builder.add_node("Pow", x, np.array(equation.params["y"], x.dtype))


def _convert_reshape(builder: GraphBuilder, equation: JaxprEqn, x: Tensor) -> str:
    order = equation.params.get("dimensions") if equation.primitive.name == "reshape" else None
    source = builder.add_node("Transpose", x, perm=order) if order else x
    return builder.add_node("Reshape", source, _get_result_shape(equation))


def _convert_broadcast(builder: GraphBuilder, equation: JaxprEqn, x: Tensor) -> str:
    shape, sizes = _get_result_shape(equation), dict(zip(equation.params["broadcast_dimensions"], x.shape, strict=True))
    name = builder.add_node("Reshape", x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return name if math.prod(shape) == math.prod(x.shape) else builder.add_node("Expand", name, shape)


def _convert_slice(builder: GraphBuilder, equation: JaxprEqn, x: Tensor) -> str:
    params, rank = equation.params, len(x.shape)
    strides = params["strides"] or [1] * rank
    return builder.add_node("Slice", x, params["start_indices"], params["limit_indices"], range(rank), strides)


def _convert_dynamic_slice(builder: GraphBuilder, equation: JaxprEqn, x: Tensor, *indices: Operand) -> str:
    sizes = np.array(equation.params["slice_sizes"])
    starts = np.clip(_require_constants(equation, indices), 0, x.shape - sizes)
    return builder.add_node("Slice", x, starts.tolist(), (starts + sizes).tolist())


def _convert_gather(builder: GraphBuilder, equation: JaxprEqn, x: Tensor, indices: Operand) -> str:
    """Apply the primitive to the flat index of each element, which gives the source of each element of the result."""
    flat_indices = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    operands = flat_indices, *_require_constants(equation, [indices])
    sources = np.asarray(equation.primitive.bind(*operands, **equation.params | {"fill_value": 0}))
    if np.array_equal(sources, flat_indices):
        return x.name
    return builder.add_node("Gather", builder.add_node("Reshape", x, [-1]), sources)


def _convert_pad(builder: GraphBuilder, equation: JaxprEqn, x: Operand, value: Operand) -> str:
    before, after, interior = zip(*equation.params["padding_config"], strict=True)
    if any(interior):
        raise NotImplementedError(f"pad with interior padding {interior} has no ONNX translation.")
    return builder.add_node("Pad", x, before + after, value)


def add_stack(builder: GraphBuilder, operands: Sequence[Operand], axis: int) -> str:
    """Append the equivalent of `numpy.stack`."""
    return builder.add_node("Concat", *(builder.add_node("Unsqueeze", x, [axis]) for x in operands), axis=axis)


def add_unstack(builder: GraphBuilder, x: Tensor, axis: int) -> list[str]:
    """Append the equivalent of `numpy.unstack`."""
    return [builder.add_node("Gather", x, np.array(index, np.int64), axis=axis) for index in range(x.shape[axis])]


def _convert_sum(builder: GraphBuilder, equation: JaxprEqn, x: Tensor) -> str:
    axes = equation.params["axes"]
    if math.prod(x.shape[axis] for axis in axes) <= _MAX_FLOAT32_TERM_COUNT:
        return builder.add_node("ReduceSum", x, axes, keepdims=0, noop_with_empty_axes=1)
    return builder.add_cast(builder.add_node("ReduceSum", builder.add_cast(x, np.float64), axes, keepdims=0), x.dtype)


def _convert_max(builder: GraphBuilder, equation: JaxprEqn, x: str | Tensor) -> str:
    return builder.add_node("ReduceMax", x, axes=equation.params["axes"], keepdims=0)


def _convert_any(builder: GraphBuilder, equation: JaxprEqn, x: Tensor) -> str:
    return builder.add_cast(_convert_max(builder, equation, builder.add_cast(x, np.int32)), bool)


def _convert_sort(builder: GraphBuilder, equation: JaxprEqn, x: Tensor) -> str:
    axis = equation.params["dimension"]
    return builder.add_node("TopK", x, [x.shape[axis]], axis=axis, largest=0)


def _convert_matrix_product(builder: GraphBuilder, equation: JaxprEqn, left: Operand, right: Operand) -> str:
    dimensions = equation.params["dimension_numbers"]
    if len(right.shape) != 2 or dimensions != (((len(left.shape) - 1,), (0,)), ((), ())):
        raise NotImplementedError(f"dot_general with dimension_numbers {dimensions} has no ONNX translation.")
    return builder.add_node("MatMul", left, right)


def _convert_convolution(builder: GraphBuilder, equation: JaxprEqn, x: Tensor, kernel: Operand) -> str:
    params = equation.params
    if max(params["lhs_dilation"]) > 1 or params["batch_group_count"] > 1:
        raise NotImplementedError("conv_general_dilated with lhs_dilation or batch groups has no ONNX translation.")
    input_order, kernel_order, result_order = params["dimension_numbers"]
    before, after = zip(*params["padding"], strict=True)
    name = builder.add_node(
        "Conv",
        builder.add_node("Transpose", x, perm=input_order),
        _require_constants(equation, [kernel])[0].transpose(kernel_order),
        strides=params["window_strides"],
        pads=before + after,
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return builder.add_node("Transpose", name, perm=np.argsort(result_order).tolist())


def _require_constants(equation: JaxprEqn, operands: Sequence[Any]) -> list[np.ndarray]:
    if any(isinstance(operand, Tensor) for operand in operands):
        raise NotImplementedError(
            f"{equation.primitive.name} with variable indices or weights has no ONNX translation."
        )
    return list(operands)


_ELEMENTWISE_OPERATORS = {
    **{name: name.capitalize() for name in ("abs", "add", "asinh", "div", "exp", "log", "max", "min", "mul", "neg")},
    **{name: name.capitalize() for name in ("sqrt", "sub", "tanh")},
    "logistic": "Sigmoid",
    "eq": "Equal",
    "gt": "Greater",
    "lt": "Less",
}

RULES: dict[str, Rule] = {
    **{name: _make_elementwise_rule(operator) for name, operator in _ELEMENTWISE_OPERATORS.items()},
    "ne": lambda builder, _, x, y: builder.add_node("Not", _add_elementwise(builder, "Equal", x, y)),
    "square": lambda builder, _, x: builder.add_node("Mul", x, x),
    "rsqrt": lambda builder, _, x: builder.add_node("Reciprocal", builder.add_node("Sqrt", x)),
    "log1p": lambda builder, _, x: builder.add_node("Log", builder.add_node("Add", x, np.ones((), x.dtype))),
    "integer_pow": _convert_integer_power,
    "select_n": _convert_select,
    "convert_element_type": lambda builder, equation, x: builder.add_cast(x, equation.params["new_dtype"]),
    "reshape": _convert_reshape,
    "squeeze": _convert_reshape,
    "broadcast_in_dim": _convert_broadcast,
    "transpose": lambda builder, equation, x: builder.add_node("Transpose", x, perm=equation.params["permutation"]),
    "slice": _convert_slice,
    "dynamic_slice": _convert_dynamic_slice,
    "gather": _convert_gather,
    "pad": _convert_pad,
    "concatenate": lambda builder, equation, *xs: builder.add_node("Concat", *xs, axis=equation.params["dimension"]),
    "stack": lambda builder, equation, *xs: add_stack(builder, xs, equation.params["axis"]),
    "unstack": lambda builder, equation, x: add_unstack(builder, x, equation.params["axis"]),
    "reduce_sum": _convert_sum,
    "reduce_max": _convert_max,
    "reduce_or": _convert_any,
    "sort": _convert_sort,
    "dot_general": _convert_matrix_product,
    "conv_general_dilated": _convert_convolution,
}
