"""Top-k and top-p filtering of logits, and sampling from what is left."""

import math

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_choice,
    check_counts,
    check_dtype,
    check_float,
    check_in_range,
    check_indices,
    check_rank,
    check_shape,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.numerics import widen


@operator("npu_top_k_top_p(Tensor logits, Tensor? p=None, Tensor? k=None) -> Tensor")
def npu_top_k_top_p(logits: Tensor, p: Tensor | None, k: Tensor | None) -> Tensor:
    """Replace with -inf the logits of each row that top-k and then top-p filtering drop.

    Top-k drops what is below the row's k-th largest value, so ties with it stay. Top-p then drops
    the least likely tokens while their probabilities add up to at most 1 - p, but never all.
    """
    if p is None:
        return _drop_below_kth(logits, logits.sort(-1).values, k)
    ascending, order = logits.sort(dim=-1, stable=True)
    ascending = _drop_below_kth(ascending, ascending, k)
    dropped = widen(ascending).softmax(-1).cumsum(-1) <= 1 - widen(p)[:, None]
    dropped[:, -1] = False
    return torch.empty_like(logits).scatter_(-1, order, ascending.masked_fill(dropped, -math.inf))


def _drop_below_kth(logits: Tensor, ascending: Tensor, k: Tensor | None) -> Tensor:
    if k is None:
        return logits
    size = logits.shape[1]
    check_in_range("k", k, 1, size + 1)
    return logits.masked_fill(logits < ascending.gather(1, size - k.long()[:, None]), -math.inf)


@operator(
    "npu_top_k_top_p_sample(Tensor logits, Tensor top_k, Tensor top_p, Tensor? q=None,"
    " float? eps=1e-8, bool? is_need_logits=False, int? top_k_guess=32, Tensor? min_ps=None,"
    " int? ks_max=1024, bool? input_is_logits=True, str? post_sample='qSample',"
    " Generator? generator=None) -> (Tensor, Tensor)",
    hints=["top_k_guess"],
    random=True,
    lacks={"q": 'with "multiNomial"'},
)
def npu_top_k_top_p_sample(
    logits: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    q: Tensor | None,
    eps: float | None,
    is_need_logits: bool | None,
    min_ps: Tensor | None,
    ks_max: int | None,
    input_is_logits: bool | None,
    post_sample: str | None,
    generator: torch.Generator | None,
) -> tuple[Tensor, Tensor]:
    """Filter each row by top-k, top-p and min-p, and return a token and the filtered rows.

    A row skips top-k if its k is outside [1, ks_max], and top-p if p >= 1. Min-p drops tokens less
    likely than min_p times the best. The best token always stays.

    "qSample" picks the largest probability / (|q| + eps), where the i-th column of `q` belongs to
    the i-th token left: in order of probability, unless the row skipped top-k and top-p.
    "multiNomial" draws from `generator`. "None", or "qSample" without `q`, picks the best token.

    The filtered rows hold -inf for dropped logits, or 0 if the input is probabilities. They are
    only meaningful with `is_need_logits`.
    """
    check_choice("post_sample", post_sample or "qSample", ("qSample", "multiNomial", "None"))
    check_dtype("top_k", top_k, INDICES)
    check_float(top_p=top_p, min_ps=min_ps)
    for name, setting in {"top_k": top_k, "top_p": top_p, "min_ps": min_ps}.items():
        if setting is not None:
            check_shape(
                name, setting.squeeze(1) if setting.dim() == 2 else setting, logits.shape[:1]
            )
    check_counts(ks_max=ks_max, positive=True)
    if q is not None and post_sample == "multiNomial":
        not_implemented('q as the seeds of "multiNomial"')
    if q is not None and post_sample != "None":
        check_float(q=q)
        check_shape("q", q, logits.shape)

    are_logits = input_is_logits is not False
    values, order = logits.float().sort(dim=-1, descending=True, stable=True)
    size = logits.shape[1]
    rank = torch.arange(size, device=logits.device)
    k, p = top_k.reshape(-1, 1), top_p.float().reshape(-1, 1)
    uses_k = (k >= 1) & (k <= min(-(-(ks_max or 1024) // 8) * 8, 1024)) & (k <= size)
    kept = ~uses_k | (rank < k)
    chances = values.where(kept, -math.inf).softmax(-1) if are_logits else values
    kept &= (p >= 1) | (chances.cumsum(-1) - chances < p)
    if min_ps is not None:
        least = min_ps.float().reshape(-1, 1)
        kept &= (least < 1) & (chances >= least * chances[:, :1])
    kept[:, 0] = True
    kept_in_place = torch.empty_like(kept).scatter_(1, order, kept)
    # The tokens that are left come first either way: by probability, or else by number.
    place = torch.where(uses_k | (p < 1), rank, order.where(kept, size)).argsort(dim=1)
    chances, order = chances.where(kept, 0).gather(1, place), order.gather(1, place)

    if post_sample == "multiNomial":
        choice = torch.multinomial(chances, 1, True, generator=generator)
    elif post_sample == "None" or q is None:
        choice = place.argmin(1, keepdim=True)
    else:
        scores = chances / (q.abs() + (1e-8 if eps is None else eps))
        choice = scores.where(kept, -math.inf).argmax(-1, keepdim=True)
    filler = -math.inf if are_logits else 0.0
    filtered = (
        logits.float().where(kept_in_place, filler) if is_need_logits else torch.zeros_like(values)
    )
    return order.gather(1, choice).squeeze(1), filtered


@npu_top_k_top_p.check
@npu_top_k_top_p_sample.check
def _(logits: Tensor) -> None:
    check_float(logits=logits)
    check_rank("logits", logits, 2)
    if logits.shape[1] == 0:
        fail("logits must have at least one column")


@npu_top_k_top_p.check
def _(logits: Tensor, p: Tensor | None, k: Tensor | None) -> None:
    if p is None and k is None:
        fail("p and k cannot both be None")
    check_float(p=p)
    check_shape("p", p, logits.shape[:1])
    check_indices(logits.shape[:1], k=k)


@npu_top_k_top_p.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 9), make.uniform(3), make.integers(3, low=1, high=10))
    yield Sample(make(3, 9), make.uniform(3))
    yield Sample(make(3, 9), k=make.integers(3, low=1, high=10))


@npu_top_k_top_p_sample.samples
def _(make: Make) -> Samples:
    rows = make(3, 9), make.exactly([4, 0, 9]), make.uniform(3, high=1.5)
    yield Sample(*rows, make.uniform(3, 9, dtype=torch.float32), is_need_logits=True)
    yield Sample(*rows, min_ps=make.uniform(3), post_sample="multiNomial")
