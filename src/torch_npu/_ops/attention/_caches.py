"""Makes keys and values readable that are quantized, in NZ, or behind a shared prefix.

That takes a copy, but only of the tokens in use, and of shared ones only once.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_npu._kernels.attention import Attention
from torch_npu._ops._core.checks import fail
from torch_npu._ops._lib.paging import numbered_pages, take_blocks
from torch_npu._ops.attention._core import check_tokens
from torch_npu._ops.attention._dequantize import CacheScale, Origin

_PAGE = 128


def readable(
    problem: Attention, prefixes: Sequence[Tensor], scales: Sequence[CacheScale]
) -> Attention:
    """`prefixes` and `scales` are for the key and the value, or empty.

    A prefix is [tokens, heads, size]. A cache in NZ has its channels in two dimensions.
    """
    is_nz = any(cache.dim() == 5 for cache in _caches(problem).values())
    if not (prefixes or scales or is_nz):
        return problem
    if problem.key.shape[:3] != problem.value.shape[:3]:
        shapes = f"{list(problem.key.shape)} and {list(problem.value.shape)}"
        fail(f"key and value may differ only in head size, but as BSND they are {shapes}")

    rows, size = problem.key.shape[:2]
    shared = not any(scale.differs_by_sequence for scale in scales)
    if problem.block_table is not None:
        longest = max((span.key_length for span in problem.spans), default=0)
        shape = len(problem.spans), max(-(-longest // max(size, 1)), 1) * size
        problem, origin = _in_use(problem, shape, [(row, 0) for row in range(shape[0])], shared)
    elif prefixes or 2 * sum(span.key_length for span in problem.spans) < rows * size:
        own_spans, problem = problem.spans, _paged(problem, prefixes)
        pairs = zip(own_spans, problem.spans, strict=True)
        firsts = [(own.batch, own.key_start - span.key_start) for own, span in pairs]
        origin = Origin((rows, size + (len(prefixes[0]) if prefixes else 0)))
        if not shared:
            problem, origin = _in_use(problem, origin.shape, firsts, shared)
        origin = origin._replace(blocks=None)
    else:
        origin = Origin((rows, size))

    if not scales:
        return problem
    key, value = (
        scale.apply(cache, origin).to(problem.query.dtype)
        for scale, cache in zip(scales, (problem.key, problem.value), strict=True)
    )
    return problem._replace(key=key, value=value)


def _caches(problem: Attention) -> dict[str, Tensor]:
    named = {"key": problem.key, "value": problem.value, "key_rope": problem.key_rope}
    return {name: cache for name, cache in named.items() if cache is not None}


def _rebuilt(
    problem: Attention, table: Tensor, convert: Callable[[str, Tensor], Tensor]
) -> Attention:
    new = {name: convert(name, cache) for name, cache in _caches(problem).items()}
    return problem._replace(
        key=new["key"], value=new["value"], key_rope=new.get("key_rope"), block_table=table
    )


def _in_use(
    problem: Attention, shape: tuple[int, int], firsts: list[tuple[int, int]], shared: bool
) -> tuple[Attention, Origin]:
    """Drop the unused blocks. `firsts` says where within `shape` each span's first block starts."""
    assert problem.block_table is not None
    ends = [span.key_start + span.key_length for span in problem.spans]
    blocks, table, owners = take_blocks(problem.block_table, ends, problem.key, shared)
    origin = Origin(shape, blocks=blocks)
    if owners is not None and not shared:
        size, (sequences, places) = problem.key.shape[1], owners
        rows, tokens = _tokens_of(firsts, sequences, places, size)
        origin = origin._replace(places=(rows, tokens.clamp(0, shape[1] - 1)))
    return _rebuilt(problem, table, lambda _, cache: cache[blocks].flatten(3)), origin


def _paged(problem: Attention, prefixes: Sequence[Tensor]) -> Attention:
    """Cut the sequences into pages, behind the prefix's, which all of them list."""
    (rows, size), device = problem.key.shape[:2], problem.key.device
    if rows != len(problem.query):
        fail(f"key must have the query's batch size {len(problem.query)}, but has {rows}")
    for span in problem.spans:
        check_tokens("key", span.key_start, span.key_length, size)
    # The prefix is moved to end with a page. It has one even if it is empty.
    length = len(prefixes[0]) if prefixes else 0
    leading = length // _PAGE + 1
    start = leading * _PAGE - length

    counts = [-(-span.key_length // _PAGE) for span in problem.spans]
    table, sequences, places = numbered_pages(counts, device)
    table = torch.cat(
        [torch.arange(leading, device=device).expand(len(table), -1), table + leading], 1
    )
    firsts = [(span.batch, span.key_start) for span in problem.spans]
    batch, tokens = _tokens_of(firsts, sequences, places, _PAGE)
    before = dict(zip(("key", "value"), prefixes, strict=False))

    def cut(name: str, cache: Tensor) -> Tensor:
        prefix = before.get(name, cache.new_empty(0, *cache.shape[2:]))
        prefix = torch.cat([cache.new_zeros(start, *cache.shape[2:]), prefix])
        return torch.cat(
            [prefix.unflatten(0, (leading, _PAGE)), cache[batch, tokens.clamp(max=size - 1)]]
        )

    spans = [s._replace(key_start=start, key_length=length + s.key_length) for s in problem.spans]
    return _rebuilt(problem._replace(spans=spans), table, cut)


def _tokens_of(
    firsts: list[tuple[int, int]], sequences: Tensor, places: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    """The [pages, size] index of pages, from each sequence's row and first token."""
    table = torch.tensor(firsts, dtype=torch.int64).view(-1, 2).to(places.device, non_blocking=True)
    rows, first = table[sequences].split(1, dim=1)
    return rows, first + places.unsqueeze(-1) * size + torch.arange(size, device=places.device)
