"""What a chip's kernels for PyTorch's own operators lack."""

from torch_npu._chip.declaration import Rule, declare
from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL

_COMPLEX = "complex64 complex32 complex128"
_WIDE_UNSIGNED = "uint64 uint32 uint16"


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

declare(
    Rule(
        "cpu-fallback",
        "differs",
        "an operator that has no NPU kernel runs on the CPU after a copy",
        source="Ascend/pytorch, csrc/aten/VariableFallbackKernel.cpp; opendatalab/MinerU#1695",
        fix="Keep it out of hot loops.",
        example=Call("function(ones(2, dtype='float32'))", function="torch.erf").but(
            function="torch.special.airy_ai"
        ),
    )
)
