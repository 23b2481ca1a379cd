"""Expert parallelism: the experts' products, and the all-to-all before or after them.

Counts list tokens by rank and then by that rank's (or this rank's) local expert. On the wire,
tokens lie in that order. For the products, they lie by local expert and then by rank.
"""

import torch
from torch import Tensor

from torch_npu._ops._core.checks import check_choice, check_float, check_rank, fail
from torch_npu._ops._core.declaration import Arguments, operator
from torch_npu._ops._lib.routing import take
from torch_npu._ops._lib.scales import is_e8m0
from torch_npu._ops.collective._group import Group, regrouping
from torch_npu._ops.collective._local import Factor, multiply, result_dtype

_PER_TENSOR, _MX = 1, 6


class _Route:
    """How tokens get to this rank's experts, and back."""

    def __init__(
        self, group: Group, weight: Tensor, at_sources: list[int], at_experts: list[int]
    ) -> None:
        check_rank("gmm_weight", weight, 3)
        experts = weight.shape[0]
        for counts in (at_sources, at_experts):
            if len(counts) != group.size * experts or min(counts, default=-1) < 0:
                fail(
                    f"send_counts and recv_counts need {group.size} ranks x {experts} experts "
                    f"counts of 0 or more, but got {counts}"
                )
        starts = range(0, len(at_sources), experts)
        self._group = group
        self._own_by_rank = [sum(at_sources[start : start + experts]) for start in starts]
        self._guests_by_rank = [sum(at_experts[start : start + experts]) for start in starts]
        self._guests = torch.tensor(at_experts, device=weight.device).view(group.size, experts)
        self.by_expert = [sum(at_experts[expert::experts]) for expert in range(experts)]

    def to_experts(self, rows: Tensor) -> Tensor:
        _check_row_count(rows, sum(self._own_by_rank))
        arrived = self._group.all_to_all(rows, self._own_by_rank, self._guests_by_rank)
        return take(arrived, regrouping(self._guests, arrived.shape[0]))

    def to_sources(self, rows: Tensor) -> Tensor:
        leaving = take(rows, regrouping(self._guests.T, rows.shape[0]))
        return self._group.all_to_all(leaving, self._guests_by_rank, self._own_by_rank)

    def multiply(self, x: Factor, weight: Factor, group_size: list[int] | None = None) -> Tensor:
        _check_row_count(x.values, sum(self.by_expert))
        products, start = [], 0
        for expert, count in enumerate(self.by_expert):
            left, right = _part(x, slice(start, start + count)), _part(weight, expert)
            products.append(multiply(left, right, None, group_size))
            start += count
        return torch.cat(products)


def _check_row_count(rows: Tensor, count: int) -> None:
    if rows.shape[0] != count:
        fail(f"send_counts add up to {count}, but there are {rows.shape[0]} rows")


def _part(factor: Factor, index: slice | int) -> Factor:
    if factor.scale is not None and factor.has_row_scales:
        factor = factor._replace(scale=factor.scale[index])
    return factor._replace(values=factor.values[index])


def _shared_expert(x: Tensor | None, weight: Tensor | None, transposed: bool) -> Tensor | None:
    if x is None or weight is None:
        return None
    right = Factor("mm_weight", weight.mT if transposed else weight)
    return multiply(Factor("mm_x", x), right).to(x.dtype)


