"""The dtypes that a chip's kernels for PyTorch's own operators lack.

The manuals' lists of dtypes are often out of date. So a dtype is refused here only where upstream's
source checks it, or a report shows it for that kernel or for others of its kind.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.declaration import ANY, When, rule
from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.options import options
from torch_npu._chip.profiles import ALL, BEFORE_950
from torch_npu._chip.rules.aten import MANUAL, SOURCE, aten
from torch_npu._chip.tensors import short, tensors_in

_COMPLEX = "complex64 complex32 complex128"
_WIDE_UNSIGNED = "uint64 uint32 uint16"
_INTEGERS = "int64 int32 int16 int8 uint8"
_FLOAT8 = "float8_e4m3fn float8_e5m2"
_USE_FLOAT = "Cast it with .float()."
_USE_PARTS = "Work on torch.view_as_real(x), or on the CPU."


def _dtypes(names: str) -> list[torch.dtype]:
    return [getattr(torch, name) for name in names.split()]


def _lack(id: str, operators: str, lacking: str, code: str, **fields: Any) -> None:
    """None of the `operators` takes these dtypes in any tensor. `code` calls one of them on `x`."""
    dtypes = _dtypes(lacking)

    def has_lacking(operator: str, arguments: Mapping[str, Any]) -> object:
        for tensor in tensors_in(arguments.values()):
            if tensor.dtype in dtypes and tensor.device.type == "npu":
                return f"{short(tensor.dtype)} in {operator}"
        return False

    has_lacking.__doc__ = f"{', '.join(lacking.split())} in {', '.join(operators.split())}"
    call = Call(f"x = ones(1, 2, 2, 2, dtype=dtype)\n{code}", dtype="'float32'")
    fields.setdefault("chips", BEFORE_950)
    fields.setdefault("example", call.but(dtype=repr(short(dtypes[0]))))
    rule(id, operators=aten(operators), kind="refused", when=When(dtypes), **fields)(has_lacking)


def _kernel(name: str, code: str, source: str) -> Limits:
    call = Call(code, self="ones(4, dtype='float32')")
    return Limits(
        name.strip("_").replace("_", "-"), call, operators=[f"aten::{name}"], source=source
    )


# Each report quotes the kernel's whole list of dtypes, so it settles more than the case it hit.
_kernel(
    "repeat_interleave", "self.repeat_interleave(2)", "huggingface/diffusers#10428"
).without_dtypes(
    "self", f"float64 {_COMPLEX} {_WIDE_UNSIGNED}", "Repeat in float32 or int64.", always=True
)
_kernel("index", "self[ones(2, dtype='int64')]", "vllm-project/vllm-omni#4911").without_dtypes(
    "self", "complex64", "Index torch.view_as_real(x), then use torch.view_as_complex.", always=True
)
_kernel("normal_", "self.normal_()", "flagos-ai/FlagGems#3267").without_dtypes(
    "self", "complex32", "Draw complex64 numbers.", always=True
)
_kernel("add", "self + 1", "Ascend/pytorch#158").without_dtypes(
    "self", _WIDE_UNSIGNED, "Compute in int64.", always=True
)
_kernel("random_", "self.random_(9)", "Ascend/pytorch#158").without_dtypes(
    "self", "uint64", "Draw int64 numbers.", always=True, chips=ALL
)


_lack(
    "product-dtype",
    "mm bmm addmm baddbmm addbmm",
    f"{_INTEGERS} bool float64 {_COMPLEX}",
    "x @ x",
    source=f"vllm-project/vllm-omni#6852; {MANUAL}",
    fix="Multiply in float32, float16 or bfloat16. For int8, use npu_quant_matmul.",
)
_lack(
    "expm1-dtype",
    "expm1",
    f"float64 {_COMPLEX} int32 int16 int8 uint8",
    "x.expm1()",
    source="sgl-project/sglang#29011",
    fix=_USE_FLOAT,
)
_lack(
    "layer-float64",
    """convolution native_layer_norm native_batch_norm native_group_norm avg_pool2d
    _adaptive_avg_pool2d _adaptive_avg_pool3d max_pool2d_with_indices max_pool3d_with_indices
    relu gelu silu mish softplus hardswish hardsigmoid _prelu_kernel nll_loss_forward
    nll_loss2d_forward mse_loss smooth_l1_loss soft_margin_loss binary_cross_entropy
    binary_cross_entropy_with_logits _cdist_forward logaddexp logaddexp2""",
    "float64",
    "F.conv2d(x, x)",
    source=f"{MANUAL}; kernels without it in huggingface/diffusers#10428, sgl-project/sglang#29011",
    fix=f"{_USE_FLOAT} Tensors from NumPy are float64 unless told otherwise.",
)
_lack(
    "sort-float64",
    "sort",
    "float64",
    "x.sort(stable=True)",
    source=f"{SOURCE}/SortKernelNpuOpApi.cpp; {MANUAL}",
    fix="Sort in float32, or on the CPU.",
    chips=ALL,
)
_lack(
    "bilinear-float64",
    "upsample_bilinear2d",
    "float64",
    "F.interpolate(x, size=4, mode='bilinear')",
    source=f"{SOURCE}/UpsampleBilinear2dKernelNpuOpApi.cpp",
    fix=_USE_FLOAT,
    chips=ALL,
)
_lack(
    "svd-dtype",
    "_linalg_svd.default",
    f"float64 float16 bfloat16 {_COMPLEX}",
    "torch.linalg.svd(x)",
    source=f"{SOURCE}/LinalgSvdKernelNpuOpApi.cpp",
    fix="Decompose in float32, or on the CPU.",
    chips=ALL,
)
_lack(
    "foreach-dtype",
    """_foreach_div.Scalar _foreach_div_.Scalar _foreach_div.ScalarList _foreach_div_.ScalarList
    _foreach_exp _foreach_expm1 _foreach_log _foreach_log2 _foreach_log10 _foreach_log1p
    _foreach_neg _foreach_reciprocal""",
    f"float64 {_COMPLEX}",
    "torch._foreach_div_([x], 2.0)",
    source=f"{SOURCE}/Foreach*.cpp",
    fix="Keep parameters in float32, or give the optimizer foreach=False.",
    chips=("910B", "910_93", "950"),  # the others take PyTorch's loop
)
_lack(
    "selection-complex",
    "gather masked_select",
    _COMPLEX,
    "x.gather(0, ones(1, 2, 2, 2, dtype='int64') - 1)",
    source=f"vllm-project/vllm-omni#6571; {MANUAL}",
    fix=_USE_PARTS,
)
_lack(
    "abs-complex",
    "abs",
    _COMPLEX,
    "x.abs()",
    source=f"2noise/ChatTTS#788, with CANN 8.0; {MANUAL}",
    fix="Use torch.view_as_real(x).norm(dim=-1).",
)
_lack(
    "wide-unsigned",
    "cat sub mul div floor_divide remainder sum cumsum",
    _WIDE_UNSIGNED,
    "torch.cat([x, x])",
    source=f"Ascend/pytorch#83 and #158; sgl-project/sglang#10615; {MANUAL}",
    fix="Use int64.",
)
_lack(
    "zero-unsigned",
    "zero_",
    "uint64",
    "x.zero_()",
    source="vllm-project/vllm-ascend, patch_mamba_utils.py",
    fix="Use int64.",
)
_lack(
    "float8-compute",
    "add sub mul div mm bmm addmm abs sum cat index index_select embedding gather",
    _FLOAT8,
    "torch.cat([x, x])",
    source=f"vllm-project/vllm-ascend#8102; Ascend/pytorch#100; {MANUAL}",
    fix="Only the 950 has float8. To move its bytes, work on x.view(torch.uint8).",
)


@rule(
    "complex-jit-compile",
    operators=[ANY],
    chips=BEFORE_950,
    kind="refused",
    source="Ascend/pytorch, csrc/aten/common/TensorFactories.cpp",
    fix="Call torch.npu.set_compile_mode(jit_compile=False) first.",
    example=Call(
        "torch.npu.set_compile_mode(jit_compile=jit)\n"
        "try:\n    ones(2, dtype='complex64')\n"
        "finally:\n    torch.npu.set_compile_mode(jit_compile=False)",
        jit=False,
    ).but(jit=True),
    when=When(_dtypes(_COMPLEX)),
)
def _(arguments: Mapping[str, Any]) -> bool:
    """a complex tensor while jit_compile is on"""
    tensors = tensors_in(arguments.values())
    return options.jit_compile and any(x.is_complex() and x.device.type == "npu" for x in tensors)


@rule(
    "shift-by-tensor",
    operators=aten("__rshift__.Tensor"),
    chips=BEFORE_950,
    kind="refused",
    source="triton-lang/triton-ascend#472",
    fix="Shift by a Python int, or by a tensor of the same dtype.",
    example=Call("ones(4, dtype='int32') >> bits", bits=4).but(bits="ones(dtype='int64')"),
)
def _(self: Tensor, other: Tensor) -> bool:
    """a right shift by an npu scalar of another dtype"""
    return other.device.type == "npu" and other.dim() == 0 and other.dtype != self.dtype
