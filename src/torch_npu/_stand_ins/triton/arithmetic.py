"""bfloat16 and float8. The interpreter keeps their bits in integers, and would compute on those."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

Array = np.ndarray[Any, Any]

_FLOAT8 = {"fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}


def _is_packed(dtype: Any) -> bool:
    return dtype.name == "bf16" or dtype.name in _FLOAT8


def values_of(handle: Any) -> Array:
    name = handle.dtype.scalar.name
    if name == "bf16":
        return (handle.data.astype(np.uint32) << 16).view(np.float32)
    if name in _FLOAT8:
        return torch.from_numpy(handle.data.copy()).view(_FLOAT8[name]).float().numpy()
    return handle.data


def handle_of(values: Array, dtype: Any) -> Any:
    """Rounds to nearest even. float8 saturates, as in compiled Triton."""
    if dtype.name == "bf16":
        bits = values.astype(np.float32).view(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        data = np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)
    elif dtype.name in _FLOAT8:
        largest = torch.finfo(_FLOAT8[dtype.name]).max
        wide = torch.from_numpy(values.astype(np.float32).clip(-largest, largest))
        data = wide.to(_FLOAT8[dtype.name]).view(torch.uint8).numpy()
    else:
        data = values.astype(interpreter._get_np_dtype(dtype))
    return TensorHandle(data, dtype)


def tensor_of(handle: Any, shape: Any) -> Any:
    return tl.tensor(handle, tl.block_type(handle.dtype, list(shape)) if shape else handle.dtype)


def converted(tensor: Any, dtype: Any) -> Any:
    return tensor_of(handle_of(values_of(tensor.handle), dtype), tensor.shape)


def _widened(value: Any) -> Any:
    if isinstance(value, TensorHandle) and _is_packed(value.dtype.scalar):
        return TensorHandle(values_of(value), tl.float32)
    return value


def _in_float32(method: Callable[..., Any], typed_like: int) -> Callable[..., Any]:
    def compute(builder: Any, *operands: Any) -> Any:
        result = method(builder, *map(_widened, operands))
        if result.data.dtype == np.bool_:  # the interpreter gives a comparison its operands' type
            return TensorHandle(result.data, tl.int1)
        dtype = operands[typed_like].dtype.scalar
        return handle_of(result.data, dtype) if _is_packed(dtype) else result

    return compute


def _converting(method: Callable[..., Any]) -> Callable[..., Any]:
    def convert(builder: Any, source: Any, dtype: Any, *rounding: Any) -> Any:
        is_ours = _is_packed(source.dtype.scalar) or _is_packed(dtype.scalar)
        if is_ours and ir.ROUNDING_MODE.RTZ not in rounding:
            return handle_of(values_of(source), dtype.scalar)
        return method(builder, source, dtype, *rounding)

    return convert


def _folding(apply: Callable[..., Any]) -> Callable[..., Any]:
    def fold(operation: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple) or not any(_is_packed(x.dtype) for x in inputs):
            return apply(operation, inputs)
        results = apply(operation, tuple(tensor_of(_widened(x.handle), x.shape) for x in inputs))
        return tuple(converted(y, x.dtype) for x, y in zip(inputs, results, strict=True))

    return fold


@functools.cache
def mend_loop_bounds() -> None:
    """Up to Triton 3.6, the interpreter reads them in a way that NumPy 2.4 refuses."""
    prepare = interpreter._patch_lang_tensor

    def prepare_and_mend(tensor: Any, *scope: Any) -> None:
        prepare(tensor, *scope)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = prepare_and_mend


def _taking_bools(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Triton 3.6 gives a bool argument 32 bits, and then refuses it."""

    def converted(argument: Any) -> Any:
        if not isinstance(argument, bool):
            return convert(argument)
        return tl.tensor(TensorHandle(np.array([argument]), tl.int1), tl.int1)

    return converted


def install() -> None:
    mend_loop_bounds()
    interpreter._implicit_cvt = _taking_bools(interpreter._implicit_cvt)
    builder = interpreter.InterpreterBuilder
    typed_like = {"unary_op": 0, "binary_op": 0, "ternary_op": 2, "create_fma": 2, "create_dot": 2}
    for name, operand in typed_like.items():
        setattr(builder, name, _in_float32(getattr(builder, name), operand))
    for name in ("cast_impl", "create_fp_to_fp"):
        setattr(builder, name, _converting(getattr(builder, name)))
    builder.get_bf16 = lambda _, value: handle_of(np.array([value], np.float32), tl.bfloat16)
    folds = interpreter.ReduceScanOpInterface
    folds.apply = _folding(folds.apply)
