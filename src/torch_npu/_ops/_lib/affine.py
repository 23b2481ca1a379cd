"""Scales and offsets that the caller gives."""

from torch import Tensor

from torch_npu._ops._core.checks import fail
from torch_npu._ops._lib.elements import Element, encode


def along(name: str, parameter: Tensor, tensor: Tensor, dim: int = -1) -> Tensor:
    """A parameter with one value, or one for each position along `dim`, ready to broadcast."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    size = tensor.shape[dim] if tensor.dim() else 1
    if parameter.numel() != size or size not in parameter.shape:
        fail(f"{name} must hold 1 or {size} values, but got shape {list(parameter.shape)}")
    return parameter.reshape(size, *[1] * (tensor.dim() - 1 - dim % tensor.dim()))


def of_each_row(name: str, table: Tensor, groups: Tensor, count: int, values: Tensor) -> Tensor:
    """Look up a parameter of shape (count,) or (count, width) for each row of `values`.

    `groups` is from `row_groups`. Rows past the last group get zeros.
    """
    width = values.shape[-1]
    if table.shape == (count,):
        table = table[:, None]
    elif table.shape == (width,):
        table = table.expand(count, width)
    if table.shape not in ((count, 1), (count, width)):
        fail(f"{name} must have shape {[count, width]}, but got {list(table.shape)}")
    padded = table.new_zeros((count + 1, table.shape[1]))
    padded[:count] = table
    return padded[groups].view(*values.shape[:-1], table.shape[1])


def static_quantize(
    values: Tensor, scale: Tensor, offset: Tensor | None, element: Element, *, divides: bool
) -> Tensor:
    """encode(x / scale + offset), or the same with a product."""
    scaled = values.float() / scale.float() if divides else values.float() * scale.float()
    return encode(scaled if offset is None else scaled + offset.float(), element)


def dequantize_sums(
    sums: Tensor, column_scale: Tensor | None, row_scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    """Scale the sums of a quantized product. An integer bias goes in before, a float one after."""
    if bias is not None and not bias.is_floating_point():
        sums, bias = sums + bias, None
    values = sums.float()
    for scale in (column_scale, row_scale):
        if scale is not None:
            values = values * scale.float()
    return values if bias is None else values + bias.float()
