"""Expert parallelism: the experts' products, and the all-to-all before or after them.

Counts list tokens by rank and then by that rank's (or this rank's) local expert. On the wire,
tokens lie in that order. For the products, they lie by local expert and then by rank.
"""

import functools

import torch
from torch import Tensor

from torch_npu._ops._core import Call, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_rank, check_together, fail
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


class _Exchange(Call):
    gmm_x: Tensor
    gmm_weight: Tensor
    hcom: str
    ep_world_size: int
    send_counts: list[int]
    recv_counts: list[int]
    mm_x: Tensor | None
    mm_weight: Tensor | None
    trans_gmm_weight: bool = False
    trans_mm_weight: bool = False
    permute_out_flag: bool = False
    # The quantized operators'.
    gmm_x_scale: Tensor | None = None
    gmm_weight_scale: Tensor | None = None
    mm_x_scale: Tensor | None = None
    mm_weight_scale: Tensor | None = None
    gmm_x_quant_mode: int | None = None
    gmm_weight_quant_mode: int | None = None
    mm_x_quant_mode: int | None = None
    mm_weight_quant_mode: int | None = None
    gmm_x_dtype: int | None = None
    gmm_weight_dtype: int | None = None
    mm_x_dtype: int | None = None
    mm_weight_dtype: int | None = None
    gmm_x_scale_dtype: int | None = None
    gmm_weight_scale_dtype: int | None = None
    mm_x_scale_dtype: int | None = None
    mm_weight_scale_dtype: int | None = None
    gmm_y_dtype: int | None = None
    mm_y_dtype: int | None = None
    group_size: list[int] | None = None

    def there(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        x, weight, mm_y = self._factor("gmm_x"), self._factor("gmm_weight"), self._shared_expert()
        route = self._route(self.send_counts, self.recv_counts)
        x = x._replace(values=route.to_experts(x.values))
        if x.scale is not None and x.has_row_scales:
            x = x._replace(scale=route.to_experts(x.scale))
        y = route.multiply(x, weight, self.group_size).to(self._dtype("gmm"))
        return y, mm_y, x.values if self.permute_out_flag else None

    def back(self) -> tuple[Tensor, Tensor | None]:
        x, weight, mm_y = self._factor("gmm_x"), self._factor("gmm_weight"), self._shared_expert()
        route = self._route(self.recv_counts, self.send_counts)
        y = route.multiply(x, weight, self.group_size).to(self._dtype("gmm"))
        return route.to_sources(y), mm_y

    def _route(self, at_sources: list[int], at_experts: list[int]) -> _Route:
        group = Group(self.hcom, self.gmm_x, self.ep_world_size)
        return _Route(group, self.gmm_weight, at_sources, at_experts)

    def _shared_expert(self) -> Tensor | None:
        if self.mm_x is None:
            return None
        y = multiply(self._factor("mm_x"), self._factor("mm_weight"), None, self.group_size)
        return y.to(self._dtype("mm"))

    def _dtype(self, product: str) -> torch.dtype:
        default = self.given[f"{product}_x"].dtype if self.gmm_x_scale is None else None
        return result_dtype(f"{product}_y_dtype", self.given.get(f"{product}_y_dtype"), default)

    def _factor(self, name: str) -> Factor:
        """The matrix `name`, from the arguments that are named after it."""
        given = self.given
        if self.gmm_x_scale is None:
            return Factor(name, given[name].mT if given.get(f"trans_{name}") else given[name])
        scale, scale_dtype = given[f"{name}_scale"], given[f"{name}_scale_dtype"]
        if scale is None:
            fail(f"{name} needs {name}_scale")
        factor = Factor(name, given[name], scale, given[f"{name}_dtype"], scale_dtype)
        mode = _MX if is_e8m0(scale, scale_dtype) else _PER_TENSOR
        if mode == _PER_TENSOR and factor.has_row_scales:
            shape = list(scale.shape)
            fail(f"{name}_scale must hold one value or MX exponents, but has shape {shape}")
        check_choice(f"{name}_quant_mode for this scale", given[f"{name}_quant_mode"], [mode, None])
        return factor


_operator = functools.partial(operator, call=_Exchange, hints=["comm_mode"], on_npu=True)


@_operator(
    "npu_alltoallv_gmm(Tensor gmm_x, Tensor gmm_weight, str hcom, int ep_world_size,"
    " int[] send_counts, int[] recv_counts, *, Tensor? send_counts_tensor=None,"
    " Tensor? recv_counts_tensor=None, Tensor? mm_x=None, Tensor? mm_weight=None,"
    " bool trans_gmm_weight=False, bool trans_mm_weight=False, bool permute_out_flag=False,"
    " str? comm_mode=None) -> (Tensor, Tensor, Tensor)"
)
def npu_alltoallv_gmm(call: _Exchange) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Send tokens to their experts' ranks, and multiply those that arrive by their expert's weight.

    With e experts on each rank, `send_counts[r * e + j]` tokens go to expert j of rank r, and
    `recv_counts[r * e + j]` come from rank r for local expert j. Returns the products, sorted by
    expert and then by rank; mm_x @ mm_weight, or None; and, with `permute_out_flag`, the tokens
    that arrived, in the products' order.
    """
    return call.there()


@_operator(
    "npu_gmm_alltoallv(Tensor gmm_x, Tensor gmm_weight, str hcom, int ep_world_size,"
    " int[] send_counts, int[] recv_counts, *, Tensor? send_counts_tensor=None,"
    " Tensor? recv_counts_tensor=None, Tensor? mm_x=None, Tensor? mm_weight=None,"
    " bool trans_gmm_weight=False, bool trans_mm_weight=False, str? comm_mode=None) -> (Tensor,"
    " Tensor)"
)
def npu_gmm_alltoallv(call: _Exchange) -> tuple[Tensor, Tensor | None]:
    """Multiply tokens by their expert's weight, and send the products back to the tokens' ranks.

    This is the way back from `npu_alltoallv_gmm`: `gmm_x` is in the order of that one's result,
    and the two lists of counts swap places. The second result is mm_x @ mm_weight, or None.
    """
    return call.back()


@npu_alltoallv_gmm.check
@npu_gmm_alltoallv.check
def _(gmm_x: Tensor, mm_x: Tensor | None) -> None:
    check_float(gmm_x=gmm_x, mm_x=mm_x)


@_operator(
    "npu_alltoallv_quant_gmm(Tensor gmm_x, Tensor gmm_weight, Tensor gmm_x_scale,"
    " Tensor gmm_weight_scale, str hcom, int ep_world_size, int[] send_counts, int[] recv_counts,"
    " int gmm_y_dtype, *, Tensor? send_counts_tensor=None, Tensor? recv_counts_tensor=None,"
    " Tensor? mm_x=None, Tensor? mm_weight=None, Tensor? mm_x_scale=None,"
    " Tensor? mm_weight_scale=None, int? gmm_x_quant_mode=None, int? gmm_weight_quant_mode=None,"
    " int? mm_x_quant_mode=None, int? mm_weight_quant_mode=None, bool permute_out_flag=False,"
    " int[]? group_size=None, int? gmm_x_dtype=None, int? gmm_weight_dtype=None,"
    " int? gmm_x_scale_dtype=None, int? gmm_weight_scale_dtype=None, int? mm_x_dtype=None,"
    " int? mm_weight_dtype=None, int? mm_x_scale_dtype=None, int? mm_weight_scale_dtype=None,"
    " int? mm_y_dtype=None, str? comm_mode=None) -> (Tensor, Tensor, Tensor)"
)
def npu_alltoallv_quant_gmm(call: _Exchange) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """`npu_alltoallv_gmm` for quantized matrices, with results of `gmm_y_dtype` and `mm_y_dtype`.

    A scale is one value (quant mode 1), which the expert's rank applies to every token that
    arrives, or MX exponents (quant mode 6), which travel with their tokens.
    """
    return call.there()


@_operator(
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
    " str? comm_mode=None) -> (Tensor, Tensor)"
)
def npu_quant_gmm_alltoallv(call: _Exchange) -> tuple[Tensor, Tensor | None]:
    """`npu_gmm_alltoallv` for the quantized matrices of `npu_alltoallv_quant_gmm`."""
    return call.back()


@npu_alltoallv_gmm.check
@npu_gmm_alltoallv.check
@npu_alltoallv_quant_gmm.check
@npu_quant_gmm_alltoallv.check
def _(gmm_x: Tensor, gmm_weight: Tensor, mm_x: Tensor | None, mm_weight: Tensor | None) -> None:
    check_rank("gmm_weight", gmm_weight, 3)
    check_rank("gmm_x", gmm_x, 2)
    check_together(mm_x=mm_x, mm_weight=mm_weight)
