"""The forward pass of attention that PyTorch's kernels do not take: above all, paged decoding."""

import itertools

import torch
import triton
import triton.language as tl

from torch_npu._kernels import vectorizable
from torch_npu._kernels.attention import FORWARD, Attended, Attention, Span
from torch_npu._kernels.cuda import attention as library
from torch_npu._kernels.triton import block_for, blocks, launch, programs_to_fill, triton_kernel
from torch_npu._kernels.triton._common import load_float, program

LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
SPAN_FIELDS = tl.constexpr(len(Span._fields))
#: The least size that `tl.dot` takes.
LEAST = 16
#: A tile of keys or of values, so that several fit the shared memory of any GPU.
TILE_BYTES = 2**14


@triton.jit
def _vectors(pointer, strides, outer, token, head, live, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    """tensor[outer, token, head] for each live row, padded with zeros."""
    channel = tl.arange(0, BLOCK)[None, :].to(tl.int64)
    starts = outer * strides[0] + token * strides[1] + head * strides[2]
    inside = live[:, None] & (channel < SIZE)
    return tl.load(pointer + starts[:, None] + channel * strides[3], mask=inside, other=0.0)


@triton.jit
def _attend(
    q_ptr, q_strides, k_ptr, k_strides, v_ptr, v_strides,
    q_rope_ptr, q_rope_strides, k_rope_ptr, k_rope_strides,
    spans_ptr, table_ptr, table_width, out_ptr, maximum_ptr, total_ptr,
    scale, queries, key_heads, row_tiles, stretch,
    GROUP: tl.constexpr, PAGE: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
    QK: tl.constexpr, QK_BLOCK: tl.constexpr, V: tl.constexpr, V_BLOCK: tl.constexpr,
    ROPE: tl.constexpr, ROPE_BLOCK: tl.constexpr,
):  # fmt: skip
    """Some rows of one sequence against a `stretch` of its keys.

    The rows are the queries of all the heads that share a key head, which is thus read once.
    """
    sequence, key_head = program(0) // row_tiles // key_heads, program(0) // row_tiles % key_heads
    span = spans_ptr + sequence * SPAN_FIELDS
    batch, query_start, query_length = tl.load(span), tl.load(span + 1), tl.load(span + 2)
    key_start, key_length = tl.load(span + 3), tl.load(span + 4)
    low, high, prefix = tl.load(span + 5), tl.load(span + 6), tl.load(span + 7)

    first_row = program(0) % row_tiles * ROWS
    row = first_row + tl.arange(0, ROWS)
    position, head = row // GROUP, key_head * GROUP + row % GROUP
    token, is_query = query_start + position, position < query_length
    q = _vectors(q_ptr, q_strides, batch, token, head, is_query, QK, QK_BLOCK)
    if q_rope_ptr is not None:
        q_rope = _vectors(
            q_rope_ptr, q_rope_strides, batch, token, head, is_query, ROPE, ROPE_BLOCK
        )

    # Only the keys that one of these rows can see.
    begin = tl.maximum(program(1) * stretch, tl.where(prefix > 0, 0, first_row // GROUP + low))
    end = tl.minimum(program(1) * stretch + stretch, key_length)
    end = tl.minimum(end, tl.maximum((first_row + ROWS - 1) // GROUP + high + 1, prefix))
    end = tl.where(first_row // GROUP < query_length, end, 0)

    maximum = tl.full([ROWS], LOWEST, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    mixed = tl.zeros([ROWS, V_BLOCK], tl.float32)
    for left in range(begin, end, KEYS):
        column = tl.cast(left, tl.int64) + tl.arange(0, KEYS)
        is_key, slot = column < end, key_start + column
        if table_ptr is None:
            block = batch
        else:
            entries = table_ptr + sequence * table_width + slot // PAGE
            block, slot = tl.load(entries, mask=is_key, other=0).to(tl.int64), slot % PAGE
        k = _vectors(k_ptr, k_strides, block, slot, key_head, is_key, QK, QK_BLOCK)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        if q_rope_ptr is not None:
            k_rope = _vectors(
                k_rope_ptr, k_rope_strides, block, slot, key_head, is_key, ROPE, ROPE_BLOCK
            )
            scores += tl.dot(q_rope, tl.trans(k_rope), input_precision="ieee")
        ahead = column[None, :] - position[:, None]
        visible = ((ahead >= low) & (ahead <= high)) | (column[None, :] < prefix)
        scores = tl.where(visible & is_key[None, :], scores * scale, -float("inf"))

        raised = tl.maximum(maximum, tl.max(scores, 1))
        fade, weights = tl.exp(maximum - raised), tl.exp(scores - raised[:, None])
        v = _vectors(v_ptr, v_strides, block, slot, key_head, is_key, V, V_BLOCK)
        mixed = mixed * fade[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        maximum, total = raised, total * fade + tl.sum(weights, 1)

    at = ((batch * queries + token) * key_heads * GROUP + head) * tl.num_programs(1) + program(1)
    channel = tl.arange(0, V_BLOCK)[None, :]
    mixed /= tl.where(total != 0, total, 1.0)[:, None]
    tl.store(out_ptr + at[:, None] * V + channel, mixed, mask=is_query[:, None] & (channel < V))
    tl.store(maximum_ptr + at, maximum, mask=is_query)
    tl.store(total_ptr + at, total, mask=is_query)


@triton.jit
def _join(
    parts_ptr, maxima_ptr, totals_ptr, out_ptr, maximum_ptr, total_ptr, splits,
    SPLITS: tl.constexpr, V: tl.constexpr, V_BLOCK: tl.constexpr,
):  # fmt: skip
    """Joins one row's results for each stretch of the keys."""
    at, live = program(0) * splits + tl.arange(0, SPLITS), tl.arange(0, SPLITS) < splits
    channel = tl.arange(0, V_BLOCK)
    maxima = tl.load(maxima_ptr + at, mask=live, other=LOWEST)
    maximum = tl.max(maxima, 0)
    shares = load_float(totals_ptr + at, live) * tl.exp(maxima - maximum)
    total = tl.sum(shares, 0)
    inside = live[:, None] & (channel < V)[None, :]
    parts = load_float(parts_ptr + at[:, None] * V + channel[None, :], inside)
    mixed = tl.sum(parts * shares[:, None], 0) / tl.where(total != 0, total, 1.0)
    tl.store(out_ptr + program(0) * V + channel, mixed, mask=channel < V)
    tl.store(maximum_ptr + program(0), maximum)
    tl.store(total_ptr + program(0), total)


def _padded(size: int) -> int:
    return max(triton.next_power_of_2(size), LEAST)


def _fits(problem: Attention) -> bool:
    ropes = [rope for rope in (problem.query_rope, problem.key_rope) if rope is not None]
    tensors = [*problem[:3], *ropes]
    extras = problem.mask, problem.bias, problem.sink, problem.dropout
    return (
        all(extra is None for extra in extras)
        and vectorizable(*tensors)
        and all(t.numel() and LEAST * t.shape[-1] * t.itemsize <= TILE_BYTES for t in tensors)
        and len(ropes) != 1
        and all(rope.shape[-1] <= 128 for rope in ropes)
        and any(span.query_length for span in problem.spans)
    )


def _results(problem: Attention, dtype: torch.dtype, *splits: int) -> Attended:
    query = problem.query
    shape = (*query.shape[:3], *splits)
    results = Attended(
        query.new_empty(*shape, problem.value.shape[-1], dtype=dtype),
        *query.new_empty(2, *shape, dtype=torch.float32),
    )
    if sum(span.query_length for span in problem.spans) < shape[0] * shape[1]:
        for result, nothing in zip(results, (0, LOWEST.value, 0), strict=True):
            result.fill_(nothing)
    return results


# This replaces the declaration in `cuda/attention.py`, which is loaded first.
@triton_kernel(FORWARD, applies=lambda problem: _fits(problem) or library.applies(problem))
def attend(problem: Attention) -> Attended:
    if library.applies(problem):
        return library.attend(problem)
    query, key, value, spans = problem[:4]
    key_heads, group = key.shape[2], query.shape[2] // key.shape[2]
    rope = 0 if problem.query_rope is None else problem.query_rope.shape[-1]
    sizes = [(size, _padded(size)) for size in (query.shape[-1], value.shape[-1], rope)]
    tile_keys = min(TILE_BYTES // (max(block for _, block in sizes) * query.itemsize), 64)
    rows = group * max(span.query_length for span in spans)
    tile_rows = max(block_for(rows, tile_keys), LEAST)
    programs = len(spans) * key_heads * blocks(rows, tile_rows)

    # With too few sequences to fill the GPU, each takes several programs.
    keys = max(1, *(span.key_length for span in spans))
    wanted = min(blocks(programs_to_fill(query.device), programs), 32)
    stretch = max(blocks(keys, wanted * tile_keys), 4) * tile_keys
    splits = blocks(keys, stretch)
    attended = _results(problem, query.dtype)
    parts = attended if splits == 1 else _results(problem, torch.float32, splits)

    tensors = query, key, value, problem.query_rope, problem.key_rope
    table = None if problem.block_table is None else problem.block_table.contiguous()
    launch(
        _attend,
        (programs, splits),
        *itertools.chain(*((None, None) if t is None else (t, t.stride()) for t in tensors)),
        torch.tensor(spans, device="cpu").to(query.device, non_blocking=True),
        *((None, 0) if table is None else (table, table.shape[1])),
        *parts,
        *(float(problem.scale), query.shape[1], key_heads, blocks(rows, tile_rows), stretch),
        *(group, 0 if table is None else key.shape[1], tile_rows, tile_keys),
        *itertools.chain(*sizes),
        num_stages=2,
    )
    if splits > 1:
        grid = (attended.total.numel(),)
        launch(_join, grid, *parts, *attended, splits, block_for(splits, 32), *sizes[1])
    return attended
