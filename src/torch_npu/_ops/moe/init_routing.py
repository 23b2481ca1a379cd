"""Expanding tokens into rows that are sorted by expert, for inference, and merging them again."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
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
    check_shapes,
    check_values,
    fail,
)
from torch_npu._ops._lib.elements import dtype_name
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.routing import (
    combine,
    group_ends,
    invert,
    numbers,
    sizes_of,
    sort_by_expert,
    take,
    top_k,
)
from torch_npu._ops.moe._row_quantization import check_quantization, quantize_rows

_RUNNING_TOTALS, _COUNTS, _PAIRS = 0, 1, 2


@operator(
    "npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None, "
    "Tensor? offset=None, int active_num=-1, int expert_capacity=-1, int expert_num=-1, "
    "int drop_pad_mode=0, int expert_tokens_num_type=0, bool expert_tokens_num_flag=False, "
    "int quant_mode=-1, int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    ignored={
        "expert_tokens_num_flag": "the counts are returned either way",
        "x_dtype": "unquantized rows are moved as bytes, and quant_mode implies it for others",
    },
)
def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    active_num: int,
    expert_capacity: int,
    expert_num: int,
    drop_pad_mode: int,
    expert_tokens_num_type: int,
    quant_mode: int,
    active_expert_range: Sequence[int],
    row_idx_type: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Copy each token once for each of its experts, sort the copies by expert, and quantize them.

    `x` is [T, H] and `expert_idx` is [T, K]. Choices of -1 or outside `active_expert_range` are
    dropped. The results are:

    - The rows: T * K of them, or `active_num` if that is positive and less. Unused rows are zero.
      With `drop_pad_mode=1` they are [expert_num, expert_capacity, H], and the excess is dropped.
    - For each choice t * K + k its row, or -1. With `row_idx_type=1`, for each row its choice.
    - The active experts' running totals, their counts (`expert_tokens_num_type=1`), or
      (expert, count) pairs of those that have tokens (2).
    - The rows' scales.

    `quant_mode` is -1 for none, and `scale` is then a value for each token that moves with it.
    0 gives int8 x * scale + offset. 1, 8 and 13 give int8, HiFloat8 and int4 with a scale for each
    row, after multiplying by `scale` [experts or 1, H]. 6 casts to HiFloat8, and 7 multiplies by
    `scale` first. 2, 3 and 9 give MX E5M2, E4M3 and E2M1, and 16 and 17 are 2 and 3 with a floor
    under the peak. 4, 5, 11, 12, 14 and 15 give float8 with a float32 scale for each 128 values.
    """
    _check_choices(x, expert_idx)
    check_choice("drop_pad_mode", drop_pad_mode, (0, 1))
    check_choice("row_idx_type", row_idx_type, (0, 1))
    check_choice(
        "expert_tokens_num_type", expert_tokens_num_type, (_RUNNING_TOTALS, _COUNTS, _PAIRS)
    )
    if expert_num <= 0 and (not active_expert_range or expert_tokens_num_type == _PAIRS):
        fail(f"expert_num must be the number of experts, but got {expert_num}")
    limit = expert_num if expert_num > 0 else torch.iinfo(torch.int32).max
    bounds = list(active_expert_range or (0, expert_num))
    if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= limit:
        fail(f"active_expert_range must be [first, end] within [0, {limit}], but got {bounds}")
    if drop_pad_mode and (bounds != [0, expert_num] or expert_capacity < 1 or row_idx_type):
        fail("drop_pad_mode=1 needs all experts active, an expert_capacity, and row_idx_type=0")
    check_quantization(x, bounds[1] - bounds[0], quant_mode, scale, offset)
    check_in_range("expert_idx", expert_idx, -1, limit)

    first, end = bounds
    experts = expert_idx.flatten().long()
    experts = experts.masked_fill(experts < first, torch.iinfo(torch.int32).max)
    order = sort_by_expert(experts)
    ends = group_ends(experts[order], first, end)
    counts, rows, kept = sizes_of(ends), invert(order), experts < end

    if drop_pad_mode:
        places, starts = numbers(expert_capacity, x), ends - counts
        is_used = (places < counts[:, None]).flatten()
        sources = take(order, (starts[:, None] + places).flatten())
        place = rows - take(starts, experts)
        rows, kept = experts * expert_capacity + place, kept & (place < expert_capacity)
    else:
        sources = order[:active_num] if active_num > 0 else order
        is_used = kept[sources]
    tokens = torch.where(is_used, sources // torch.sym_max(expert_idx.shape[1], 1), -1)

    if quant_mode == -1:
        expanded = take(x, tokens)
        scales = torch.zeros_like(tokens).float() if scale is None else take(scale, tokens)
        scales = scales.view(torch.uint8) if scales.element_size() == 1 else scales
    else:
        row_experts = take(experts, sources) - first
        expanded, scales = quantize_rows(take(x, tokens), row_experts, quant_mode, scale, offset)
        if quant_mode == 0:
            expanded = expanded.masked_fill(~is_used[:, None], 0)
    if drop_pad_mode:
        expanded = expanded.unflatten(0, (expert_num, expert_capacity))

    row_idx = order if row_idx_type else rows.masked_fill(~kept, -1)
    if expert_tokens_num_type == _PAIRS:
        return expanded, row_idx.int(), _pairs(counts, first, expert_num), scales
    return expanded, row_idx.int(), counts if expert_tokens_num_type else ends, scales


def _pairs(counts: Tensor, first: int, length: int) -> Tensor:
    busy_first = top_k(counts > 0, counts.shape[0])
    pairs = torch.stack([busy_first + first, counts[busy_first]], 1)
    return F.pad(pairs * (pairs[:, 1:] > 0), (0, 0, 0, length - counts.shape[0]))


def _check_choices(x: Tensor, expert_idx: Tensor) -> None:
    check_rank("x", x, 2)
    check_rank("expert_idx", expert_idx, 2)
    check_indices([x.shape[0], expert_idx.shape[1]], expert_idx=expert_idx)


@npu_moe_init_routing_v2.check
def _(quant_mode: int, x_dtype: int | None) -> None:
    if x_dtype is not None and dtype_name(x_dtype) == "int4" and quant_mode not in (-1, 13):
        fail(f"int4 rows need quant_mode=13, but got {quant_mode}")


@npu_moe_init_routing_v2.samples
def _(make: Make) -> Samples:
    def sample(**options: object) -> Sample:
        return Sample(make(5, 40), make.integers(5, 2, high=4), expert_num=4, **options)

    def floats(*shape: int) -> Tensor:
        return make(*shape, dtype=torch.float32)

    yield sample(scale=floats(5), active_expert_range=[1, 3], expert_tokens_num_type=2)
    yield sample(active_num=7, row_idx_type=1, quant_mode=1, scale=floats(4, 40))
    yield sample(
        drop_pad_mode=1, expert_capacity=2, quant_mode=0, scale=floats(1), offset=floats(1)
    )
    for quant_mode in (3, 8, 9, 12, 13):
        yield sample(quant_mode=quant_mode)
    yield Sample(make(0, 8), make.integers(0, 2, high=4), expert_num=4, quant_mode=1)


@operator(
    "npu_moe_init_routing_quant(Tensor x, Tensor expert_idx, *, Tensor? scale=None,"
    " Tensor? offset=None, int active_num=1024, int expert_capacity=0, int expert_num=256,"
    " int drop_pad_mode=0, int expert_tokens_num_mode=0,"
    " bool expert_tokens_before_capacity_flag=False, int quant_mode=1)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
def npu_moe_init_routing_quant(
    x: Tensor,
    expert_idx: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    active_num: int,
    expert_capacity: int,
    expert_num: int,
    drop_pad_mode: int,
    expert_tokens_num_mode: int,
    expert_tokens_before_capacity_flag: bool,
    quant_mode: int,
) -> tuple[Tensor | None, ...]:
    """`npu_moe_init_routing_v2` into int8, with a `quant_mode` of 0 or 1.

    After the rows and each choice's row come three results that are None unless asked for:

    - Without `drop_pad_mode`, the experts' running totals (`expert_tokens_num_mode=1`) or counts.
    - With it, and `expert_tokens_before_capacity_flag`, their counts before any were dropped.
    - With `quant_mode=1`, the rows' scales.
    """
    check_choice("quant_mode", quant_mode, (0, 1))
    check_choice("expert_tokens_num_mode", expert_tokens_num_mode, range(3))
    sizes = active_num, expert_capacity, expert_num, drop_pad_mode
    rows, row_idx, counts, scales = npu_moe_init_routing_v2.reference(
        x, expert_idx, scale, offset, *sizes, _COUNTS, quant_mode, [], 0
    )
    totals = counts.cumsum(0) if expert_tokens_num_mode == 1 else counts
    return (
        rows,
        row_idx,
        totals.int() if expert_tokens_num_mode and not drop_pad_mode else None,
        counts.int() if expert_tokens_before_capacity_flag and drop_pad_mode else None,
        scales if quant_mode else None,
    )


@npu_moe_init_routing_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 8), make.integers(5, 2, high=4), expert_num=4, expert_tokens_num_mode=1)


