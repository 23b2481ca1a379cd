"""From attention scores to weights."""

from collections.abc import Callable

from torch import Tensor

import torch_npu


def fuse_add_softmax_dropout(
    training: bool,
    dropout: Callable[[Tensor], Tensor],
    attn_mask: Tensor,
    attn_scores: Tensor,
    attn_head_size: int,
    p: float = 0.5,
    dim: int = -1,
) -> Tensor:
    """Return dropout(softmax(attn_scores / sqrt(attn_head_size) + attn_mask)) over the last axis.

    As upstream, the shapes that a chip fuses drop by `training` and `p`, and the others by the
    layer `dropout`. Neither reads `dim`.
    """
    if attn_scores.dim() != 4:
        raise ValueError(f"attn_scores must have 4 dimensions, but has {attn_scores.dim()}")
    scale = attn_head_size**-0.5
    batch, heads, queries, _ = attn_scores.shape
    if batch * heads % 32 or queries not in (128, 256, 384, 512):
        return dropout(attn_mask.add(attn_scores, alpha=scale).softmax(-1))
    return torch_npu.npu_dropout_with_add_softmax(attn_scores, attn_mask, scale, p * training, -1)[
        2
    ]
