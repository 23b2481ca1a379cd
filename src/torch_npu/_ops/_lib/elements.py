"""The formats of quantized elements, and conversion to and from them."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from torch_npu._chip.dtype_numbers import NAMES
from torch_npu._ops._core.checks import check_choice, fail, not_implemented
from torch_npu._ops._lib import codes

#: A dtype argument: a `torch.dtype`, its number, or a constant such as `torch_npu.hifloat8`.
DType = int | torch.dtype


class Element(NamedTuple):
    name: str
    #: The dtype of the tensors that operators return it in.
    storage: torch.dtype
    bits: int
    lowest: float
    highest: float
    #: The values of `round_mode` that a chip takes.
    round_modes: tuple[str, ...] = ("rint",)

    @property
    def is_integer(self) -> bool:
        return self.name.startswith(("int", "uint"))


_FLOAT4_MODES = ("rint", "round", "floor")

INT4 = Element("int4", torch.int32, 4, -8, 7)
INT8 = Element("int8", torch.int8, 8, -128, 127)
UINT8 = Element("uint8", torch.uint8, 8, 0, 255)
INT32 = Element("int32", torch.int32, 32, -(2**31), 2**31 - 1)
E4M3 = Element("float8_e4m3fn", torch.float8_e4m3fn, 8, -448, 448)
E5M2 = Element("float8_e5m2", torch.float8_e5m2, 8, -57344, 57344)
HIFLOAT8 = Element("hifloat8", torch.uint8, 8, -32768, 32768, ("round", "hybrid"))
E2M1 = Element("float4_e2m1fn_x2", torch.uint8, 4, -6, 6, _FLOAT4_MODES)
E1M2 = Element("float4_e1m2fn_x2", torch.uint8, 4, -1.75, 1.75, _FLOAT4_MODES)

FLOAT8 = (E4M3, E5M2, HIFLOAT8)
FLOAT4 = (E2M1, E1M2)
ELEMENTS = (INT4, INT8, UINT8, INT32, *FLOAT8, *FLOAT4)

PLAIN_FLOATS = (torch.float16, torch.bfloat16, torch.float32)

_BY_NAME = {element.name: element for element in ELEMENTS}
_BY_NAME |= {"qint8": INT8, "quint8": UINT8, "qint32": INT32, "quint4x2": INT4}


def dtype_name(dtype: DType) -> str:
    """Such as "bfloat16" or "hifloat8", however the caller spelt it."""
    if isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    return NAMES.get(int(dtype), str(dtype))


def torch_dtype(name: str, dtype: DType, allowed: Collection[torch.dtype]) -> torch.dtype:
    """The `torch.dtype` that the argument `name` asks for."""
    choices = {dtype_name(choice): choice for choice in allowed}
    check_choice(name, dtype_name(dtype), choices)
    return choices[dtype_name(dtype)]


def element_for(
    name: str, dtype: DType | None, allowed: Collection[Element] = ELEMENTS, default: Element = INT8
) -> Element:
    """The format that the argument `name` asks for. int32 means int4 where only that is allowed."""
    if dtype is None:
        return default
    element = _BY_NAME.get(dtype_name(dtype))
    if element is INT32 and INT32 not in allowed and INT4 in allowed:
        return INT4
    if element is None or element not in allowed:
        names = ", ".join(choice.name for choice in allowed)
        fail(f"{name} must be one of {names}, but got {dtype_name(dtype)}")
    return element


def element_of(
    name: str, tensor: Tensor, dtype: DType | None = None, allowed: Collection[Element] = ELEMENTS
) -> Element:
    """The format of a quantized input, given the argument that may say what its bytes hold.

    An int32 tensor holds eight int4 values in each element.
    """
    element = element_for(name, tensor.dtype if dtype is None else dtype, allowed)
    element = INT4 if element is INT32 else element
    if element.bits == 8 and tensor.element_size() != 1:
        fail(f"{name} must have one-byte elements to hold {element.name}, but got {tensor.dtype}")
    return element


def check_round_mode(round_mode: str, element: Element) -> None:
    check_choice(f"round_mode for {element.name}", round_mode, element.round_modes)
    if round_mode == "hybrid":
        not_implemented("round_mode='hybrid'")


def encode(values: Tensor, element: Element, round_mode: str = "rint") -> Tensor:
    """Round floats to a format, saturating. 4-bit formats are packed along the last dimension.

    NaN becomes zero in a format that has none. Each 8-bit float format has one way to round.
    """
    if element is INT32:
        # float32 cannot hold the upper limit, and int64 can.
        whole = codes.round_to_integer(values.nan_to_num().clamp(-(2**31), 2**31), round_mode)
        return whole.long().clamp(max=INT32.highest).int()
    values = values.clamp(element.lowest, element.highest)
    if element is HIFLOAT8:
        return codes.hifloat8_codes(values)
    if element in FLOAT8:
        return values.to(element.storage)
    values = values.nan_to_num()
    if element in FLOAT4:
        nibbles = codes.float4_codes(values, 2 if element is E2M1 else 1, round_mode)
        return codes.pack_nibbles(nibbles, element.storage)
    whole = codes.round_to_integer(values, round_mode)
    if element.bits == 4:
        return codes.pack_nibbles(whole.to(torch.int8), element.storage)
    return whole.to(element.storage)


def convert(name: str, values: Tensor, dtype: DType, allowed: Collection[Element]) -> Tensor:
    """Floats as the argument `name` asks: in an ordinary floating dtype, or an `allowed` format."""
    plain = {dtype_name(choice): choice for choice in PLAIN_FLOATS}
    check_choice(name, dtype_name(dtype), [*plain, *(element.name for element in allowed)])
    if dtype_name(dtype) in plain:
        return values.to(plain[dtype_name(dtype)])
    return encode(values, element_for(name, dtype))


def check_highest(highest: float, element: Element) -> None:
    if not 0 <= highest <= element.highest:
        fail(f"dst_type_max must be in [0, {element.highest}] for {element.name}, not {highest}")


def decode(tensor: Tensor, element: Element, packed_dim: int = -1) -> Tensor:
    """The values that a quantized tensor holds: int8 for int4 and int8, float32 for floats."""
    if element is HIFLOAT8:
        return codes.hifloat8_values(tensor)
    if element.bits != 4:
        values = tensor.view(element.storage)
        return values if element.is_integer else values.float()
    values = codes.unpack_nibbles(tensor.movedim(packed_dim, -1))
    if element in FLOAT4:
        values = codes.float4_values(values, 2 if element is E2M1 else 1)
    return values.movedim(-1, packed_dim)


def decode_matrix(tensor: Tensor, element: Element) -> Tensor:
    """`decode` for an operand of a product. As on a chip, packing follows the order in memory."""
    return decode(tensor, element, -2 if is_transposed(tensor) else -1)


def is_transposed(matrix: Tensor) -> bool:
    """Whether the last two dimensions are those of a contiguous matrix, swapped."""
    rows, columns = matrix.shape[-2:]
    swapped = matrix.stride(-2) == 1 and matrix.stride(-1) == rows
    return bool(swapped and rows * columns != 1)
