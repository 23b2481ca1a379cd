"""A causal convolution of each channel that carries on from cached tokens."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_choice,
    check_dtype,
    check_float,
    check_in_range,
    check_rank,
    check_same_dtype,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.numerics import widen


class _Timeline(NamedTuple):
    """Each sequence's new tokens, at places from 0 on, after its cached ones."""

    tokens: Tensor
    starts: Tensor
    cached: Tensor
    cached_counts: Tensor

    def at(self, sequence: Tensor, place: Tensor) -> Tensor:
        new = self.tokens[(self.starts[sequence] + place).clamp(0, len(self.tokens) - 1)]
        slot = (self.cached_counts[sequence] + place).clamp(0, self.cached.shape[1] - 1)
        return new.where(place[..., None] >= 0, self.cached[sequence, slot])


@operator(
    "npu_fused_causal_conv1d(Tensor x, Tensor weight, Tensor(a!) conv_states, *,"
    " Tensor? query_start_loc=None, Tensor? cache_indices=None, Tensor? initial_state_mode=None,"
    " Tensor? bias=None, Tensor? num_accepted_tokens=None, str? activation='None',"
    " int? pad_slot_id=-1, int? run_mode=0, int? residual_connection=0, int? max_query_len=-1,"
    " Tensor? num_computed_tokens=None, Tensor? block_idx_first_scheduled_token=None,"
    " Tensor? block_idx_last_scheduled_token=None, Tensor? initial_state_idx=None,"
    " int? block_size=128, str? conv_mode='default') -> Tensor",
    hints=["max_query_len"],
    ignored=dict.fromkeys(("initial_state_mode", "run_mode"), "has no effect, says the manual"),
)
def npu_fused_causal_conv1d(
    x: Tensor,
    weight: Tensor,
    conv_states: Tensor,
    query_start_loc: Tensor | None,
    cache_indices: Tensor | None,
    num_accepted_tokens: Tensor | None,
    pad_slot_id: int | None,
    residual_connection: int | None,
    num_computed_tokens: Tensor | None,
    block_idx_first_scheduled_token: Tensor | None,
    block_idx_last_scheduled_token: Tensor | None,
    initial_state_idx: Tensor | None,
    block_size: int | None,
    conv_mode: str | None,
) -> Tensor:
    """Convolve packed sequences with a (K, channels) weight, and cache their last tokens.

    A sequence follows the K - 1 tokens that end its line of `conv_states`, or those from
    `num_accepted_tokens` - 1 on, or zeros if `num_computed_tokens` is 0. One whose line is
    `pad_slot_id` is skipped and gives zeros. "pangu" zeroes the first K - 1 results of a sequence's
    life. `residual_connection` adds `x`.

    For prefix caching, `cache_indices` has a line for each block of `block_size` tokens. The state
    is read from block `initial_state_idx`, and written for every scheduled block.
    """
    tokens, reach, room = x.flatten(0, -2), len(weight) - 1, conv_states.shape[1]
    bounds = (
        _count(len(x) + 1, x) * x.shape[1] if query_start_loc is None else query_start_loc.long()
    )
    lengths, sequences = bounds.diff(), _count(len(bounds) - 1, x)
    check_values(F.pad(bounds, (1, 0)).diff() >= 0, "query_start_loc must rise from 0")
    check_in_range("query_start_loc", bounds, 0, len(tokens) + 1)
    lines = sequences if cache_indices is None else cache_indices.long()
    read = _line("initial_state_idx", lines, initial_state_idx)
    write = _line("block_idx_last_scheduled_token", lines, block_idx_last_scheduled_token)
    active = read != (-1 if pad_slot_id is None else pad_slot_id)
    check_in_range("cache_indices", torch.stack([read, write]) * active, 0, len(conv_states))

    computed = (
        torch.full_like(lengths, reach + 1) if num_computed_tokens is None else num_computed_tokens
    )
    counts = (
        torch.full_like(lengths, room)
        if num_accepted_tokens is None
        else num_accepted_tokens - 1 + reach
    )
    counts = counts.where(active & (computed != 0), reach)
    check_values(
        (counts >= reach) & (counts <= room),
        f"num_accepted_tokens must hold values in [1, {room - reach + 1}]",
    )
    timeline = _Timeline(
        tokens, bounds, conv_states[read * active].where(computed[:, None, None] != 0, 0), counts
    )

    numbers = _count(len(tokens), x)
    owner = torch.bucketize(numbers, bounds[1:-1], right=True)
    place = numbers - bounds[owner]
    y = torch.zeros_like(widen(tokens))
    for tap, row in enumerate(widen(weight)):
        y += timeline.at(owner, place + tap - reach) * row
    if conv_mode == "pangu":
        y = y.where((computed[owner] + place >= reach)[:, None], 0)
    if residual_connection:
        y += tokens
    y = y.where((active[owner] & (place >= 0) & (place < lengths[owner]))[:, None], 0)

    writes = [_last_tokens(write, lengths, counts, active, room)]
    if block_idx_first_scheduled_token is not None and block_idx_last_scheduled_token is not None:
        first, last = block_idx_first_scheduled_token, block_idx_last_scheduled_token
        writes.append(
            _block_ends(lines, first, last, lengths, computed, active, block_size or 128, reach)
        )
        check_in_range("cache_indices", writes[-1][0], 0, len(conv_states))
    for line, sequence, position, slot in writes:
        conv_states[line, slot] = timeline.at(sequence, position)
    return y.view(x.shape).to(x.dtype)


