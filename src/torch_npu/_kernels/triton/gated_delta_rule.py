"""The gated delta rule for decoding. The GPU reads the lengths, so the host does not wait."""

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import (
    ASSERTING,
    INDICES,
    block_for,
    blocks,
    launch,
    repeatable_kernel,
)
from torch_npu._kernels.triton._common import load_float, program

MOST_SEQUENCES, WIDEST_KEY, TILE = 4096, 512, 4096


@triton.jit
def _recur(
    q_ptr, k_ptr, v_ptr, beta_ptr, g_ptr, gk_ptr, lengths_ptr, slots_ptr, accepted_ptr,
    state_ptr, state_strides, out_ptr, scale, tokens, slots, key_heads, heads, key_size, size,
    SEQUENCES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """A program keeps some rows of one head's state in registers, through one sequence."""
    sequence, head, each = program(0), program(1), tl.arange(0, SEQUENCES)
    lengths = tl.load(lengths_ptr + each, mask=each < tl.num_programs(0), other=0).to(tl.int64)
    are_lengths = (tl.min(lengths) >= 0) & (tl.sum(lengths) == tokens)
    tl.device_assert(are_lengths, "actual_seq_lengths must be lengths that add up to the tokens")
    first = tl.sum(tl.where(each < sequence, lengths, 0))
    length = tl.sum(tl.where(each == sequence, lengths, 0))
    accepted = 1
    if accepted_ptr is not None:
        accepted = tl.load(accepted_ptr + sequence)
    is_accepted = (accepted >= 1) & (accepted <= length)
    tl.device_assert(is_accepted | (length == 0), "num_accepted_tokens is out of range")

    if are_lengths & is_accepted:
        row, column = program(2) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS).to(tl.int64)
        has_row, has_column = row < size, column < key_size
        inside = has_row[:, None] & has_column[None, :]
        tile_ptr = state_ptr + head * state_strides[1] + row[:, None] * state_strides[2]
        tile_ptr += column[None, :] * state_strides[3]
        slot = tl.load(slots_ptr + first + accepted - 1).to(tl.int64)
        is_slot = (slot >= 0) & (slot < slots)
        state = load_float(tile_ptr + slot * state_strides[0], inside & is_slot)
        for token in range(first, first + length):
            own = token * heads + head
            keys = (token * key_heads + head // (heads // key_heads)) * key_size + column
            k = load_float(k_ptr + keys, has_column)[None, :]
            gate = tl.zeros([COLUMNS], tl.float32)
            if g_ptr is not None:
                gate += tl.load(g_ptr + own).to(tl.float32)
            if gk_ptr is not None:
                gate += load_float(gk_ptr + own * key_size + column, has_column)
            state *= tl.exp(gate)[None, :]
            surprise = load_float(v_ptr + own * size + row, has_row) - tl.sum(state * k, 1)
            if beta_ptr is not None:
                surprise *= tl.load(beta_ptr + own).to(tl.float32)
            state = tl.where(inside, state + surprise[:, None] * k, 0.0)
            q = load_float(q_ptr + keys, has_column)[None, :] * scale
            tl.store(out_ptr + own * size + row, tl.sum(state * q, 1), mask=has_row)
            slot = tl.load(slots_ptr + token).to(tl.int64)
            is_slot = (slot >= 0) & (slot < slots)
            tl.device_assert(is_slot, "ssm_state_indices is out of range")
            tl.store(tile_ptr + slot * state_strides[0], state, mask=inside & is_slot)


@repeatable_kernel(
    "npu_recurrent_gated_delta_rule",
    applies=lambda query, key, value, state, actual_seq_lengths, num_accepted_tokens: (
        all(map(vectorizable, (query, key, value, state)))
        and 0 < len(actual_seq_lengths) <= MOST_SEQUENCES
        and key.shape[2] <= WIDEST_KEY
        and max(value.shape[1:]) < 2**16
        and (num_accepted_tokens is None or num_accepted_tokens.dtype in INDICES)
    ),
)
def recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    beta: Tensor | None,
    scale: float,
    actual_seq_lengths: Tensor,
    ssm_state_indices: Tensor,
    num_accepted_tokens: Tensor | None,
    g: Tensor | None,
    gk: Tensor | None,
) -> Tensor:
    (tokens, heads, size), (key_heads, key_size) = value.shape, key.shape[1:]
    sequences, columns = len(actual_seq_lengths), block_for(key_size, WIDEST_KEY)
    out, rows = value.new_empty(value.shape), block_for(size, TILE // columns)
    places = actual_seq_lengths, ssm_state_indices, num_accepted_tokens
    launch(
        _recur,
        (sequences, heads, blocks(size, rows)),
        *(None if t is None else t.contiguous() for t in (query, key, value, beta, g, gk, *places)),
        *(state, state.stride(), out, scale, tokens, len(state), key_heads, heads, key_size, size),
        *(block_for(sequences, MOST_SEQUENCES), rows, columns),
        **ASSERTING,
    )
    return out
