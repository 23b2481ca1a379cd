"""Limits of the norms and of rotary embeddings."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torch_npu._chip.declaration import When
from torch_npu._chip.examples import Call
from torch_npu._chip.formats import Format, format_of
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL
from torch_npu._chip.tensors import tensors_in


def _manual(name: str, call: Call, *twins: str) -> Limits:
    id, source = name.removeprefix("npu_").replace("_", "-"), f"the {name} manual"
    return Limits(id, call, operators=[name, *twins], source=source, kind="unverified", chips=ALL)


_rotary = _manual(
    "npu_rotary_mul",
    Call("r = ones(1, 1, 4, size)\ntorch_npu.npu_rotary_mul(ones(1, 2, 4, size), r, r)", size=64),
)


@_rotary.rule("width", "Keep it below 896.", {"size": 896})
def _(self: Tensor) -> bool:
    """npu_rotary_mul with a last dimension of 896 or more"""
    return self.shape[-1] >= 896


@_rotary.rule(
    "unaligned",
    "Transpose to BSND first.",
    {"size": 72},
    source="the npu_rotary_mul manual; modelscope/ms-swift#9329",
    chips=ALL[:-1],
)
def _(self: Tensor, r1: Tensor) -> bool:
    """npu_rotary_mul in BNSD layout with a row not a multiple of 32 bytes"""
    is_bnsd = self.dim() == r1.dim() == 4 and r1.shape[1] == 1 < r1.shape[2]
    return is_bnsd and self.shape[-1] * self.itemsize % 32 > 0


_rms_norm = _manual(
    "npu_rms_norm", Call("torch_npu.npu_rms_norm(x, gamma)", x="ones(32, 32)", gamma="ones(32)")
)


@_rms_norm.rule(
    "gamma",
    "Pass a tensor of ones.",
    {"gamma": None},
    kind="refused",
    source="huggingface/diffusers#14380",
    when=When(dtypes=[None]),
    always=True,
)
def _(gamma: Tensor | None) -> bool:
    """npu_rms_norm without a gamma"""
    return gamma is None


@_rms_norm.rule(
    "nz",
    "Cast it to ND first.",
    {},
    operators=["npu_rms_norm", "npu_add_rms_norm"],
    example=Call(
        "torch.npu.config.allow_internal_format = True\n"
        "torch_npu.npu_rms_norm(torch_npu.npu_format_cast(ones(32, 32), format), ones(32))",
        format=2,
    ).but(format=29),
)
def _(arguments: Mapping[str, Any]) -> bool:
    """an RMS norm of a FRACTAL_NZ tensor"""
    return any(format_of(t) == Format.FRACTAL_NZ for t in tensors_in(arguments.values()))
