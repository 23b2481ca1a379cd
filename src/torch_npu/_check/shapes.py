"""Limits on shapes, masks and formats from the manuals of the most used fused operators."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_npu._chip import rules
from torch_npu._chip.formats import Format, format_of
from torch_npu._chip.rules import Rule

Arguments = dict[str, Any]
ShapeRule = Callable[[Arguments], Iterator[Rule]]

SHAPE_RULES: dict[str, ShapeRule] = {}


def _limits_of(*names: str) -> Callable[[Callable[[Arguments], Iterator[Rule | str]]], None]:
    """The function yields rules, or for each broken limit what the manual asks for."""

    def declare(function: Callable[[Arguments], Iterator[Rule | str]]) -> None:
        for name in names:
            SHAPE_RULES[name] = lambda arguments, name=name: (  # type: ignore[misc]
                Rule(
                    "unverified",
                    f"{name} is outside its listed limits",
                    limit,
                    f"the {name} manual",
                )
                if isinstance(limit, str)
                else limit
                for limit in function(arguments)
            )

    return declare


def _last_size(tensor: torch.Tensor) -> int:
    return tensor.shape[-1] if tensor.dim() else 1


def _head_size(query: torch.Tensor, heads: int, layout: str) -> int:
    return _last_size(query) // (max(heads, 1) if "H" in layout.upper() else 1)


def _compressed_mask(arguments: Arguments) -> Iterator[str]:
    mask = arguments["atten_mask"]
    if (
        arguments["sparse_mode"] in (2, 3, 4)
        and mask is not None
        and mask.shape[-2:] != (2048, 2048)
    ):
        yield "In sparse modes 2 to 4, pass the 2048 x 2048 upper-triangle mask."


@_limits_of("npu_fusion_attention", "npu_fusion_attention_v3")
def _(arguments: Arguments) -> Iterator[str]:
    yield from _compressed_mask(arguments)
    if arguments["head_num"] > 256:
        yield "Use at most 256 heads."
    if _head_size(arguments["query"], arguments["head_num"], arguments["input_layout"]) > 768:
        yield "Keep the head size at or below 768."


@_limits_of("npu_fused_infer_attention_score")
def _(arguments: Arguments) -> Iterator[Rule | str]:
    yield from _compressed_mask(arguments)
    if arguments["num_heads"] > 256:
        yield "Use at most 256 heads."
    if _head_size(arguments["query"], arguments["num_heads"], arguments["input_layout"]) > 512:
        yield "Keep the head size at or below 512."
    block = arguments["block_size"]
    if arguments["block_table"] is not None and (block % 16 or block > 1024):
        yield "Make block_size a multiple of 16, up to 1024."
    mask = arguments["atten_mask"]
    if mask is not None and mask.shape[:-1] == (1, 1, 1) and mask.shape[-1] > 512:
        yield rules.SHORT_DECODE_MASK


@_limits_of("npu_rotary_mul")
def _(arguments: Arguments) -> Iterator[Rule | str]:
    x, table = arguments["self"], arguments["r1"]
    if x.dim() not in (3, 4) or table.dim() != x.dim():
        yield "Give the input and both tables the same 3 or 4 dimensions."
    elif x.dim() == 4 and table.shape[1] == 1 < table.shape[2] and _last_size(x) * x.itemsize % 32:
        yield rules.ROTARY_UNALIGNED
    if _last_size(x) >= 896:
        yield "Keep the last dimension below 896."


@_limits_of("npu_group_norm_swish")
def _(arguments: Arguments) -> Iterator[str]:
    x = arguments["input"]
    if x.requires_grad and x.dim() > 1 and x.shape[1] > 4000 * arguments["num_groups"]:
        yield "To train, keep a group at or below 4000 channels."


@_limits_of("npu_quant_matmul")
def _(arguments: Arguments) -> Iterator[str]:
    if max(_last_size(arguments["x1"]), _last_size(arguments["x2"])) > 65535:
        yield "Keep the last dimension of both matrices at or below 65535."


@_limits_of("npu_grouped_matmul")
def _(arguments: Arguments) -> Iterator[str]:
    if any(_last_size(matrix) >= 65536 for matrix in (*arguments["x"], *arguments["weight"])):
        yield "Keep the last dimension of every matrix below 65536."


@_limits_of("npu_rms_norm", "npu_add_rms_norm")
def _(arguments: Arguments) -> Iterator[str]:
    tensors = (value for value in arguments.values() if isinstance(value, torch.Tensor))
    if any(format_of(tensor) == Format.FRACTAL_NZ for tensor in tensors):
        yield "Cast FRACTAL_NZ inputs to ND first."