@operator(
    "npu_alltoallv_gmm(Tensor gmm_x, Tensor gmm_weight, str hcom, int ep_world_size,"
    " int[] send_counts, int[] recv_counts, *, Tensor? send_counts_tensor=None,"
    " Tensor? recv_counts_tensor=None, Tensor? mm_x=None, Tensor? mm_weight=None,"
    " bool trans_gmm_weight=False, bool trans_mm_weight=False, bool permute_out_flag=False,"
    " str? comm_mode=None) -> (Tensor, Tensor, Tensor)",
    evidence="manual",
    hints=["comm_mode"],
    on_npu=True,
)
def npu_alltoallv_gmm(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    hcom: str,
    ep_world_size: int,
    send_counts: list[int],
    recv_counts: list[int],
    mm_x: Tensor | None,
    mm_weight: Tensor | None,
    trans_gmm_weight: bool,
    trans_mm_weight: bool,
    permute_out_flag: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Send tokens to their experts' ranks, and multiply those that arrive by their expert's weight.

    With e experts on each rank, `send_counts[r * e + j]` tokens go to expert j of rank r, and
    `recv_counts[r * e + j]` come from rank r for local expert j. Returns the products, sorted by
    expert and then by rank; mm_x @ mm_weight, or None; and, with `permute_out_flag`, the tokens
    that arrived, in the products' order.
    """
    route = _Route(Group(hcom, gmm_x, ep_world_size), gmm_weight, send_counts, recv_counts)
    tokens = route.to_experts(gmm_x)
    weight = Factor("gmm_weight", gmm_weight.mT if trans_gmm_weight else gmm_weight)
    y = route.multiply(Factor("gmm_x", tokens), weight).to(gmm_x.dtype)
    return y, _shared_expert(mm_x, mm_weight, trans_mm_weight), tokens if permute_out_flag else None


@operator(
    "npu_gmm_alltoallv(Tensor gmm_x, Tensor gmm_weight, str hcom, int ep_world_size,"
    " int[] send_counts, int[] recv_counts, *, Tensor? send_counts_tensor=None,"
    " Tensor? recv_counts_tensor=None, Tensor? mm_x=None, Tensor? mm_weight=None,"
    " bool trans_gmm_weight=False, bool trans_mm_weight=False, str? comm_mode=None) -> (Tensor,"
    " Tensor)",
    evidence="manual",
    hints=["comm_mode"],
    on_npu=True,
)
def npu_gmm_alltoallv(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    hcom: str,
    ep_world_size: int,
    send_counts: list[int],
    recv_counts: list[int],
    mm_x: Tensor | None,
    mm_weight: Tensor | None,
    trans_gmm_weight: bool,
    trans_mm_weight: bool,
) -> tuple[Tensor, Tensor | None]:
    """Multiply tokens by their expert's weight, and send the products back to the tokens' ranks.

    This is the way back from `npu_alltoallv_gmm`: `gmm_x` is in the order of that one's result,
    and the two lists of counts swap places. The second result is mm_x @ mm_weight, or None.
    """
    route = _Route(Group(hcom, gmm_x, ep_world_size), gmm_weight, recv_counts, send_counts)
    weight = Factor("gmm_weight", gmm_weight.mT if trans_gmm_weight else gmm_weight)
    y = route.multiply(Factor("gmm_x", gmm_x), weight).to(gmm_x.dtype)
    return route.to_sources(y), _shared_expert(mm_x, mm_weight, trans_mm_weight)


@npu_alltoallv_gmm.check
@npu_gmm_alltoallv.check
def _(gmm_x: Tensor, mm_x: Tensor | None) -> None:
    check_float(gmm_x=gmm_x, mm_x=mm_x)


def _quantized(name: str, arguments: Arguments) -> Factor:
    """The matrix `name`, from the five arguments whose names begin with that."""
    scale, scale_dtype = arguments[f"{name}_scale"], arguments[f"{name}_scale_dtype"]
    if scale is None:
        fail(f"{name} needs {name}_scale")
    factor = Factor(name, arguments[name], scale, arguments[f"{name}_dtype"], scale_dtype)
    mode = _MX if is_e8m0(scale, scale_dtype) else _PER_TENSOR
    if mode == _PER_TENSOR and factor.has_row_scales:
        fail(f"{name}_scale must hold one value or MX exponents, but has shape {list(scale.shape)}")
    given = arguments[f"{name}_quant_mode"]
    check_choice(f"{name}_quant_mode for this scale", given, [mode, None])
    return factor


def _quantized_parts(arguments: Arguments) -> tuple[Factor, Factor, Tensor | None]:
    """The routed experts' two matrices, and the shared expert's product."""
    mm_y = None
    if arguments["mm_x"] is not None:
        shared = _quantized("mm_x", arguments), _quantized("mm_weight", arguments)
        mm_y = multiply(*shared, None, arguments["group_size"])
        mm_y = mm_y.to(result_dtype("mm_y_dtype", arguments["mm_y_dtype"], None))
    return _quantized("gmm_x", arguments), _quantized("gmm_weight", arguments), mm_y


@operator(
    "npu_alltoallv_quant_gmm(Tensor gmm_x, Tensor gmm_weight, Tensor gmm_x_scale,"
    " Tensor gmm_weight_scale, str hcom, int ep_world_size, int[] send_counts, int[] recv_counts,"
    " int gmm_y_dtype, *, Tensor? send_counts_tensor=None, Tensor? recv_counts_tensor=None,"
    " Tensor? mm_x=None, Tensor? mm_weight=None, Tensor? mm_x_scale=None,"
    " Tensor? mm_weight_scale=None, int? gmm_x_quant_mode=None, int? gmm_weight_quant_mode=None,"
    " int? mm_x_quant_mode=None, int? mm_weight_quant_mode=None, bool permute_out_flag=False,"
    " int[]? group_size=None, int? gmm_x_dtype=None, int? gmm_weight_dtype=None,"
    " int? gmm_x_scale_dtype=None, int? gmm_weight_scale_dtype=None, int? mm_x_dtype=None,"
    " int? mm_weight_dtype=None, int? mm_x_scale_dtype=None, int? mm_weight_scale_dtype=None,"
    " int? mm_y_dtype=None, str? comm_mode=None) -> (Tensor, Tensor, Tensor)",
    evidence="manual",
    hints=["comm_mode"],
    on_npu=True,
)
def npu_alltoallv_quant_gmm(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    gmm_x_scale: Tensor,
    gmm_weight_scale: Tensor,
    hcom: str,
    ep_world_size: int,
    send_counts: list[int],
    recv_counts: list[int],
    gmm_y_dtype: int,
    mm_x: Tensor | None,
    mm_weight: Tensor | None,
    mm_x_scale: Tensor | None,
    mm_weight_scale: Tensor | None,
    gmm_x_quant_mode: int | None,
    gmm_weight_quant_mode: int | None,
    mm_x_quant_mode: int | None,
    mm_weight_quant_mode: int | None,
    gmm_x_dtype: int | None,
    gmm_weight_dtype: int | None,
    mm_x_dtype: int | None,
    mm_weight_dtype: int | None,
    gmm_x_scale_dtype: int | None,
    gmm_weight_scale_dtype: int | None,
    mm_x_scale_dtype: int | None,
    mm_weight_scale_dtype: int | None,
    mm_y_dtype: int | None,
    group_size: list[int] | None,
    permute_out_flag: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """`npu_alltoallv_gmm` for quantized matrices, with results of `gmm_y_dtype` and `mm_y_dtype`.

    A scale is one value (quant mode 1), which the expert's rank applies to every token that
    arrives, or MX exponents (quant mode 6), which travel with their tokens.
    """
    x, weight, mm_y = _quantized_parts(locals())
    route = _Route(Group(hcom, gmm_x, ep_world_size), gmm_weight, send_counts, recv_counts)
    x = x._replace(values=route.to_experts(gmm_x))
    if x.has_row_scales:
        x = x._replace(scale=route.to_experts(gmm_x_scale))
    y = route.multiply(x, weight, group_size).to(result_dtype("gmm_y_dtype", gmm_y_dtype, None))
    return y, mm_y, x.values if permute_out_flag else None


@operator(
    "npu_quant_gmm_alltoallv(Tensor gmm_x, Tensor gmm_weight, Tensor gmm_x_scale,"
    " Tensor gmm_weight_scale, str hcom, int ep_world_size, int[] send_counts, int[] recv_counts,"
    " int gmm_y_dtype, *, Tensor? send_counts_tensor=None, Tensor? recv_counts_tensor=None,"
    " Tensor? mm_x=None, Tensor? mm_weight=None, Tensor? mm_x_scale=None,"
    " Tensor? mm_weight_scale=None, Tensor? comm_quant_scale=None, int? gmm_x_quant_mode=None,"
    " int? gmm_weight_quant_mode=None, int? mm_x_quant_mode=None, int? mm_weight_quant_mode=None,"
    " int? comm_quant_mode=None, int[]? group_size=None, int? gmm_x_dtype=None,"
    " int? gmm_weight_dtype=None, int? gmm_x_scale_dtype=None, int? gmm_weight_scale_dtype=None,"
    " int? mm_x_dtype=None, int? mm_weight_dtype=None, int? mm_x_scale_dtype=None,"
    " int? mm_weight_scale_dtype=None, int? comm_quant_dtype=None, int? mm_y_dtype=None,"
    " str? comm_mode=None) -> (Tensor, Tensor)",
    evidence="inference",
    hints=["comm_mode"],
    on_npu=True,
)
def npu_quant_gmm_alltoallv(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    gmm_x_scale: Tensor,
    gmm_weight_scale: Tensor,
    hcom: str,
    ep_world_size: int,
    send_counts: list[int],
    recv_counts: list[int],
    gmm_y_dtype: int,
    mm_x: Tensor | None,
    mm_weight: Tensor | None,
    mm_x_scale: Tensor | None,
    mm_weight_scale: Tensor | None,
    gmm_x_quant_mode: int | None,
    gmm_weight_quant_mode: int | None,
    mm_x_quant_mode: int | None,
    mm_weight_quant_mode: int | None,
    gmm_x_dtype: int | None,
    gmm_weight_dtype: int | None,
    mm_x_dtype: int | None,
    mm_weight_dtype: int | None,
    gmm_x_scale_dtype: int | None,
    gmm_weight_scale_dtype: int | None,
    mm_x_scale_dtype: int | None,
    mm_weight_scale_dtype: int | None,
    mm_y_dtype: int | None,
    group_size: list[int] | None,
) -> tuple[Tensor, Tensor | None]:
    """`npu_gmm_alltoallv` for the quantized matrices of `npu_alltoallv_quant_gmm`."""
    x, weight, mm_y = _quantized_parts(locals())
    route = _Route(Group(hcom, gmm_x, ep_world_size), gmm_weight, recv_counts, send_counts)
    y = route.multiply(x, weight, group_size).to(result_dtype("gmm_y_dtype", gmm_y_dtype, None))
    return route.to_sources(y), mm_y


@npu_alltoallv_gmm.check
@npu_gmm_alltoallv.check
@npu_alltoallv_quant_gmm.check
@npu_quant_gmm_alltoallv.check
def _(gmm_x: Tensor, mm_x: Tensor | None, mm_weight: Tensor | None) -> None:
    check_rank("gmm_x", gmm_x, 2)
    if (mm_x is None) != (mm_weight is None):
        fail("mm_x and mm_weight must be given together")
