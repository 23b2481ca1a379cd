"""The shapes and options that a chip's kernels for PyTorch's own operators refuse."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.declaration import When, rule
from torch_npu._chip.examples import Call, Example
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, BEFORE_950
from torch_npu._chip.tensors import short

MANUAL = "Ascend/pytorch, docs/zh/api/native_api"
SOURCE = "Ascend/op-plugin, op_plugin/ops/opapi"


def aten(names: str) -> list[str]:
    """The operators of these names, where ".default" is the overload without a name."""
    return [f"aten::{name.removesuffix('default')}" for name in names.split()]


def _limits(name: str, operators: str, call: Call, source: str = MANUAL, **options: Any) -> Limits:
    return Limits(name, call, operators=aten(operators), source=source, **options)


_attention = _limits(
    "sdpa",
    "scaled_dot_product_attention",
    Call(
        "x = ones(1, 2, 4, 16)\nF.scaled_dot_product_attention(x, x, x, mask, is_causal=causal)",
        mask="ones(4, 4, dtype='bool')",
        causal=False,
    ),
    f"{SOURCE}/ScaledDotProductAttentionKernelNpuOpApi.cpp",
    chips=ALL,
)


@_attention.rule(
    "mask-dtype", "Cast the mask to the query's dtype.", {"mask": "ones(4, 4, dtype='float32')"}
)
def _(query: Tensor, attn_mask: Tensor | None) -> object:
    """scaled_dot_product_attention with a mask that is neither bool nor of the query's dtype"""
    if attn_mask is None or attn_mask.dtype in (torch.bool, query.dtype):
        return False
    return f"a {short(attn_mask.dtype)} attention mask for a {short(query.dtype)} query"


@_attention.rule("causal-mask", "Put the triangle into the mask.", {"causal": True})
def _(attn_mask: Tensor | None, is_causal: bool) -> bool:
    """scaled_dot_product_attention with both is_causal and a mask"""
    return is_causal and attn_mask is not None


@rule(
    "product-rank",
    operators=aten("matmul"),
    chips=BEFORE_950,
    kind="refused",
    source=MANUAL,
    fix="Merge the batch dimensions.",
    example=Call("ones(*[2] * rank) @ ones(*[2] * rank)", rank=6).but(rank=7),
    when=When(rank_above=6),
)
def _(self: Tensor, other: Tensor) -> bool:
    """matmul of more than 6 dimensions"""
    return max(self.dim(), other.dim()) > 6


_limits("kron", "kron", Call("torch.kron", input="ones(2, 2)", other="ones(2, 2)")).ranks(
    "other", 0, 4, when=When(rank_above=4)
)
_limits(
    "isin", "isin.Tensor_Tensor", Call("torch.isin", elements="ones(2)", test_elements="ones(2)")
).ranks("elements", 0, 7, when=When(rank_above=7))

_tile = _limits("tile", "tile", Call("ones(1, 1, 1, 1, 1).tile(dims)", dims=[2, 2, 1, 2, 2]))


@_tile.rule("axes", "Tile in two steps.", {"dims": [1, 2, 2, 2, 2]})
def _(self: Tensor, dims: list[int]) -> bool:
    """tile along more than 3 dimensions beside the first"""
    padded = [1] * (self.dim() - len(dims)) + dims
    return sum(times > 1 for times in padded[1:]) > 3


_pool = _limits(
    "max-pool",
    "max_pool2d_with_indices max_pool3d_with_indices",
    Call("F.max_pool2d(ones(1, 1, 8, 8), 2, dilation=dilation)", dilation=1),
)


@_pool.rule("dilation", "Take the maximum of strided slices.", {"dilation": 2})
def _(dilation: list[int]) -> bool:
    """max pooling with a dilation"""
    return any(step != 1 for step in dilation)


_ctc = _limits(
    "ctc-loss",
    "_ctc_loss.default",
    Call(
        "F.ctc_loss(ones(4, 1, 3, dtype='float32'), ones(1, 2, dtype='int64'), [4], [length])",
        length=1,
    ),
)


@_ctc.rule("empty-target", "Leave such samples out of the batch.", {"length": 0})
def _(target_lengths: list[int]) -> bool:
    """ctc_loss with a target of length 0"""
    return 0 in target_lengths


_grid = _limits(
    "affine-grid",
    "affine_grid_generator",
    Call(
        "theta = ones(1, 3, 4, dtype='float32').requires_grad_(learns)\n"
        "F.affine_grid(theta, [1, 1, 2, 2, 2], align_corners=False)",
        learns=False,
    ),
    f"{SOURCE}/AffineGridGeneratorBackwardKernelNpuOpApi.cpp",
    chips=ALL,
)


@_grid.rule("volume-gradient", "Multiply a fixed grid by theta yourself.", {"learns": True})
def _(theta: Tensor, size: list[int]) -> bool:
    """the gradient of a 3-D affine_grid"""
    return len(size) == 5 and theta.requires_grad


@rule(
    "scaled-mm-chip",
    operators=aten("_scaled_mm _scaled_grouped_mm"),
    chips=BEFORE_950,
    kind="refused",
    source=f"{SOURCE}/ScaledMmKernelNpuOpApi.cpp",
    fix="Quantize to int8, and use npu_quant_matmul.",
    example=Example(
        "x, scale = ones(16, 16, dtype='float8_e4m3fn'), ones(dtype='float32')\n"
        "torch._scaled_mm(x, x.T, scale, scale, out_dtype=torch.float16)",
        "ones(16, 16) @ ones(16, 16)",
    ),
)
def _(operator: str) -> str:
    """scaled matrix products, which only the 950 has"""
    return f"{operator}, which only the 950 has"


@rule(
    "sparse-compute",
    operators=aten(
        "mm addmm bmm mv _sparse_sparse_matmul _sparse_softmax _sparse_log_softmax sparse_mask"
    ),
    kind="refused",
    source="Ascend/pytorch, csrc/aten/VariableFallbackKernel.cpp",
    fix="Use a dense tensor, or index_select and index_add_.",
    example=Example(
        "torch.sparse.softmax(torch.eye(2).to_sparse().npu(), 0)", "torch.eye(2).npu().softmax(0)"
    ),
    when=When(sparse=True),
)
def _(arguments: Mapping[str, Any]) -> bool:
    """a product, softmax or mask of a sparse tensor"""
    return any(isinstance(x, Tensor) and x.layout != torch.strided for x in arguments.values())
