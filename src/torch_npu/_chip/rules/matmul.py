"""Limits of the fused products."""

from typing import Any

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL
from torch_npu._chip.tensors import tensors_in


def _manual(name: str, call: Call, *twins: str) -> Limits:
    id, source = name.removeprefix("npu_").replace("_", "-"), f"the {name} manual"
    return Limits(id, call, operators=[name, *twins], source=source, kind="unverified", chips=ALL)


_quant_matmul = _manual(
    "npu_quant_matmul",
    Call(
        "x = ones(16, width, dtype='int8')\n"
        "torch_npu.npu_quant_matmul(x, x.T, scale, output_dtype=torch.float16)",
        width=16,
        scale="ones(16, dtype='float32')",
    ),
)
_quant_matmul.without_dtypes(
    "scale",
    "float16 float64",
    "Pass a float32 or bfloat16 scale.",
    kind="refused",
    source="vllm-project/vllm-ascend#6636",
    chips=ALL[:-1],
    always=True,
)


@_quant_matmul.rule(
    "width",
    "Keep it at or below 65535.",
    {"width": 65536},
    operators=["npu_quant_matmul", "npu_grouped_matmul"],
)
def _(x1: Any = None, x2: Any = None, x: Any = None, weight: Any = None) -> bool:
    """a quantized or grouped product of a matrix whose last dimension is above 65535"""
    return any(matrix.shape[-1] > 65535 for matrix in tensors_in([x1, x2, x, weight]))
