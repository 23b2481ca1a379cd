"""Joins the results of attention over separate parts of the keys."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
)
from torch_npu._ops.attention._core import merge
from torch_npu._ops.attention._layouts import as_list, lengths_from_ends, split_heads
from torch_npu._ops.attention._statistics import REPEATS, repeated, tokens_first


@operator(
    "npu_attention_update(Tensor[] lse, Tensor[] local_out, int update_type) -> (Tensor, Tensor)"
)
def npu_attention_update(
    lse: list[Tensor], local_out: list[Tensor], update_type: int
) -> tuple[Tensor, Tensor]:
    """Return (sum_i local_out[i] * exp(lse[i] - total), total), for total = logsumexp_i(lse[i]).

    A part whose `lse` is infinite had no keys, and is left out. With `update_type` 0, the second
    result is empty.
    """
    output, total = merge(torch.stack(local_out), torch.stack(lse))
    return output, total if update_type else total.new_empty(0)


@npu_attention_update.check
def _(lse: list[Tensor], local_out: list[Tensor], update_type: int) -> None:
    check_choice("update_type", update_type, (0, 1))
    if not lse or len(lse) != len(local_out):
        fail(
            f"lse and local_out must list the same parts, but have {len(lse)} and {len(local_out)}"
        )
    for part_lse, part in zip(lse, local_out, strict=True):
        check_float(lse=part_lse, local_out=part)
        check_shape("each local_out", part, local_out[0].shape)
        check_shape("each lse", part_lse, part.shape[:-1])


@operator(
    "npu_ring_attention_update(Tensor prev_attn_out, Tensor prev_softmax_max,"
    " Tensor prev_softmax_sum, Tensor cur_attn_out, Tensor cur_softmax_max,"
    ' Tensor cur_softmax_sum, *, Tensor? actual_seq_qlen=None, str input_layout="SBH",'
    ' str input_softmax_layout="") -> (Tensor, Tensor, Tensor)',
    any_device=["actual_seq_qlen"],
)
def npu_ring_attention_update(
    prev_attn_out: Tensor,
    prev_softmax_max: Tensor,
    prev_softmax_sum: Tensor,
    cur_attn_out: Tensor,
    cur_softmax_max: Tensor,
    cur_softmax_sum: Tensor,
    actual_seq_qlen: Tensor | None,
    input_layout: str,
    input_softmax_layout: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """Join two sets of (output, softmax_max, softmax_sum) from `npu_fusion_attention`.

    The results are what one call over both parts of the keys would give. `input_layout` is SBH or
    TND, and `input_softmax_layout` is that call's `softmax_layout`.
    """
    maxima = torch.stack([prev_softmax_max, cur_softmax_max])[..., 0]
    maximum = maxima.amax(0)
    totals = torch.stack([prev_softmax_sum, cur_softmax_sum])[..., 0] * (maxima - maximum).exp()
    outputs, logs = torch.stack([prev_attn_out, cur_attn_out]), totals.log()
    if input_layout == "SBH":
        outputs = split_heads("prev_attn_out", outputs, maximum.shape[1])
        logs = logs.permute(0, 3, 1, 2)
    elif input_softmax_layout != "TND":
        lengths = lengths_from_ends("actual_seq_qlen", as_list(actual_seq_qlen))
        logs = torch.stack([tokens_first(part, lengths) for part in logs])
    output = merge(outputs, logs)[0].view(prev_attn_out.shape)
    return output, repeated(maximum), repeated(totals.sum(0))


@npu_ring_attention_update.check
def _(prev_attn_out: Tensor, cur_attn_out: Tensor, input_layout: str, **others: Any) -> None:
    check_choice("input_layout", input_layout, ("SBH", "TND"))
    check_choice("input_softmax_layout", others["input_softmax_layout"], ("", input_layout))
    if input_layout == "TND" and others["actual_seq_qlen"] is None:
        fail("layout TND needs actual_seq_qlen")
    check_float(prev_attn_out=prev_attn_out)
    check_same_dtype(prev_attn_out=prev_attn_out, cur_attn_out=cur_attn_out)
    check_rank("prev_attn_out", prev_attn_out, 3)
    check_shape("cur_attn_out", cur_attn_out, prev_attn_out.shape)
    first = others["prev_softmax_max"]
    check_rank("prev_softmax_max", first, 3, 4)
    tokens, second, _ = prev_attn_out.shape
    shape = [second, first.shape[1], tokens] if input_layout == "SBH" else [tokens, second]
    for name in ("prev_softmax_max", "prev_softmax_sum", "cur_softmax_max", "cur_softmax_sum"):
        check_float(**{name: others[name]})
        check_shape(name, others[name], [*shape, REPEATS])


@npu_ring_attention_update.fake
def _(prev_attn_out: Tensor, prev_softmax_max: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(torch.empty_like, (prev_attn_out, prev_softmax_max, prev_softmax_max)))


@npu_attention_update.samples
def _(make: Make) -> Samples:
    for update_type in (1, 0):
        lse = [make(4, dtype=torch.float32) for _ in range(3)]
        yield Sample(lse, [make(4, 8) for _ in range(3)], update_type)


@npu_ring_attention_update.samples
def _(make: Make) -> Samples:
    def part() -> tuple[Tensor, ...]:
        statistics = (repeated(make.uniform(1, 2, 3, dtype=torch.float32)) for _ in range(2))
        return make(3, 1, 8), *statistics

    yield Sample(*part(), *part())
