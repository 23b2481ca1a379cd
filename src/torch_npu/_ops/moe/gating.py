"""Choosing each token's experts from the router's logits."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_dtype,
    check_float,
    check_in_range,
    check_indices,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.routing import numbers, top_k

_SOFTMAX, _SIGMOID = 0, 1


@operator(
    "npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1) "
    "-> (Tensor, Tensor, Tensor)"
)
def npu_moe_gating_top_k_softmax(
    x: Tensor, finished: Tensor | None, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the k largest values of softmax(x), their int32 expert ids, and `row_idx`.

    With T tokens, row_idx[t, j] = j * T + t, as `npu_moe_init_routing` wants it. Tokens that are
    `finished` get the number of experts as their id.
    """
    weights, experts, _ = npu_moe_gating_top_k_softmax_v2.reference(x, k, finished, 0, False)
    tokens = x.shape[:-1].numel()
    row_idx = numbers(k * tokens, x).reshape(k, tokens).T.reshape(experts.shape)
    return weights, experts, row_idx.int()


@operator(
    "npu_moe_gating_top_k_softmax_v2(Tensor x, *, int k=1, Tensor? finished=None, int? renorm=0, "
    "bool? output_softmax=False) -> (Tensor, Tensor, Tensor)"
)
def npu_moe_gating_top_k_softmax_v2(
    x: Tensor, k: int, finished: Tensor | None, renorm: int | None, output_softmax: bool | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights and int32 ids of each token's k best experts, and softmax(x).

    The softmax runs over all experts, or with `renorm=1` over the chosen ones. The third result is
    empty unless `output_softmax` is set and `renorm` is 0. Tokens that are `finished` get the
    number of experts as their id.
    """
    scores = widen(x) if renorm else widen(x).softmax(-1)
    experts = top_k(scores, k)
    weights = scores.gather(-1, experts)
    if renorm:
        weights = weights.softmax(-1)
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.shape[-1])
    softmax = scores if output_softmax and not renorm else scores.new_empty(0)
    return weights.to(x.dtype), experts.int(), softmax


@npu_moe_gating_top_k_softmax.check
@npu_moe_gating_top_k_softmax_v2.check
def _(x: Tensor, finished: Tensor | None, k: int) -> None:
    check_float(x=x)
    check_rank("x", x, 2, 3)
    if not 0 <= k <= x.shape[-1]:
        fail(f"k must be between 0 and the {x.shape[-1]} experts, but got {k}")
    if finished is not None:
        check_dtype("finished", finished, [torch.bool])
        check_shape("finished", finished, x.shape[:-1])


@npu_moe_gating_top_k_softmax_v2.check
def _(renorm: int | None) -> None:
    check_choice("renorm", renorm or 0, (0, 1))


@operator(
    "npu_moe_gating_top_k(Tensor x, int k, *, Tensor? bias=None, Tensor? input_ids=None, "
    "Tensor? tid2eid=None, int k_group=1, int group_count=1, int group_select_mode=0, "
    "int renorm=0, int norm_type=0, bool out_flag=False, float routed_scaling_factor=1.0, "
    "float eps=1e-20) -> (Tensor, Tensor, Tensor)",
    differentiable=[0],
    ignored={"out_flag": "the scores are returned either way"},
)
def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    bias: Tensor | None,
    input_ids: Tensor | None,
    tid2eid: Tensor | None,
    k_group: int,
    group_count: int,
    group_select_mode: int,
    renorm: int,
    norm_type: int,
    routed_scaling_factor: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose k experts from each token's best groups. Return weights, int32 ids and all scores.

    The scores are softmax(x), or sigmoid(x) for `norm_type=1`, and experts are ranked by
    score + bias. Only the best `k_group` of `group_count` groups take part, judged by their best
    expert, or by the sum of their best two for `group_select_mode=1`. With `tid2eid`, the experts
    are tid2eid[input_ids] instead. The weights are the chosen scores times
    `routed_scaling_factor`. Sigmoid scores, and with `renorm=1` any, are first divided by their
    sum + eps.
    """
    scores = widen(x).sigmoid() if norm_type == _SIGMOID else widen(x).softmax(-1)
    if tid2eid is not None:
        experts = tid2eid[input_ids].long()
    else:
        ranking = scores if bias is None else scores + widen(bias)
        experts = top_k(_in_best_groups(ranking, k_group, group_count, group_select_mode), k)
    weights = scores.gather(-1, experts)
    if renorm or norm_type == _SIGMOID:
        weights = weights / (weights.sum(-1, keepdim=True) + eps)
    return (weights * routed_scaling_factor).to(x.dtype), experts.int(), scores


def _in_best_groups(ranking: Tensor, kept: int, count: int, select_mode: int) -> Tensor:
    if kept == count:
        return ranking
    groups = ranking.unflatten(-1, (count, ranking.shape[-1] // count))
    merit = groups.topk(1 + select_mode).values.sum(-1)
    excluded = torch.ones_like(merit, dtype=torch.bool).scatter(-1, top_k(merit, kept), False)
    return groups.masked_fill(excluded[..., None], -torch.inf).flatten(-2)


@npu_moe_gating_top_k.check
def _(
    x: Tensor,
    k: int,
    bias: Tensor | None,
    k_group: int,
    group_count: int,
    group_select_mode: int,
    renorm: int,
    norm_type: int,
) -> None:
    check_choice("renorm", renorm, (0, 1))
    check_float(x=x, bias=bias)
    check_rank("x", x, 2)
    check_choice("norm_type", norm_type, (_SOFTMAX, _SIGMOID))
    check_choice("group_select_mode", group_select_mode, (0, 1))
    experts = x.shape[1]
    check_shape("bias", bias, [experts])
    if group_count < 1 or experts % group_count:
        fail(f"group_count must divide the {experts} experts, but got {group_count}")
    if not 1 <= k_group <= group_count:
        fail(f"k_group must be between 1 and group_count={group_count}, but got {k_group}")
    if group_select_mode == 1 and experts < 2 * group_count:
        fail("group_select_mode=1 needs at least two experts in each group")
    candidates = experts // group_count * k_group
    if not 1 <= k <= candidates:
        fail(f"k must be between 1 and the {candidates} experts of the kept groups, but got {k}")


@npu_moe_gating_top_k.check
def _(x: Tensor, k: int, input_ids: Tensor | None, tid2eid: Tensor | None) -> None:
    if input_ids is None and tid2eid is None:
        return
    if input_ids is None or tid2eid is None:
        fail("input_ids and tid2eid must be given together")
    check_indices([*tid2eid.shape[:1], k], tid2eid=tid2eid)
    check_indices(x.shape[:1], (0, tid2eid.shape[0]), input_ids=input_ids)
    check_in_range("tid2eid", tid2eid[input_ids], 0, x.shape[1])


@operator(
    "npu_moe_gating_top_k_backward(Tensor x_norm, Tensor grad_y, Tensor expertIdx, *, "
    "int renorm=0, int norm_type=0, float routed_scaling_factor=1.0, float eps=1e-20) -> Tensor"
)
def npu_moe_gating_top_k_backward(
    x_norm: Tensor,
    grad_y: Tensor,
    expertIdx: Tensor,
    norm_type: int,
    routed_scaling_factor: float,
    eps: float,
) -> Tensor:
    """The gradient of `npu_moe_gating_top_k` for its logits, from its scores `x_norm`."""
    scores, experts = widen(x_norm), expertIdx.long()
    chosen = scores.gather(-1, experts)
    grad = widen(grad_y) * routed_scaling_factor
    through_sum = (grad * chosen).sum(-1, keepdim=True)
    if norm_type == _SIGMOID:
        total = chosen.sum(-1, keepdim=True) + eps
        grad = (grad - through_sum / total) / total
    grad = torch.zeros_like(scores).scatter_add(-1, experts, grad)
    slope = grad * (1 - scores) if norm_type == _SIGMOID else grad - through_sum
    return (scores * slope).to(grad_y.dtype)


@npu_moe_gating_top_k_backward.check
def _(x_norm: Tensor, grad_y: Tensor, expertIdx: Tensor, norm_type: int) -> None:
    check_float(x_norm=x_norm, grad_y=grad_y)
    check_choice("norm_type", norm_type, (_SOFTMAX, _SIGMOID))
    check_rank("x_norm", x_norm, 2)
    check_shape("grad_y", grad_y, [x_norm.shape[0], *grad_y.shape[-1:]])
    check_indices(grad_y.shape, (0, x_norm.shape[1]), expertIdx=expertIdx)


@npu_moe_gating_top_k_softmax.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 8), k=3)
    yield Sample(make(2, 3, 8), make.integers(2, 3, high=2, dtype=torch.bool), 2)
    yield Sample(make(0, 8), k=2)


@npu_moe_gating_top_k_softmax_v2.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 8), k=3, output_softmax=True)
    yield Sample(make(5, 8), k=2, finished=make.integers(5, high=2, dtype=torch.bool), renorm=1)


@npu_moe_gating_top_k.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 12), 3, bias=make(12), k_group=2, group_count=4, norm_type=1)
    yield Sample(make(5, 12), 2, group_count=3, group_select_mode=1, routed_scaling_factor=2.5)
    yield Sample(make(5, 12), 3, renorm=1)
    ids, table = make.integers(5, high=9), make.integers(9, 2, high=12)
    yield Sample(make(5, 12), 2, input_ids=ids, tid2eid=table)


@npu_moe_gating_top_k_backward.samples
def _(make: Make) -> Samples:
    for norm_type in (_SOFTMAX, _SIGMOID):
        scores = make.uniform(5, 8, dtype=torch.float32)
        yield Sample(scores, make(5, 2), make.integers(5, 2, high=8), norm_type=norm_type)
