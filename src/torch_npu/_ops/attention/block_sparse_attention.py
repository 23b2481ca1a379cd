"""Attention in which each block of queries sees only some blocks of keys."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._kernels.attention import Attended, Attention, Span
from torch_npu._ops._core import Arguments, Call, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
)
from torch_npu._ops.attention._core import attend, attend_backward
from torch_npu._ops.attention._layouts import as_mask, check_heads, from_bsnd, packed_spans, to_bsnd


class _BlockCall(Call):
    query: Tensor
    key: Tensor
    value: Tensor
    block_sparse_mask: Tensor
    block_shape: list[int] | None
    q_input_layout: str
    kv_input_layout: str
    num_key_value_heads: int
    scale_value: float
    actual_seq_lengths: list[int] | None
    actual_seq_lengths_kv: list[int] | None
    d_out: Tensor | None = None
    attention_out: Tensor | None = None
    softmax_lse: Tensor | None = None

    def __post_init__(self) -> None:
        self.layout = self.q_input_layout
        check_choice("q_input_layout", self.layout, ("TND", "BNSD"))
        check_choice("kv_input_layout", self.kv_input_layout, (self.layout,))
        check_float(query=self.query)
        check_same_dtype(query=self.query, key=self.key, value=self.value)
        self.q, self.k, self.v = map(self.in_bsnd, ("query", "key", "value"))
        check_heads(self.q, self.k, self.v, self.q.shape[2])
        if self.k.shape[2] != self.num_key_value_heads:
            fail(
                f"num_key_value_heads must be {self.k.shape[2]}, but got {self.num_key_value_heads}"
            )
        check_rank("block_sparse_mask", self.block_sparse_mask, 4)
        if not self.block_shape or len(self.block_shape) < 2 or min(self.block_shape) <= 0:
            fail(f"block_shape must hold two positive sizes, but got {self.block_shape}")
        self.block = self.block_shape[0], self.block_shape[1]
        for name in ("actual_seq_lengths", "actual_seq_lengths_kv"):
            if self.layout == "TND" and not getattr(self, name):
                fail(f"{name} must be specified in layout TND")

    def in_bsnd(self, name: str) -> Tensor:
        return to_bsnd(name, getattr(self, name), self.layout, 0)

    def problem(self) -> Attention:
        queries = self.actual_seq_lengths or [self.q.shape[1]] * len(self.q)
        keys = self.actual_seq_lengths_kv or [self.k.shape[1]] * len(self.q)
        spans = packed_spans(queries, keys)
        if self.layout == "BNSD":
            spans = [Span(i, 0, s.query_length, 0, s.key_length) for i, s in enumerate(spans)]
        hidden = as_mask("block_sparse_mask", self.block_sparse_mask) == 0
        return Attention(
            self.q, self.k, self.v, spans, self.scale_value, mask=hidden, mask_block=self.block
        )

    def empty_results(self) -> tuple[Tensor, Tensor]:
        shape, wide = self.query.shape[:-1], torch.promote_types(self.query.dtype, torch.float32)
        return self.q.new_empty(*shape, self.v.shape[-1]), self.q.new_empty(*shape, 1, dtype=wide)


@operator(
    "npu_block_sparse_attention(Tensor query, Tensor key, Tensor value, Tensor block_sparse_mask,"
    " int[] block_shape, *, str q_input_layout='TND', str kv_input_layout='TND',"
    " int num_key_value_heads=1, float scale_value=0.0, int inner_precise=1,"
    " int[]? actual_seq_lengths=None, int[]? actual_seq_lengths_kv=None, int? softmax_lse_flag=0)"
    " -> (Tensor, Tensor)",
    call=_BlockCall,
    differentiable=[0],
    hints=["inner_precise"],
    ignored={"softmax_lse_flag": "the log-sum-exp is always filled in"},
    fake_kernel=_BlockCall.empty_results,
)
def npu_block_sparse_attention(call: _BlockCall) -> tuple[Tensor, Tensor]:
    """Return softmax(scale_value * query @ key.T) @ value over chosen blocks, and its log-sum-exp.

    `block_sparse_mask` is [batch, heads, query blocks, key blocks], and is 1 for a block of
    `block_shape` that takes part. The lengths are each sequence's own, in TND too. Here, hidden
    blocks take as long as the others.
    """
    attended = attend(call.problem())
    lse = attended.logsumexp.unsqueeze(-1)
    return from_bsnd(attended.output, call.layout), from_bsnd(lse, call.layout)


@operator(
    "npu_block_sparse_attention_backward(Tensor d_out, Tensor query, Tensor key, Tensor value,"
    " Tensor attention_out, Tensor softmax_lse, Tensor block_sparse_mask, int[]? block_shape,"
    " int[]? actual_seq_lengths, int[]? actual_seq_lengths_kv, str q_input_layout,"
    " str kv_input_layout, int num_key_value_heads, float scale_value) -> (Tensor, Tensor, Tensor)",
    call=_BlockCall,
    fake_kernel=lambda call: call.empty_gradients(("query", "key", "value")),
)
def npu_block_sparse_attention_backward(call: _BlockCall) -> tuple[Tensor, ...]:
    """The gradients of `npu_block_sparse_attention` for query, key and value."""
    output, lse = call.empty_results()
    for name, like in (("d_out", output), ("attention_out", output), ("softmax_lse", lse)):
        check_shape(name, getattr(call, name), like.shape)
    maximum = (
        call.in_bsnd("softmax_lse")[..., 0].to(lse.dtype).clamp(min=torch.finfo(lse.dtype).min)
    )
    output, grad = (call.in_bsnd(name).to(output.dtype) for name in ("attention_out", "d_out"))
    attended = Attended(output, maximum, torch.ones_like(maximum))
    gradients = attend_backward(call.problem(), attended, grad)
    return tuple(from_bsnd(gradient, call.layout) for gradient in gradients[:3])


@npu_block_sparse_attention.gradient
def _(grad: Tensor, result0: Tensor, result1: Tensor, **given: Any) -> Arguments:
    gradients = npu_block_sparse_attention_backward.overload(
        grad, attention_out=result0, softmax_lse=result1, **given
    )
    return dict(zip(("query", "key", "value"), gradients, strict=True))


def _sample(make: Make) -> Sample:
    mask = make.integers(2, 2, 2, 2, high=2, dtype=torch.int8)
    lengths = {"actual_seq_lengths": [3, 2], "actual_seq_lengths_kv": [2, 4]}
    tensors = make(5, 2, 4), make(6, 1, 4), make(6, 1, 4)
    return Sample(*tensors, mask, [2, 3], scale_value=0.5, **lengths)


@npu_block_sparse_attention.samples
def _(make: Make) -> Samples:
    yield _sample(make)


@npu_block_sparse_attention_backward.samples
def _(make: Make) -> Samples:
    forward = _sample(make)
    results = npu_block_sparse_attention(*forward.args, **forward.kwargs)
    tensors = make(5, 2, 4), *forward.args[:3], *results, *forward.args[3:]
    yield Sample(*tensors, [3, 2], [2, 4], "TND", "TND", 1, 0.5)
