"""Errors that stop a program here as they would on a chip. `check` shows them as findings too."""

import re

from torch_npu._chip.declaration import Kind, Rule, declare
from torch_npu._chip.examples import Call, Example

_MESSAGES: dict[str, str] = {}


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
