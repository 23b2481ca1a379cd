"""What kernels for triton-ascend write, and the interpreter refuses or reads in another way."""

import ast
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from torch_npu._stand_ins.triton.arithmetic import handle_of, tensor_of, values_of
from torch_npu._stand_ins.triton.compiler.program import Value


def _arange(semantic: Any, start: int, end: int, *, ret_ty: Any = None) -> Any:
    if not (isinstance(start, int) and isinstance(end, int) and 0 <= start < end < 2**31):
        raise ValueError(f"arange needs constants with 0 <= start < end, but got {start}, {end}")
    return tensor_of(semantic.builder.create_make_range(None, start, end), [end - start])


def _with_overflow_mode(cast: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(cast)
    def cast_within(
        input: Any, dtype: Any, *args: Any, overflow_mode: Any = None, **kw: Any
    ) -> Any:
        if overflow_mode not in (None, "trunc", "saturate"):
            raise ValueError(f"overflow_mode must be trunc or saturate, but got {overflow_mode!r}")
        if overflow_mode == "saturate":
            input = _saturated(input, tl.core._unwrap_if_constexpr(dtype))
        return cast(input, dtype, *args, **kw)

    return cast_within


def _saturated(tensor: Any, dtype: Any) -> Any:
    if not dtype.is_int() or dtype.int_bitwidth not in (8, 16, 32):
        raise NotImplementedError(f"The stand-in for triton-ascend cannot saturate to {dtype}")
    values = values_of(tensor.handle).astype(np.float64)
    within = values.clip(dtype.get_int_min_value(), dtype.get_int_max_value())
    return tensor_of(handle_of(within, dtype), tensor.shape)


def _has_no_truth(value: Any) -> bool:
    """A block, or a scalar of a kernel that is being compiled."""
    is_tensor = isinstance(value, tl.tensor)
    return is_tensor and (value.type.is_block() or isinstance(value.handle, Value))


def _logical(is_and: bool, left: Any, right: Callable[[], Any]) -> Any:
    if _has_no_truth(left):
        return left.logical_and(right()) if is_and else left.logical_or(right())
    if bool(left) == is_and:
        return right()
    return left


def _negated(value: Any) -> Any:
    return value == 0 if _has_no_truth(value) else not value


class _ElementwiseLogic(ast.NodeTransformer):
    """Compiled, `and`, `or` and `not` work on each element. Python would take a block for True."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        is_and = ast.Constant(isinstance(node.op, ast.And))

        def join(left: ast.expr, right: ast.expr) -> ast.expr:
            later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), right)
            return _call(_logical, node, is_and, left, later)

        return functools.reduce(join, node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call(_negated, node, node.operand) if isinstance(node.op, ast.Not) else node


def _call(function: Callable[..., Any], place: ast.expr, *arguments: ast.expr) -> ast.expr:
    # The interpreter copies its own globals into a kernel's.
    name = f"_torch_npu{function.__name__}"
    setattr(interpreter, name, function)
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), place)


def install() -> None:
    triton._utils.is_power_of_two = lambda size: True  # only blocks' shapes are tested with it
    interpreter.TritonSemantic.arange = _arange
    for owner, name in ((tl, "cast"), (tl.tensor, "cast"), (tl.tensor, "to")):
        setattr(owner, name, _with_overflow_mode(getattr(owner, name)))
    transformer = interpreter.FunctionRewriter.ast_transformer
    transformer.visit_Module = lambda tree: transformer.generic_visit(
        _ElementwiseLogic().visit(tree)
    )
