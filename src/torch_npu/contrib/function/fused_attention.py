"""BERT's self-attention, for the sizes and formats that a chip's kernels were written for."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_npu
from torch_npu import Format
from torch_npu.contrib._shared import deprecated

_HEAD_SIZE = 64
_WIDTHS = (768, 1024)
_has_passed = False


def npu_fused_attention(
    hidden_states: Tensor,
    attention_mask: Tensor,
    query_kernel: Tensor,
    key_kernel: Tensor,
    value_kernel: Tensor,
    query_bias: Tensor,
    key_bias: Tensor,
    value_bias: Tensor,
    scale: float = 1,
    keep_prob: float = 0,
) -> Tensor:
    """Project `hidden_states`, [batch * tokens, width], into heads of 64, and attend.

    A kernel is [in, out], and `attention_mask`, [batch, 1, tokens, tokens], is added to the scores.
    """
    kernels, biases = (query_kernel, key_kernel, value_kernel), (query_bias, key_bias, value_bias)
    _check_compatibility_once(hidden_states, attention_mask, *kernels, *biases)
    return _attend(hidden_states, attention_mask, kernels, biases, scale, keep_prob)


@deprecated("npu_fused_attention_with_layernorm", "nn.LayerNorm and torch_npu.npu_fusion_attention")
def npu_fused_attention_with_layernorm(
    hidden_states: Tensor,
    attention_mask: Tensor,
    query_kernel: Tensor,
    key_kernel: Tensor,
    value_kernel: Tensor,
    query_bias: Tensor,
    key_bias: Tensor,
    value_bias: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: float = 1,
    keep_prob: float = 0,
) -> tuple[Tensor, Tensor]:
    """`npu_fused_attention` of the layer norm of `hidden_states`, and that norm."""
    kernels, biases = (query_kernel, key_kernel, value_kernel), (query_bias, key_bias, value_bias)
    _check_compatibility_once(hidden_states, attention_mask, *kernels, *biases, gamma, beta)
    normed = F.layer_norm(hidden_states, gamma.shape, gamma, beta)
    return _attend(normed, attention_mask, kernels, biases, scale, keep_prob), normed


def _attend(
    states: Tensor,
    mask: Tensor,
    kernels: Sequence[Tensor],
    biases: Sequence[Tensor],
    scale: float,
    keep_prob: float,
) -> Tensor:
    shape = (len(mask), len(states) // len(mask), -1, _HEAD_SIZE)
    query, key, value = (
        torch.addmm(bias, states, kernel).view(shape).transpose(1, 2)
        for kernel, bias in zip(kernels, biases, strict=True)
    )
    return torch_npu.npu_fused_attention_score(query, key, value, mask, scale, keep_prob)


def _is_format_matched(arguments: Sequence[Tensor]) -> bool:
    """Whether the first five, the matrices, are in FRACTAL_NZ, and the vectors after them in ND."""
    return all(
        torch_npu.get_npu_format(tensor) == (Format.FRACTAL_NZ if place < 5 else Format.ND)
        for place, tensor in enumerate(arguments)
    )


def _check_compatibility_once(states: Tensor, mask: Tensor, *parameters: Tensor) -> None:
    """Upstream looks at a program's first call only, so later ones must not be refused here."""
    global _has_passed
    if _has_passed:
        return
    if states.dim() != 2 or len(states) % 32 or states.shape[1] not in _WIDTHS:
        raise RuntimeError(
            "hidden_states must have a multiple of 32 rows and 768 or 1024 columns, "
            f"but has shape {list(states.shape)}"
        )
    if mask.dim() != 4 or mask.shape[1:3] != (1, mask.shape[3]):
        raise RuntimeError(
            f"attention_mask must be [batch, 1, tokens, tokens], but is {list(mask.shape)}"
        )
    if not _is_format_matched([states, mask, *parameters]):
        raise RuntimeError(
            "hidden_states, attention_mask and the kernels must be in FRACTAL_NZ, and the vectors "
            "in ND. Set torch.npu.config.allow_internal_format, and use npu_format_cast."
        )
    _has_passed = True
