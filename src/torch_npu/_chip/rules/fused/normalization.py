"""Limits of the fused norms."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._chip.declaration import Renamed, When
from torch_npu._chip.examples import Call
from torch_npu._chip.formats import Format, format_of
from torch_npu._chip.limits import FLOATS, HALVES, Limits
from torch_npu._chip.profiles import A2_A3, ALL, FROM_910B
from torch_npu._chip.tensors import short, tensors_in

_ROWS, _ROW = "ones(2, 32)", "ones(32)"
_NOT_910A = ALL[1:]
_SKIP_EMPTY = "Skip the call when there are no rows."

_rms = Limits.of("npu_rms_norm", call=Call("torch_npu.npu_rms_norm", self=_ROWS, gamma=_ROW))
_rms.dtypes("self", FLOATS)
_rms.same_tail("self", "gamma", chips=ALL)


@_rms.rule(
    "gamma",
    "Pass a tensor of ones.",
    {"gamma": None},
    source="huggingface/diffusers#14380",
    chips=ALL,
    when=When(dtypes=[None]),
    always=True,
)
def _(gamma: Tensor | None) -> bool:
    """npu_rms_norm without a gamma"""
    return gamma is None


@_rms.rule("gamma-mixed", "Convert one to the other's dtype.", {"self": f"{_ROWS}.float()"})
def _(self: Tensor, gamma: Tensor) -> object:
    """npu_rms_norm with a gamma of neither the input's dtype nor, from the 910B on, float32"""
    widens = gamma.dtype == torch.float32 and not chosen_chip().is_first_generation
    is_allowed = gamma.dtype == self.dtype or widens
    return not is_allowed and f"npu_rms_norm of {short(self.dtype)} by a {short(gamma.dtype)} gamma"


@_rms.rule(
    "narrow", "Use plain PyTorch.", {"self": "ones(2, 8)", "gamma": "ones(8)"}, chips=["310P"]
)
def _(self: Tensor) -> bool:
    """npu_rms_norm of rows shorter than 32 bytes"""
    return self.shape[-1] * self.itemsize < 32


@_rms.rule(
    "nz",
    "Cast it to ND first.",
    operators=["npu_rms_norm", "npu_add_rms_norm"],
    kind="unverified",
    chips=ALL,
    example=Call(
        "torch.npu.config.allow_internal_format = True\n"
        "torch_npu.npu_rms_norm(torch_npu.npu_format_cast(ones(32, 32), format), ones(32))",
        format=2,
    ).but(format=29),
)
def _(arguments: Mapping[str, Any]) -> bool:
    """an RMS norm of a FRACTAL_NZ tensor"""
    return any(format_of(t) == Format.FRACTAL_NZ for t in tensors_in(arguments.values()))


_gemma = Limits.of(
    "npu_gemma_rms_norm",
    call=Call("torch_npu.npu_gemma_rms_norm", self=_ROWS, gamma=_ROW),
    source="the npu_gemma_rms_norm docstring",
)
_gemma.only_on(
    A2_A3,
    source="the npu_gemma_rms_norm docstring; sgl-project/sgl-kernel-npu#638",
    fix="Call npu_rms_norm with 1 + gamma.",
)
_gemma.size("self", 0, least=1, id="empty", fix=_SKIP_EMPTY)
_gemma.same_dtype("self", "gamma")
_gemma.same_tail("self", "gamma")

_ADD = {"x1": _ROWS, "x2": _ROWS, "gamma": _ROW}
_add = Limits.of(
    "npu_add_rms_norm",
    "npu_add_rms_norm_cast",
    "npu_add_rms_norm_quant",
    "npu_add_rms_norm_dynamic_quant",
    call=Call("torch_npu.npu_add_rms_norm", **_ADD),
    source="the manuals of npu_add_rms_norm and its variants",
)
_add.size("x1", 0, least=1, id="empty", fix=_SKIP_EMPTY, operators=["npu_add_rms_norm"])
_add.same_dtype("x1", "x2 gamma")
_add.same_shape("x1", "x2", chips=ALL)
_add.same_tail("x1", "gamma", chips=ALL)

_add_quant = Limits.of(
    "npu_add_rms_norm_quant",
    call=Call(
        "torch_npu.npu_add_rms_norm_quant",
        **_ADD,
        scales1=f"{_ROW}.float()",
        zero_points1=f"{_ROW}.int()",
        beta=_ROW,
    ),
)
_add_quant.only_on(_NOT_910A)
_add_quant.dtypes("x1", HALVES)
_add_quant.choices("axis", [-1], 0, chips=ALL, source="op-plugin, AddRmsNormQuantKernelOpApi.cpp")
_add_quant.size("x1", -1, least=32, chips=["310P"])
_add_quant.same_dtype("gamma", "beta")
_add_quant.same_shape("gamma", "scales1 zero_points1 beta")


