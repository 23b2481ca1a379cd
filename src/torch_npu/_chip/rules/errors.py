"""Errors that stop a program here as they would on a chip. `check` shows them as findings too."""

import re

from torch_npu._chip.declaration import Kind, Rule, declare
from torch_npu._chip.examples import Call, Example

_MESSAGES: dict[str, str] = {}
#: The words for these name no device, and the CPU's kernels use them too.
ON_ANY_DEVICE = ("index-range", "mismatched-shapes", "fill-mask-dtype")


def rule_for(error: Exception) -> str | None:
    """The id of the rule that an operator's error shows to be broken."""
    return next((id for id, words in _MESSAGES.items() if re.search(words, str(error))), None)


def _error(
    id: str, words: str, what: str, example: Example, source: str, fix: str, kind: Kind = "refused"
) -> None:
    _MESSAGES[id] = words
    declare(Rule(id, kind, what, source, fix, example))


_error(
    "mixed-devices",
    r"(?i)same device.*\bnpu\b|\bnpu\b.*same device|expected device.*\bnpu\b",
    "tensors on different devices in one operator",
    Call("ones(2) + other", other="ones(2)").but(other="torch.ones(2)"),
    source="vllm-project/vllm-ascend#2051",
    fix="Move them all to one npu, with .to(x.device).",
)
_error(
    "device-index",
    r"invalid device npu:",
    "a device that this process cannot see",
    Call("torch.ones(2).to(device)", device="'npu:0'").but(device="'npu:99'"),
    source="vllm-project/vllm-ascend#449 and #10125",
    fix="Count from 0 within ASCEND_RT_VISIBLE_DEVICES, and set it here as it is on the server.",
)
_error(
    "no-kernel",
    r"not implemented for .* on npu|Could not run .* from the '\w*(npu|PrivateUse1)' backend",
    "an operator that has no kernel for this dtype or layout",
    Call("ones(2, dtype=dtype).softmax(0)", dtype="'float32'").but(dtype="'int64'"),
    source="Ascend/pytorch, csrc/aten/VariableFallbackKernel.cpp",
    fix="Use a dense tensor of a dtype that the operator takes.",
)
_error(
    "index-range",
    r"(?i)(index|target) -?\d+ is out of bounds|index out of range in self",
    "an index that is out of range, which a chip does not check before its kernel runs",
    Call("ones(2)[ones(1, dtype='int64') * index]", index=1).but(index=2),
    source="Ascend/pytorch, docs/zh/api/native_api, nll_loss",
    fix="Keep indices in range: a chip may fail at a later line, or give wrong numbers.",
    kind="differs",
)
_error(
    "host-tensors",
    r"expected tensors on npu, but got them on",
    "a fused operator with tensors that are not on an npu",
    Call("torch_npu.npu_swiglu(x)", x="ones(2, 32)").but(x="torch.ones(2, 32)"),
    source="vllm-project/vllm-omni#4992",
    fix="Move them with .npu(), or choose the operator by the tensor's device.",
)
_error(
    "mismatched-shapes",
    r"shapes cannot be multiplied|must match the size of tensor|Sizes of tensors must match"
    r"|first two dimensions of batch2",
    "shapes that do not fit each other, which a chip may only report at a later line",
    Call("ones(2, 4) @ ones(rows, 2)", rows=4).but(rows=3),
    source="vllm-project/vllm-ascend#670 and #5297; InternLM/lmdeploy#2769",
    fix="Correct the shapes, which the traceback gives.",
)
_error(
    "fill-mask-dtype",
    r"only supports boolean masks, but got mask with dtype (float|double|\S*(Half|BFloat16))",
    "masked_fill with a mask of floats",
    Call("ones(2).masked_fill(ones(2, dtype=dtype), 0)", dtype="'bool'").but(dtype="'float32'"),
    source="Ascend/pytorch#45",
    fix="Compare the mask, as in mask != 0, or add it.",
)
_error(
    "operator-arguments",
    # Only an operator's own checks give such words: see `raise_with_context` for other errors.
    r"(?s)^_?npu_\w+: (?!.*(not implemented|called with))",
    "arguments that do not fit a fused operator, which a chip refuses or reads in another way",
    Call("torch_npu.npu_swiglu(ones(2, 32), dim)", dim=1).but(dim=2),
    source="the operator's manual; vllm-project/vllm-ascend#12201; sgl-project/sglang#38499",
    fix="Correct what the error names.",
    kind="differs",
)
