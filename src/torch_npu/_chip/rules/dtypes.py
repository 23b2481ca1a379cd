"""Dtypes that a chip lacks altogether, or treats in its own way."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.declaration import ANY, When, rule
from torch_npu._chip.dtype_numbers import NAMES
from torch_npu._chip.examples import Call
from torch_npu._chip.profiles import BEFORE_950, FIRST_GENERATION
from torch_npu._chip.tensors import short, tensors_in

_CAST = Call("ones(2).to(dtype)", dtype="torch.float32")
_FUSED_CASTS = ("npu::npu_dtype_cast", "npu::_npu_dtype_cast")
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
# These move bytes, or nothing at all.
_NO_ARITHMETIC = ("aten::copy_", "aten::resize_", "aten::_local_scalar_dense", "aten::is_pinned")


def computes_on(operator: str, arguments: Mapping[str, Any]) -> list[Tensor]:
    return [] if operator in _NO_ARITHMETIC else tensors_in(arguments.values())


def _cast_between(operator: str, arguments: Mapping[str, Any]) -> set[str]:
    """The dtypes of a cast on the device. For a transfer it is the host that converts."""
    dtypes = set()
    if operator in _FUSED_CASTS:
        target = arguments["dtype"]
        dtypes = {short(arguments["self"].dtype), NAMES.get(target) or short(target)}
    elif operator == "aten::copy_" and arguments["self"].device == arguments["src"].device:
        dtypes = {short(tensor.dtype) for tensor in tensors_in(arguments.values())}
    return dtypes if len(dtypes) > 1 else set()


@rule(
    "float64-cast",
    operators=["aten::to.dtype"],
    kind="differs",
    source="Ascend/pytorch, csrc/aten/common/ToKernelNpu.cpp",
    fix="Compute on the CPU where float64 matters.",
    example=_CAST.but(dtype="torch.float64"),
    when=When(casts_to=[torch.float64]),
    always=True,
)
def _(self: Tensor, dtype: torch.dtype) -> bool:
    """a cast to float64 gives float32"""
    # Autograd's formulas convert to whatever the forward pass had.
    return dtype == torch.float64 != self.dtype and torch._C._current_autograd_node() is None


@rule(
    "bfloat16",
    operators=[ANY, *_FUSED_CASTS],
    chips=FIRST_GENERATION,
    kind="refused",
    source="Ascend/pytorch, csrc/core/npu/NpuVariables.cpp; hiyouga/LlamaFactory#4165 and #7522",
    fix="Use float16.",
    example=_CAST.but(dtype="torch.bfloat16"),
    when=When(dtypes=[torch.bfloat16], casts_to=[torch.bfloat16]),
    always=True,
)
def _(operator: str, arguments: Mapping[str, Any]) -> bool:
    """casting to or computing in bfloat16"""
    return "bfloat16" in _cast_between(operator, arguments) or any(
        tensor.dtype == torch.bfloat16 for tensor in computes_on(operator, arguments)
    )


@rule(
    "float8-cast",
    operators=["aten::copy_"],
    chips=BEFORE_950,
    kind="refused",
    source="xLLM-AI/xllm#1427; deepseek-ai/DeepSeek-V3#903",
    fix="Convert the weights to bfloat16 or int8 on the CPU.",
    example=Call("weight.half()", weight="ones(4, dtype='int8')").but(
        weight="ones(4, dtype='float8_e4m3fn')"
    ),
    when=When(dtypes=_FLOAT8),
    always=True,
)
def _(operator: str, arguments: Mapping[str, Any]) -> bool:
    """a cast to or from float8"""
    return not _cast_between(operator, arguments).isdisjoint(map(short, _FLOAT8))


@rule(
    "float16-saturation",
    operators=["python::call"],
    chips=FIRST_GENERATION,
    kind="differs",
    source="Ascend/pytorch, csrc/core/npu/NpuVariables.cpp",
    fix="Detect overflow with torch.npu.get_npu_overflow_flag(), not with isinf().",
    example=Call("ones(2) * 6e4 * factor", factor=1).but(factor=2),
)
def _(function: Any, args: list[Any], result: Any) -> bool:
    """a float16 result overflows, and the chip gives 65504 where this gives infinity"""
    return (
        type(result) is Tensor
        and (result.dtype, result.device.type, result.layout) == (torch.half, "npu", torch.strided)
        and not result._is_view()
        and "empty" not in getattr(function, "__name__", "")
        and bool(result.detach().isinf().any())
        and not _is_infinite(args)
    )


def _is_infinite(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.is_floating_point() and bool(value.detach().cpu().isinf().any())
    if isinstance(value, list | tuple):
        return any(map(_is_infinite, value))
    return isinstance(value, float) and math.isinf(value)
