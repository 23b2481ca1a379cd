"""Reads keys and values from a cache that is stored in blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._backing import backing_of
from torch_npu._ops._core.checks import (
    INDICES,
    check_dtype,
    check_in_range,
    check_rank,
    check_values,
    fail,
)


def blocks_in_use(block_table: Tensor, lengths: Sequence[int], cache: Tensor) -> Tensor:
    """The checked table, cut to the longest sequence, with block 0 in place of unused entries.

    Callers leave anything in the entries past a sequence's end, most often -1.
    """
    check_dtype("block_table", block_table, INDICES)
    check_rank("block_table", block_table, 2)
    block_count, block_size = cache.shape[:2]
    if block_count == 0 or block_size == 0:
        fail(f"the cache must have room for a token, but got {block_count} blocks of {block_size}")
    counts = [-(-length // block_size) for length in lengths]
    most = max(counts, default=0)
    if block_table.shape[0] < len(counts) or block_table.shape[1] < most:
        fail(
            f"block_table must list {most} blocks of {block_size} tokens for each of "
            f"{len(counts)} sequences, but got shape {list(block_table.shape)}"
        )
    if most == 0:
        return block_table.new_zeros(len(counts), 1)
    table = block_table[: len(counts), :most]
    if min(counts) < most:
        used = torch.arange(most) < torch.tensor(counts).unsqueeze(-1)
        table = table * used.to(table.device, non_blocking=True)
    check_in_range("block_table", table, 0, block_count)
    return table


def places_of(
    cache: Tensor, block_table: Tensor, sequences: Tensor | int, tokens: Tensor
) -> tuple[Tensor, Tensor]:
    """An index of `cache`, [blocks, block size, ...], for those tokens of those sequences."""
    block_size = cache.shape[1]
    return block_table[sequences, tokens // block_size].long(), tokens % block_size


def packed_places(
    name: str,
    cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    starts: Tensor | None,
    count: int,
) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """`places_of` for `count` rows that take one sequence after another, and which rows are used.

    Sequence i begins with the block that holds its token `starts[i]`. `name` is the table's.
    """
    block_count, block_size = cache.shape[:2]
    bounds, rows = F.pad(lengths.cumsum(0), (1, 0)), torch.arange(count, device=lengths.device)
    is_used = rows < bounds[-1]
    sequences = torch.bucketize(rows, bounds[1:], right=True) * is_used
    tokens = rows - bounds[sequences]
    if starts is not None:
        tokens = tokens + starts[sequences] // block_size * block_size
    tokens = tokens * is_used
    fits = (tokens >= 0) & (tokens < block_table.shape[1] * block_size)
    check_values(fits, f"the sequences' lengths and starts reach outside {name}")
    blocks, offsets = places_of(cache, block_table, sequences, tokens)
    blocks = blocks * is_used
    check_in_range(name, blocks, 0, block_count)
    return (blocks, offsets), is_used


def numbered_pages(counts: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For sequences of that many pages, one after another: a block table, and its inverse.

    The inverse is each page's sequence, and its place in that.
    """
    sizes = torch.tensor(counts, dtype=torch.int64).unsqueeze(-1)
    is_used = torch.arange(max(counts, default=0)) < sizes
    table = (is_used.flatten().cumsum(0) - 1).view(is_used.shape) * is_used
    sequences, places = is_used.nonzero().to(device, non_blocking=True).T
    return table.to(device, non_blocking=True), sequences, places


class Taken(NamedTuple):
    """The blocks in use, for a cache that must be converted before it is read."""

    blocks: Tensor  #: `cache[blocks]` is the smaller cache
    table: Tensor  #: its block table
    #: Each block's sequence and its place in that, unless sequences share blocks.
    owners: tuple[Tensor, Tensor] | None = None


def take_blocks(
    block_table: Tensor, lengths: Sequence[int], cache: Tensor, shared: bool = True
) -> Taken:
    """Unless `shared`, a block is taken once for each sequence that lists it."""
    used = blocks_in_use(block_table, lengths, cache).long()
    if shared and backing_of(used).is_synchronous:  # a GPU would have to wait for their number
        return Taken(*used.unique(return_inverse=True))
    counts = [max(-(-length // cache.shape[1]), 1) for length in lengths]
    table, sequences, places = numbered_pages(counts, used.device)
    return Taken(used[sequences, places], table, (sequences, places))
