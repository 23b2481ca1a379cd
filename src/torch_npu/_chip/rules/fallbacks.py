"""What a chip leaves to the CPU, at the price of a wait and two copies."""

import functools

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._chip.declaration import Rule, declare, rule
from torch_npu._chip.examples import Call
from torch_npu._chip.profiles import FIRST_GENERATION
from torch_npu._chip.rules.aten import SOURCE, aten
from torch_npu._chip.tables import aten_kernels, base_name

_FIX = "Keep it out of hot loops."

declare(
    Rule(
        "cpu-fallback",
        "differs",
        "an operator that has no NPU kernel runs on the CPU after a copy",
        source="Ascend/pytorch, csrc/aten/VariableFallbackKernel.cpp; opendatalab/MinerU#1695",
        fix=_FIX,
        example=Call("function(ones(2, dtype='float32'))", function="torch.erf").but(
            function="torch.special.airy_ai"
        ),
    )
)


@functools.cache
def falls_back(operator: str, overload: str) -> bool:
    """Whether a chip has no kernel for an operator that the core forwards."""
    namespace, _, name = operator.partition("::")
    full_name = f"{operator}.{overload}".removesuffix(".")
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, full_name)
    if namespace != "aten":
        return namespace not in ("npu", "atb", "c10d") and not has_kernel("PrivateUse1")
    if "sparse" in name:  # these work or are refused, and never fall back
        return False
    backing_only = any(word in name for word in ("cpu", "mkldnn", "cudnn", "_attention", "_sdp_"))
    composite = has_kernel("CompositeExplicitAutograd") or has_kernel("CompositeImplicitAutograd")
    return not (backing_only or composite or base_name(name) in aten_kernels())


@rule(
    "scatter-reduce-on-cpu",
    operators=aten("scatter_reduce.two scatter_reduce_.two"),
    kind="differs",
    source=f"{SOURCE}/ScatterReduceKernelNpuOpApi.cpp",
    fix=f"{_FIX} For sums, scatter_add stays on the chip.",
    example=Call(
        "x = ones(2, dtype='float32')\nx.scatter_reduce(0, x.long(), x, reduce)", reduce="'sum'"
    ).but(reduce="'amax'"),
)
def _(self: Tensor, reduce: str, include_self: bool) -> bool:
    """scatter_reduce runs on the CPU, but for float32 sums that include self before the 950"""
    is_plain_sum = include_self and reduce == "sum" and self.dtype == torch.float32
    return not is_plain_sum or chosen_chip().family == "950"


@rule(
    "first-generation-on-cpu",
    operators=aten("logit unfold_backward _upsample_bilinear2d_aa _upsample_bicubic2d_aa"),
    chips=FIRST_GENERATION,
    kind="differs",
    source=f"{SOURCE}, the kernels of these names",
    fix=_FIX,
    example=Call(
        "F.interpolate(ones(1, 1, 4, 4), size=2, mode='bilinear', antialias=smooth)", smooth=False
    ).but(smooth=True),
)
def _(operator: str) -> str:
    """logit, the gradient of unfold and antialiased resizing run on the CPU"""
    return f"{operator} runs on the CPU after a copy"
