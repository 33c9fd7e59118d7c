"""Conversion of a JAX function to ONNX, by interpreting its jaxpr.

Calls are inlined, scans are unrolled, and equations that do not depend on the input are evaluated.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr
from onnx import helper

from resmatch_jax import __version__
from resmatch_jax.exporting.onnx_builder import GraphBuilder, Operand, Tensor
from resmatch_jax.exporting.primitive_rules import OPSET_VERSION, RULES, add_stack, add_unstack

IR_VERSION = 8  # the newest that onnxruntime 1.13, deepImageJ's engine, reads
_IDENTITY_PRIMITIVES = ("optimization_barrier", "stop_gradient")
_CALL_PRIMITIVES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def convert_function(
    function: Callable[[jax.Array], jax.Array], shape: tuple[int, ...], input_name: str, output_name: str
) -> onnx.ModelProto:
    """Return an ONNX model that applies `function` to each element of a batch.

    Args:
        function: Maps one float32 array to another. Its indices must not depend on its argument.
        shape: The shape of its argument. The model's input has one more axis in front, of any length.
        input_name: The name of the model's input.
        output_name: The name of the model's output.

    Raises:
        NotImplementedError: If the result depends on a primitive that `RULES` lacks.
    """
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, np.float32))
    jaxpr, _ = dce_jaxpr(traced.jaxpr, [True], instantiate=True)
    builder, element = GraphBuilder(), Tensor("element", shape, np.dtype(np.float32))
    [result] = _interpret_jaxpr(builder, jaxpr, traced.consts, [element])
    result = Tensor(builder.add_node("Identity", result), result.shape, result.dtype)
    # A Scan over the batch keeps every shape static, and the memory that of one element.
    body = builder.build_graph("function", element, result)
    scan = helper.make_node("Scan", [input_name], [output_name], body=body, num_scan_inputs=1)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *value.shape])]
        for name, value in ((input_name, element), (output_name, result))
    )
    return helper.make_model(
        helper.make_graph([scan], "batched_function", inputs, outputs),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        producer_name="resmatch-jax",
        producer_version=__version__,
    )


def _interpret_jaxpr(
    builder: GraphBuilder, jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Operand]
) -> list[Operand]:
    values: dict[Any, Operand] = dict(zip(jaxpr.constvars, map(np.asarray, constants), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read_operand(atom: Any) -> Operand:
        dtype = atom.aval.dtype
        return np.asarray(atom.val, dtype) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _interpret_equation(builder, equation, list(map(read_operand, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read_operand, jaxpr.outvars))


def _inline_call(builder: GraphBuilder, closed_jaxpr: Any, arguments: Sequence[Operand]) -> list[Operand]:
    return _interpret_jaxpr(builder, closed_jaxpr.jaxpr, closed_jaxpr.consts, arguments)


def _interpret_equation(builder: GraphBuilder, equation: JaxprEqn, operands: list[Operand]) -> list[Operand]:
    name, params = equation.primitive.name, equation.params
    if name in _IDENTITY_PRIMITIVES:
        return operands
    if name in _CALL_PRIMITIVES:
        return _inline_call(builder, params[_CALL_PRIMITIVES[name]], operands)
    if name == "cond" and params.get("branches_platforms"):  # of `lax.platform_dependent`; None is its default
        return _inline_call(builder, params["branches"][params["branches_platforms"].index(None)], operands[1:])
    if name == "scan" and not params["reverse"]:
        return _unroll_scan(builder, equation, operands)
    if not any(isinstance(operand, Tensor) for operand in operands):
        return [np.asarray(result) for result in jax.tree.leaves(equation.primitive.bind(*operands, **params))]
    if name not in RULES:
        raise NotImplementedError(f"The primitive {name} has no ONNX translation.")
    names = jax.tree.leaves(RULES[name](builder, equation, *operands))
    return [_make_tensor(name, variable) for name, variable in zip(names, equation.outvars, strict=True)]


def _unroll_scan(builder: GraphBuilder, equation: JaxprEqn, operands: list[Operand]) -> list[Operand]:
    """The operands are constants, carries and scanned arrays; the results are carries and stacked arrays."""
    body = equation.params["jaxpr"]

    def count_unscanned(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        """The ranks identify scanned values in every release of JAX, unlike the primitive's parameters."""
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    carry_count = count_unscanned(equation.outvars, body.jaxpr.outvars)
    scanned_start = count_unscanned(equation.invars, body.jaxpr.invars)
    constants, carries = operands[: scanned_start - carry_count], operands[scanned_start - carry_count : scanned_start]
    sequences = [_unstack_operand(builder, operand) for operand in operands[scanned_start:]]
    step_outputs = []
    for index in range(equation.params["length"]):
        results = _inline_call(builder, body, [*constants, *carries, *(sequence[index] for sequence in sequences)])
        carries = results[:carry_count]
        step_outputs.append(results[carry_count:])
    columns = zip(zip(*step_outputs, strict=True), equation.outvars[carry_count:], strict=True)
    return [*carries, *(_make_tensor(add_stack(builder, outputs, 0), variable) for outputs, variable in columns)]


def _unstack_operand(builder: GraphBuilder, operand: Operand) -> list[Operand]:
    if isinstance(operand, Tensor):
        return [Tensor(name, operand.shape[1:], operand.dtype) for name in add_unstack(builder, operand, 0)]
    return [np.asarray(element) for element in operand]


def _make_tensor(name: str, variable: Any) -> Tensor:
    return Tensor(name, variable.aval.shape, variable.aval.dtype)
