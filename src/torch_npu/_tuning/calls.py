"""A call of a tunable operator, without its data."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_npu._tuning.files import BadRecord, parse_json

CONVOLUTIONS = ("aten::_convolution", "aten::convolution_backward")
PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")
#: Operators with a kernel of ours, for which random numbers are valid inputs.
FUSED = (
    "npu::fast_gelu",
    "npu::npu_fast_gelu",
    "npu::npu_fast_gelu_backward",
    "npu::npu_swiglu",
    "npu::npu_swiglu_backward",
    "npu::npu_rotary_mul",
    "npu::_rotary_mul_input_backward",
    "npu::npu_rms_norm",
    "npu::npu_rms_norm_backward",
    "npu::npu_add_rms_norm",
    "npu::_add_rms_norm_backward",
    "npu::npu_group_norm_swish",
    "npu::npu_group_norm_swish_grad",
)
TUNABLE = (*CONVOLUTIONS, *PRODUCTS, *FUSED)

#: The types of arguments that never change the winner, and are left at their defaults.
_IGNORED = ("number", "float", "Optional[float]", "str")

#: The dtypes that are tuned, and what C++ calls them.
DTYPES = {torch.float32: "Float", torch.float16: "Half", torch.bfloat16: "BFloat16"}
#: The most that one call's arguments and results may take up.
MAX_BYTES = 4 * 2**30
MAX_THREADS = 4096


class TensorSpec(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    @property
    def storage_size(self) -> int:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True))
        return 0 if 0 in self.shape else last + 1


class Call(NamedTuple):
    operator: str
    #: How many the program ran with. Another number may have another winner.
    threads: int
    #: In the schema's order. An ignored argument, such as `alpha`, is None.
    values: tuple[Any, ...]

    @classmethod
    def checked(cls, operator: Any, threads: Any, values: Sequence[Any]) -> "Call":
        """From untrusted data, where a tensor is [its dtype in C++, its shape, its strides]."""
        if operator not in TUNABLE:
            raise BadRecord("its operator is not one that is tuned")
        if type(threads) is not int or not 0 < threads <= MAX_THREADS:
            raise BadRecord(f"its thread count is not from 1 to {MAX_THREADS}")
        parameters = _parameters(operator)
        if len(values) != len(parameters):
            raise BadRecord(f"{operator} takes {len(parameters)} arguments")
        return cls(operator, threads, tuple(map(_checked_value, parameters.items(), values)))

    @classmethod
    def from_key(cls, key: str) -> "Call":
        fields = parse_json(key)
        if not isinstance(fields, list) or len(fields) < 2:
            raise BadRecord("a key does not describe a call")
        return cls.checked(fields[0], fields[1], fields[2:])

    @property
    def key(self) -> str:
        """The same JSON as `key_of` in csrc/device/Tuned.cpp."""
        values = [
            [DTYPES[value.dtype], *value[1:]] if isinstance(value, TensorSpec) else value
            for value in self.values
        ]
        return json.dumps([self.operator, self.threads, *values], separators=(",", ":"))

    @property
    def overload(self) -> Any:
        return overload_of(self.operator)

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(zip(_parameters(self.operator), self.values, strict=True))

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.values[0].dtype
        return dtype

    def describe(self) -> str:
        shapes = ("x".join(map(str, v.shape)) for v in self.values if isinstance(v, TensorSpec))
        name, dtype = (
            self.operator.partition("::")[2].strip("_"),
            str(self.dtype).removeprefix("torch."),
        )
        return f"{name} {dtype} {', '.join(shapes)}"

    def make_arguments(self, device: str) -> dict[str, Any]:
        """Random tensors, drawn without touching any generator of the program's."""
        generator = torch.Generator().manual_seed(0)

        def make(spec: TensorSpec) -> Tensor:
            if device == "meta":
                return torch.empty_strided(spec.shape, spec.stride, dtype=spec.dtype, device=device)
            data = torch.randn(spec.storage_size, generator=generator, device="cpu")
            return (data / 4).to(spec.dtype).to(device).as_strided(spec.shape, spec.stride)

        kinds = _parameters(self.operator)
        return {
            name: make(value) if isinstance(value, TensorSpec) else value
            for name, value in self.arguments.items()
            if kinds[name] not in _IGNORED
        }

    def check_size(self) -> None:
        """Refuse a call that its operator would, or that is too large, without allocating it."""
        specs = [value for value in self.values if isinstance(value, TensorSpec)]
        try:
            arguments = self.make_arguments("meta")
            if self.operator == "aten::_convolution":  # torch 2.11 has no meta kernel for it
                results = torch.ops.aten.convolution(*list(arguments.values())[:9])
            else:
                results = self.overload(**arguments)
            tensors = tree_leaves((arguments, results))
        except (RuntimeError, ValueError, IndexError, ZeroDivisionError) as error:
            raise BadRecord(f"its arguments do not fit together ({first_line(error)})") from None
        elements = max(
            sum(tensor.numel() for tensor in tensors if isinstance(tensor, Tensor)),
            sum(spec.storage_size for spec in specs),
        )
        if elements * self.dtype.itemsize > MAX_BYTES:
            raise BadRecord(f"its tensors are larger than the limit of {MAX_BYTES // 2**30} GiB")


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def overload_of(operator: str) -> Any:
    library, _, name = operator.partition("::")
    return getattr(getattr(torch.ops, library), name).default


@functools.cache
def _parameters(operator: str) -> dict[str, str]:
    return {item.name: str(item.type) for item in overload_of(operator)._schema.arguments}


def _checked_value(parameter: tuple[str, str], value: Any) -> Any:
    name, kind = parameter
    if kind in _IGNORED or (value is None and kind.startswith("Optional")):
        return None
    if "Tensor" in kind and isinstance(value, list) and len(value) == 3:
        dtype = next((dtype for dtype, text in DTYPES.items() if text == value[0]), None)
        shape, stride = value[1:]
        if dtype and _are_sizes(shape) and _are_sizes(stride) and len(shape) == len(stride):
            return TensorSpec(dtype, tuple(shape), tuple(stride))
    elif "List" in kind and _are_sizes(value):
        return tuple(map(int, value))
    elif kind in ("int", "bool") and isinstance(value, int) and _are_sizes([abs(value)]):
        return int(value)
    raise BadRecord(f"its argument `{name}` is not a valid {kind}")


def _are_sizes(values: Any) -> bool:
    is_short_list = isinstance(values, list) and len(values) <= 8
    return is_short_list and all(isinstance(item, int) and 0 <= item < 2**48 for item in values)