def _count(size: int, like: Tensor) -> Tensor:
    return torch.arange(size, device=like.device)


def _line(name: str, lines: Tensor, block: Tensor | None) -> Tensor:
    if block is None:
        return lines
    check_in_range(name, block, 0, lines.shape[1])
    return lines.gather(1, block.long()[:, None]).squeeze(1)


def _last_tokens(
    lines: Tensor, lengths: Tensor, cached_counts: Tensor, active: Tensor, room: int
) -> tuple[Tensor, ...]:
    """The line, sequence, place and slot of each token that ends up in a sequence's state."""
    places = lengths[:, None] - room + _count(room, lengths)
    sequence, slot = (active[:, None] & (places >= -cached_counts[:, None])).nonzero().T
    return lines[sequence], sequence, places[sequence, slot], slot


def _block_ends(
    lines: Tensor,
    first: Tensor,
    last: Tensor,
    lengths: Tensor,
    computed: Tensor,
    active: Tensor,
    block_size: int,
    reach: int,
) -> tuple[Tensor, ...]:
    """Like `_last_tokens`, for the blocks that the new tokens fill before the last one."""
    blocks = _count(lines.shape[1], lines)
    filled = active[:, None] & (first[:, None] <= blocks) & (blocks < last[:, None])
    sequence, block = filled.nonzero().T[..., None]
    last_boundary = lengths - 1 - (computed + lengths - 1) % block_size
    boundary = last_boundary[sequence] - (last[sequence] - 1 - block) * block_size
    check_values(boundary > 0, "block_idx_first_scheduled_token must not precede the new tokens")
    slot = _count(reach, lines) - reach
    return lines[sequence, block], sequence, boundary + slot, slot


@npu_fused_causal_conv1d.fake
def _(x: Tensor) -> Tensor:
    return x


@npu_fused_causal_conv1d.check
def _(
    x: Tensor,
    weight: Tensor,
    conv_states: Tensor,
    residual_connection: int | None,
    block_size: int | None,
    conv_mode: str | None,
) -> None:
    check_float(x=x)
    check_same_dtype(x=x, weight=weight, conv_states=conv_states)
    check_rank("x", x, 2, 3)
    check_shape("weight", weight, (*weight.shape[:1], x.shape[-1]))
    check_rank("conv_states", conv_states, 3)
    lines, room, _ = conv_states.shape
    check_shape("conv_states", conv_states, (lines, max(room, weight.shape[0] - 1, 1), x.shape[-1]))
    check_choice("residual_connection", residual_connection or 0, (0, 1))
    check_choice("conv_mode", conv_mode or "default", ("default", "pangu"))
    if x.numel() == 0:
        fail("x must not be empty")
    if block_size is not None and block_size < 2:
        fail(f"block_size must be at least 2, but got {block_size}")


@npu_fused_causal_conv1d.check
def _(
    x: Tensor, query_start_loc: Tensor | None, cache_indices: Tensor | None, **others: Any
) -> None:
    if query_start_loc is not None:
        check_rank("query_start_loc", query_start_loc, 1)
    elif x.dim() == 2:
        fail("a packed x needs query_start_loc")
    by_block = cache_indices is not None and cache_indices.dim() == 2
    blocks = (
        "block_idx_first_scheduled_token",
        "block_idx_last_scheduled_token",
        "initial_state_idx",
    )
    for name in blocks:
        if (others[name] is not None) != by_block:
            fail(f"{name} must be given if, and only if, cache_indices has two dimensions")
    if others["num_computed_tokens"] is None and (by_block or others["conv_mode"] == "pangu"):
        fail('prefix caching and "pangu" need num_computed_tokens')
    batch = x.shape[0] if query_start_loc is None else query_start_loc.shape[0] - 1
    for name in ("num_accepted_tokens", "num_computed_tokens", *blocks):
        check_dtype(name, others[name], INDICES)
        check_shape(name, others[name], [batch])
    if cache_indices is not None:
        check_dtype("cache_indices", cache_indices, INDICES)
        check_shape("cache_indices", cache_indices, [batch, *cache_indices.shape[1:2]])


@npu_fused_causal_conv1d.samples
def _(make: Make) -> Samples:
    ints = make.exactly
    yield Sample(make(2, 2, 4), make(3, 4), make(2, 3, 4), num_accepted_tokens=ints([1, 2]))
    yield Sample(
        make(5, 4),
        make(3, 4),
        make(3, 2, 4),
        query_start_loc=ints([0, 4, 5]),
        cache_indices=ints([2, -1]),
        num_computed_tokens=ints([0, 3]),
        residual_connection=1,
        conv_mode="pangu",
    )
