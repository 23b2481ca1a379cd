"""Native sparse attention, first step: each window of keys or values becomes one token."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_dtype,
    check_float,
    check_in_range,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.paging import blocks_in_use, places_of
from torch_npu._ops.attention._layouts import as_list, lengths_from_ends


def _windows(input: Tensor, size: int, stride: int, ends: list[int] | None) -> Tensor:
    """The tokens of each window that lies wholly inside a sequence, as [windows, size]."""
    lengths = lengths_from_ends("actual_seq_len", as_list(ends))
    if not lengths or sum(lengths) > len(input):
        fail(f"actual_seq_len must hold running sums of up to {len(input)} tokens, but got {ends}")
    starts, first = [], 0
    for length in lengths:
        starts.append(
            torch.arange(first, first + max(length - size + 1, 0), stride, device=input.device)
        )
        first += length
    return torch.cat(starts).unsqueeze(-1) + torch.arange(size, device=input.device)


def _weighted(windows: Tensor, weight: Tensor) -> Tensor:
    return torch.einsum("wknd,kn->wnd", widen(windows), widen(weight)).to(windows.dtype)


@operator(
    "npu_nsa_compress(Tensor input, Tensor weight, int compress_block_size, int compress_stride,"
    " *, int[]? actual_seq_len=None) -> Tensor",
    differentiable=[0],
)
def npu_nsa_compress(
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    actual_seq_len: list[int] | None,
) -> Tensor:
    """Sum each window of `compress_block_size` tokens, weighted by `weight`, [size, heads].

    `input` is [tokens, heads, channels], and `actual_seq_len` holds the running sums of its
    sequences' lengths. A window starts every `compress_stride` tokens, and never leaves a sequence.
    """
    return _weighted(
        input[_windows(input, compress_block_size, compress_stride, actual_seq_len)], weight
    )


@operator(
    "npu_nsa_compress_grad(Tensor grad, Tensor input, Tensor weight, int compress_block_size,"
    " int compress_stride, *, int[]? actual_seq_len=None) -> (Tensor, Tensor)"
)
def npu_nsa_compress_grad(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    actual_seq_len: list[int] | None,
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_nsa_compress` for `input` and `weight`."""
    windows = _windows(input, compress_block_size, compress_stride, actual_seq_len)
    check_shape("grad", grad, [windows.shape[0], *input.shape[1:]])
    spread = widen(grad).unsqueeze(1) * widen(weight).unsqueeze(-1)
    dinput = spread.new_zeros(input.shape).index_add(0, windows.flatten(), spread.flatten(0, 1))
    dweight = torch.einsum("wnd,wknd->kn", widen(grad), widen(input[windows]))
    return dinput.to(input.dtype), dweight.to(weight.dtype)


@operator(
    "npu_nsa_compress_infer.cache(Tensor input, Tensor weight, Tensor slot_mapping,"
    " int compress_block_size, int compress_stride, int page_block_size, *,"
    " Tensor? block_table=None, int[]? actual_seq_len=None, Tensor(a!) cache) -> Tensor(a!)"
)
def npu_nsa_compress_infer(
    input: Tensor,
    weight: Tensor,
    slot_mapping: Tensor,
    compress_block_size: int,
    compress_stride: int,
    page_block_size: int,
    block_table: Tensor | None,
    actual_seq_len: list[int] | None,
    cache: Tensor,
) -> Tensor:
    """`npu_nsa_compress` while decoding, from the paged `input` to `cache[slot_mapping]`.

    A sequence is compressed only if its last token, number `actual_seq_len[i]`, ends a window.
    """
    if block_table is None or not actual_seq_len:
        fail("block_table and actual_seq_len are needed")
    check_rank("input", input, 4)
    check_shape("input", input, [input.shape[0], page_block_size, *input.shape[2:]])
    check_shape("cache", cache, [*cache.shape[:1], *input.shape[2:]])
    check_same_dtype(input=input, cache=cache)
    check_dtype("slot_mapping", slot_mapping, INDICES)
    check_shape("slot_mapping", slot_mapping, [len(actual_seq_len)])
    table = blocks_in_use(block_table, actual_seq_len, input)
    starts = [(index, length - compress_block_size) for index, length in enumerate(actual_seq_len)]
    due = [(index, start) for index, start in starts if start >= 0 and start % compress_stride == 0]
    if due:
        sequences, first = torch.tensor(due).to(input.device, non_blocking=True).T
        tokens = first.unsqueeze(-1) + torch.arange(compress_block_size, device=input.device)
        slots = slot_mapping[sequences]
        check_in_range("slot_mapping", slots, 0, cache.shape[0])
        cache[slots] = _weighted(input[places_of(input, table, sequences[:, None], tokens)], weight)
    return cache


@npu_nsa_compress.check
@npu_nsa_compress_grad.check
def _(input: Tensor) -> None:
    check_rank("input", input, 3)


@npu_nsa_compress.check
@npu_nsa_compress_grad.check
@npu_nsa_compress_infer.check
def _(input: Tensor, weight: Tensor, compress_block_size: int, compress_stride: int) -> None:
    check_float(input=input, weight=weight)
    check_rank("input", input, 3, 4)
    if min(compress_block_size, compress_stride) <= 0:
        fail(
            f"size and stride must be positive, but got {compress_block_size} and {compress_stride}"
        )
    check_shape("weight", weight, [compress_block_size, input.shape[-2]])


@npu_nsa_compress_infer.fake
def _(cache: Tensor) -> Tensor:
    return cache


@npu_nsa_compress.gradient
def _(grad: Tensor, **given: Any) -> Arguments:
    dinput, dweight = npu_nsa_compress_grad.delegate(given | {"grad": grad})
    return {"input": dinput, "weight": dweight}


@npu_nsa_compress.samples
def _(make: Make) -> Samples:
    yield Sample(make(11, 2, 3), make(4, 2), 4, 2, actual_seq_len=[7, 11])


@npu_nsa_compress_grad.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 2, 3), make(11, 2, 3), make(4, 2), 4, 2, actual_seq_len=[7, 11])


@npu_nsa_compress_infer.samples
def _(make: Make) -> Samples:
    paging = {"block_table": make.exactly([[1, 2], [0, -1]]), "actual_seq_len": [6, 3]}
    tensors = make(3, 4, 2, 3), make(4, 2), make.exactly([1, 0])
    yield Sample(*tensors, 4, 2, 4, cache=make(2, 2, 3), **paging)
