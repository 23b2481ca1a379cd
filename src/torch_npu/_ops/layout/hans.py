"""Splitting floats into buffers from which they come back exactly.

A chip entropy-codes the exponents into `fixed`, and what does not fit spills into `var`, which
programs keep on the host. Here they are not coded, so more spills: only the round trip is the same.
"""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dtype, check_float, check_shape, fail

_SCHEDULING = {"reshuff": "it reorders a chip's coded stream"}
Buffers = tuple[Tensor, Tensor, Tensor, Tensor]


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)


@operator(
    "npu_hans_encode.out(Tensor input, bool statistic=False, bool reshuff=False, *, Tensor(a!) pdf,"
    " Tensor(b!) mantissa, Tensor(c!) fixed, Tensor(d!) var)"
    " -> (Tensor(a!), Tensor(b!), Tensor(c!), Tensor(d!))",
    ignored=_SCHEDULING,
)
def hans_encode(
    input: Tensor, statistic: bool, pdf: Tensor, mantissa: Tensor, fixed: Tensor, var: Tensor
) -> Buffers:
    """Store the top byte of each value in `fixed` and then `var`, and the rest in `mantissa`.

    With `statistic`, `pdf` counts the top bytes. Pass `out=(pdf, mantissa, fixed, var)`.
    """
    values = _bytes(input.contiguous()).view(-1, input.element_size())
    top, rest = values[:, -1], values[:, :-1].flatten()
    _bytes(mantissa)[: len(rest)] = rest
    first, second = top.tensor_split([len(_bytes(fixed))])
    _bytes(fixed)[: len(first)], _bytes(var)[: len(second)] = first, second
    if statistic:
        pdf.zero_().index_add_(0, top.long(), torch.ones_like(top, dtype=pdf.dtype))
    return pdf, mantissa, fixed, var


@hans_encode.wrapper
def npu_hans_encode(
    input: Tensor, statistic: bool = False, reshuff: bool = False, *, out: Buffers
) -> Buffers:
    buffers = dict(zip(("pdf", "mantissa", "fixed", "var"), out, strict=True))
    return torch.ops.npu.npu_hans_encode(input, statistic, reshuff, **buffers)


@operator(
    "npu_hans_decode.out(Tensor mantissa, Tensor fixed, Tensor var, Tensor pdf, bool reshuff=False,"
    " *, Tensor(a!) out) -> Tensor(a!)",
    ignored={**_SCHEDULING, "pdf": "nothing is entropy-coded"},
)
def hans_decode(mantissa: Tensor, fixed: Tensor, var: Tensor, out: Tensor) -> Tensor:
    """Put back into `out` what `npu_hans_encode` stored."""
    count, width = out.numel(), out.element_size() - 1
    first = _bytes(fixed)[:count]
    top = torch.cat([first, _bytes(var)[: count - len(first)]])
    rest = _bytes(mantissa)[: count * width].view(count, width)
    return out.copy_(torch.cat([rest, top[:, None]], 1).view(out.dtype).view(out.shape))


def _check_room(values: Tensor, mantissa: Tensor, fixed: Tensor, var: Tensor) -> None:
    if not all(buffer.is_contiguous() for buffer in (mantissa, fixed, var)):
        fail("mantissa, fixed and var must be contiguous")
    for name, buffers, needed in (
        ("mantissa", [mantissa], values.numel() * (values.element_size() - 1)),
        ("fixed and var together", [fixed, var], values.numel()),
    ):
        if (room := sum(buffer.numel() * buffer.element_size() for buffer in buffers)) < needed:
            fail(f"{name} must hold {needed} bytes, but got {room}")


@hans_encode.check
def _(input: Tensor, pdf: Tensor, mantissa: Tensor, fixed: Tensor, var: Tensor) -> None:
    check_float(input=input)
    check_dtype("pdf", pdf, [torch.int32])
    check_shape("pdf", pdf, [256])
    _check_room(input, mantissa, fixed, var)


@hans_decode.check
def _(mantissa: Tensor, fixed: Tensor, var: Tensor, out: Tensor) -> None:
    check_float(out=out)
    _check_room(out, mantissa, fixed, var)


def _buffers(make: Make) -> dict[str, Tensor]:
    sizes = {"mantissa": 36, "fixed": 4, "var": 8}
    buffers = {name: make.integers(n, high=64, dtype=torch.uint8) for name, n in sizes.items()}
    return buffers | {"pdf": make.integers(256, high=2, dtype=torch.int32)}


@hans_encode.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 4), True, **_buffers(make))


@hans_decode.samples
def _(make: Make) -> Samples:
    yield Sample(**_buffers(make), out=make(3, 4))