@_add_quant.rule(
    "scale-dtypes",
    "Pair float16 with float32 scales and int32 zero points, and bfloat16 with bfloat16.",
    {"scales1": _ROW},
)
def _(x1: Tensor, scales1: Tensor, zero_points1: Tensor | None) -> bool:
    """npu_add_rms_norm_quant with scales or zero points whose dtype does not go with the input's"""
    scale, zero = (torch.float32, torch.int32) if x1.dtype == torch.float16 else (x1.dtype,) * 2
    return scales1.dtype != scale or (zero_points1 is not None and zero_points1.dtype != zero)


_dynamic = Limits.of(
    "npu_add_rms_norm_dynamic_quant",
    call=Call("torch_npu.npu_add_rms_norm_dynamic_quant", **_ADD, smooth_scale1=_ROW, beta=_ROW),
)
_dynamic.only_on(FROM_910B)
_dynamic.ranks("x1", 2, 8, chips=ALL)
_dynamic.ranks("gamma", 1)
_dynamic.same_dtype("x1", "smooth_scale1 beta")
_dynamic.same_tail("x1", "smooth_scale1 beta")


@_dynamic.rule(
    "mask", "Turn on each output that has a smoothing scale.", {"output_mask": [False, True]}
)
def _(output_mask: list[bool] | None, smooth_scale1: Any, smooth_scale2: Any) -> bool:
    """npu_add_rms_norm_dynamic_quant with no output, or with a scale for one that is masked off"""
    if not output_mask:
        return False
    scaled = smooth_scale1 is not None, smooth_scale2 is not None
    return not any(output_mask) or any(
        s and not on for s, on in zip(scaled, output_mask, strict=True)
    )


@_dynamic.rule(
    "second-output",
    "Pass output_mask=[True, False].",
    {"output_mask": [True, True]},
    chips=["950"],
    source="vllm-project/vllm-ascend#9334",
)
def _(output_mask: list[bool] | None, smooth_scale2: Tensor | None) -> bool:
    """npu_add_rms_norm_dynamic_quant with a second output, but no smooth_scale2"""
    return bool(output_mask and output_mask[1]) and smooth_scale2 is None


_quant = Limits.of(
    "npu_rms_norm_quant",
    call=Call(
        "torch_npu.npu_rms_norm_quant",
        x=_ROWS,
        gamma=_ROW,
        beta=_ROW,
        scale="ones(1)",
        offset="ones(1, dtype='int8')",
    ),
)
_quant.only_on(_NOT_910A)
_quant.dtypes("x", HALVES)
_quant.dtypes("offset", "int8")
_quant.size("x", -1, least=16, chips=["310P"])
_quant.same_dtype("x", "gamma beta scale")
_quant.same_tail("x", "gamma beta", chips=ALL)
_quant.same_shape("scale", "offset")

_GROUPS = {"input": "ones(2, 8, 4)", "weight": "ones(8)", "bias": "ones(8)"}
_silu = Limits.of(
    "npu_group_norm_silu", call=Call("torch_npu.npu_group_norm_silu", **_GROUPS, group=2)
)
_silu.only_on(_NOT_910A)
_silu.ranks("input", 2, 8)
_silu.size("input", 0, least=1, id="empty", fix=_SKIP_EMPTY)
_silu.same_dtype("weight", "bias")


@_silu.rule("weight-narrow", "Convert weight and bias to float32.", {"input": "ones(2, 8).float()"})
def _(input: Tensor, weight: Tensor | None) -> bool:
    """npu_group_norm_silu with a weight of less precision than the input"""
    return weight is not None and weight.itemsize < input.itemsize


@_silu.rule(
    "channels",
    "Choose a number of groups that divides the channels.",
    {"group": 3},
    operators=["npu_group_norm_silu", Renamed("npu_group_norm_swish", {"group": "num_groups"})],
    chips=ALL,
)
def _(input: Tensor, group: int) -> bool:
    """a fused group norm whose groups do not divide the channels"""
    return group <= 0 or input.shape[1] % group > 0


_swish = Limits.of(
    "npu_group_norm_swish", call=Call("torch_npu.npu_group_norm_swish", **_GROUPS, num_groups=2)
)
_swish.only_on(FROM_910B)
_swish.same_dtype("input", "weight bias")


@_swish.rule(
    "gradient-width",
    "Use more groups.",
    example=Call(
        "x = ones(1, channels, 2).requires_grad_()\n"
        "torch_npu.npu_group_norm_swish(x, 1, *[ones(channels)] * 2)[0].sum().backward()",
        channels=4000,
    ).but(channels=4001),
)
def _(input: Tensor, num_groups: int) -> bool:
    """the gradient of npu_group_norm_swish with more than 4000 channels in a group"""
    return input.requires_grad and input.shape[1] // num_groups > 4000
