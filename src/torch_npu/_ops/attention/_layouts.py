"""Tensor layouts, sequence lengths and sparse modes, as the attention operators spell them."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_npu._kernels.attention import FAR, Span
from torch_npu._ops._core.checks import check_dtype, check_rank, fail

MASK_DTYPES = (torch.bool, torch.uint8, torch.int8)

#: Each layout's dimensions, by their place in BSND. H is N and D together; T is a packed S.
_ORDERS = {
    "BSND": (0, 1, 2, 3),
    "BNSD": (0, 2, 1, 3),
    "NBSD": (2, 0, 1, 3),
    "BSH": (0, 1, 2, 3),
    "SBH": (1, 0, 2, 3),
    "TND": (0, 1, 2, 3),
    "NTD": (0, 2, 1, 3),
    "NSD": (0, 2, 1, 3),
}


def to_bsnd(name: str, tensor: Tensor, layout: str, heads: int) -> Tensor:
    """A view as [batch, tokens, heads, size]. `heads` is needed only to split H."""
    check_rank(f"{name}, in layout {layout},", tensor, len(layout))
    if layout.endswith("H"):
        tensor = split_heads(name, tensor, heads)
    elif "B" not in layout:
        tensor = tensor.unsqueeze(0)
    order = _ORDERS[layout]
    return tensor if order == (0, 1, 2, 3) else tensor.movedim((0, 1, 2, 3), order)


def from_bsnd(tensor: Tensor, layout: str) -> Tensor:
    tensor = tensor.permute(_ORDERS[layout])
    if layout.endswith("H"):
        return tensor.flatten(2)
    return tensor if "B" in layout else tensor.squeeze(0)


def split_heads(name: str, tensor: Tensor, heads: int) -> Tensor:
    if heads <= 0 or tensor.shape[-1] % heads:
        fail(f"{name} of shape {list(tensor.shape)} cannot be split into {heads} heads")
    return tensor.unflatten(-1, (heads, tensor.shape[-1] // heads))


def check_heads(query: Tensor, key: Tensor, value: Tensor, heads: int, paged: bool = False) -> None:
    """Check that three tensors in BSND belong together."""

    def shapes() -> str:
        listed = ", ".join(str(list(tensor.shape)) for tensor in (query, key, value))
        return f"as [batch, tokens, heads, size], query, key and value are {listed}"

    if query.shape[2] != heads:
        fail(f"query must have {heads} heads, but {shapes()}")
    if heads == 0 or key.shape[2] == 0 or heads % key.shape[2]:
        fail(f"the query's heads must be a multiple of the key's, but {shapes()}")
    if key.shape[3] != query.shape[3]:
        fail(f"key must have the query's head size, but {shapes()}")
    if key.shape[:3] != value.shape[:3]:
        fail(f"key and value may differ only in head size, but {shapes()}")
    if not paged and key.shape[0] != query.shape[0]:
        fail(f"key must have the query's batch size, but {shapes()}")


def as_mask(name: str, mask: Tensor) -> Tensor:
    """[rows, columns] and [sequences, rows, columns] as the four dimensions of the core."""
    check_dtype(name, mask, MASK_DTYPES)
    check_rank(name, mask, 2, 4)
    return mask.unsqueeze(1) if mask.dim() == 3 else mask[(None,) * (4 - mask.dim())]


def as_list(lengths: Tensor | Sequence[int] | None) -> list[int]:
    if isinstance(lengths, Tensor):
        if lengths.is_floating_point():
            fail(f"sequence lengths must be integers, but got {lengths.dtype}")
        return lengths.flatten().tolist()
    return list(lengths or ())


def lengths_from_ends(name: str, ends: Sequence[int]) -> list[int]:
    """Lengths from their running sums. Zeros at the end stand for unused sequences."""
    used = len(ends)
    while used and ends[used - 1] == 0:
        used -= 1
    lengths = [end - start for start, end in itertools.pairwise([0, *ends[:used]])]
    if min(lengths, default=0) < 0:
        fail(f"{name} must hold running sums, which never fall, but got {list(ends)}")
    return lengths + [0] * (len(ends) - used)


def packed_spans(
    query_lengths: Sequence[int], key_lengths: Sequence[int], paged: bool = False
) -> list[Span]:
    """Sequences that follow one another in a batch of one. Paged keys each start at zero."""
    if len(query_lengths) != len(key_lengths):
        fail(f"got {len(query_lengths)} query lengths, but {len(key_lengths)} key lengths")
    spans, query_start, key_start = [], 0, 0
    for queries, keys in zip(query_lengths, key_lengths, strict=True):
        spans.append(Span(0, query_start, queries, key_start, keys))
        query_start += queries
        key_start += 0 if paged else keys
    return spans


def banded(span: Span, before: int = FAR, after: int = 0, from_end: bool = True) -> Span:
    """Let each query see keys from `before` behind its own place to `after` ahead of it.

    The last query is level with the last key, or else the first with the first.
    """
    diagonal = span.key_length - span.query_length if from_end else 0
    before, after = (max(min(distance, FAR), -FAR) for distance in (before, after))
    return span._replace(low=diagonal - before, high=diagonal + after)


def with_sparse_mode(spans: list[Span], mode: int, before: int, after: int) -> list[Span]:
    """Sparse modes 0 to 4, which mean the same to all operators."""
    bands: dict[int, dict[str, Any]] = {
        0: {"before": before, "after": after, "from_end": False},
        2: {"from_end": False},
        3: {},
        4: {"before": before, "after": after},
    }
    return spans if mode == 1 else [banded(span, **bands[mode]) for span in spans]


def rope_channels(name: str, rope: Tensor, owner: Tensor) -> Tensor:
    """Check that `rope` has more channels for each token and head of `owner`. Both are in BSND."""
    if rope.shape[:3] != owner.shape[:3]:
        fail(
            f"{name} must have [batch, tokens, heads] = {list(owner.shape[:3])}, "
            f"but got {list(rope.shape[:3])}"
        )
    return rope