@operator(
    "npu_moe_init_routing(Tensor x, Tensor row_idx, Tensor expert_idx, int active_num) "
    "-> (Tensor, Tensor, Tensor)"
)
def npu_moe_init_routing(
    x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sort copies of the tokens by expert. Return them, each choice's row, and the sorted ids.

    `row_idx` [T, K] numbers the choices, and choice n belongs to token n % T. Only the first
    active_num * K rows are returned.
    """
    order = sort_by_expert(expert_idx)
    choices = row_idx.flatten()[order].long()
    tokens = choices[: active_num * expert_idx.shape[1]] % torch.sym_max(x.shape[0], 1)
    return x[tokens], invert(choices).int(), expert_idx.flatten()[order]


@npu_moe_init_routing.check
def _(x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int) -> None:
    _check_choices(x, expert_idx)
    check_indices(expert_idx.shape, (0, row_idx.numel()), row_idx=row_idx)
    check_counts(active_num=active_num)
    check_values(expert_idx >= 0, "expert_idx must not hold negative expert ids")


@npu_moe_init_routing.samples
def _(make: Make) -> Samples:
    for active_num in (5, 3):
        row_idx = make.permutation(10).reshape(5, 2)
        yield Sample(make(5, 7), row_idx, make.integers(5, 2, high=4), active_num)


@operator(
    "npu_moe_compute_expert_tokens(Tensor sorted_expert_for_source_row, int num_expert) -> Tensor"
)
def npu_moe_compute_expert_tokens(sorted_expert_for_source_row: Tensor, num_expert: int) -> Tensor:
    """For each expert, count the sorted ids that are at most its own.

    The id `num_expert`, which marks a finished token, belongs to no expert.
    """
    experts = sorted_expert_for_source_row
    return group_ends(experts, 0, num_expert).to(experts.dtype)


@npu_moe_compute_expert_tokens.check
def _(sorted_expert_for_source_row: Tensor, num_expert: int) -> None:
    name, experts = "sorted_expert_for_source_row", sorted_expert_for_source_row
    check_rank(name, experts, 1)
    check_dtype(name, experts, INDICES)
    check_counts(num_expert=num_expert, positive=True)
    check_in_range(name, experts, 0, num_expert + 1)
    check_values(experts[1:] >= experts[:-1], f"{name} must be sorted")


@npu_moe_compute_expert_tokens.samples
def _(make: Make) -> Samples:
    yield Sample(make.exactly([0, 0, 2, 3, 3, 4]), 4)


@operator(
    "npu_moe_finalize_routing(Tensor expanded_permuted_rows, Tensor? skip1, Tensor? skip2, "
    "Tensor? bias, Tensor? scales, Tensor expanded_src_to_dst_row, Tensor? export_for_source_row, "
    "int? drop_pad_mode=0, int? k=1) -> Tensor"
)
def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int | None,
    k: int | None,
) -> Tensor:
    """Merge the experts' rows: skip1 + skip2 + the sum of scales * (row + bias[expert]).

    The row of token t's choice j is expanded_src_to_dst_row[j * T + t], or [t * K + j] for
    `drop_pad_mode` 2 and 3. A row of -1 counts as zero. `export_for_source_row` [T, K] holds the
    experts. K comes from `scales`, or else from `k`.
    """
    values, rows, experts = expanded_permuted_rows, expanded_src_to_dst_row, export_for_source_row
    check_float(expanded_permuted_rows=values, skip1=skip1, skip2=skip2, bias=bias, scales=scales)
    check_rank("expanded_permuted_rows", values, 2, 3)
    check_choice("drop_pad_mode", drop_pad_mode or 0, range(4))
    if scales is not None:
        check_rank("scales", scales, 2)
    check_counts(k=k)
    tokens, choices = (rows.numel() // (k or 1), k or 1) if scales is None else scales.shape
    width = values.shape[-1]
    check_shapes([tokens, width], skip1=skip1, skip2=skip2)
    row_count = values.flatten(0, -2).shape[0]
    check_indices([tokens * choices], (-1, row_count), expanded_src_to_dst_row=rows)
    if bias is not None:
        if experts is None:
            fail("bias needs export_for_source_row")
        check_shape("bias", bias, [*bias.shape[:1], width])
        check_indices([tokens, choices], (0, bias.shape[0]), export_for_source_row=experts)

    rows = rows.view(tokens, choices) if drop_pad_mode in (2, 3) else rows.view(choices, tokens).T
    merged = combine(values.flatten(0, -2), rows, scales)
    if bias is not None and experts is not None:
        merged = merged + combine(bias, experts, scales)
    for skip in (skip1, skip2):
        merged = merged if skip is None else merged + widen(skip)
    return merged.to(expanded_permuted_rows.dtype)


@npu_moe_finalize_routing.samples
def _(make: Make) -> Samples:
    skips, experts = (make(5, 7), make(5, 7)), make.integers(5, 2, high=4)
    yield Sample(make(10, 7), *skips, make(4, 7), make(5, 2), make.permutation(10), experts)
    rows = make.integers(10, low=-1, high=12)
    yield Sample(make(4, 3, 7), None, None, None, None, rows, None, drop_pad_mode=3, k=2)
