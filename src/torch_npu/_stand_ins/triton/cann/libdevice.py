"""A stand-in from torch-npu-anywhere for triton-ascend's `libdevice`, with C's meanings."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import interpreter_semantic

from torch_npu._stand_ins import no_other_names
from torch_npu._stand_ins.triton.arithmetic import Array, handle_of, tensor_of, values_of
from torch_npu._stand_ins.triton.compiler.operations import Emitter

__getattr__ = no_other_names("triton.language.extra.cann.libdevice")

_PREDICATES = ("isinf", "isnan", "signbit")


def _elementwise(name: str, formula: Callable[..., Array]) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        tensors = [interpreter_semantic.to_tensor(operand) for operand in operands]
        floats = [tensor for tensor in tensors if tensor.dtype.is_floating()]
        if not floats:
            raise TypeError(f"libdevice's {name} takes floats, not {tensors[0].dtype}")
        blocks = [tensor for tensor in floats if tensor.shape]
        dtype = tl.int1 if name in _PREDICATES else (blocks or floats)[0].dtype
        if isinstance(builder := interpreter_semantic.builder, Emitter):
            value = builder.function(name, dtype, *(tensor.handle for tensor in tensors))
            return tensor_of(value, value.shape)
        with np.errstate(all="ignore"):
            values = formula(*(values_of(x.handle).astype(np.float64) for x in tensors))
        is_block = any(tensor.shape for tensor in tensors)
        return tensor_of(handle_of(values, dtype), values.shape if is_block else ())

    return function


def _round(x: Array) -> Array:
    return np.trunc(x) + np.where(np.abs(np.modf(x)[0]) >= 0.5, np.sign(x), 0)


_FORMULAS: dict[str, Callable[..., Array]] = {
    name: getattr(np, name)
    for name in (
        *("ceil", "floor", "trunc", "rint", "copysign", "fmod", *_PREDICATES),
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "hypot"),
        *("cos", "cosh", "sin", "sinh", "tan", "tanh"),
    )
} | {
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "erf": np.vectorize(math.erf),
    "nearbyint": np.rint,
    "pow": np.power,
    "round": _round,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
globals().update({name: _elementwise(name, formula) for name, formula in _FORMULAS.items()})
