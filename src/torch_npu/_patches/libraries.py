"""Libraries that take an npu's path for CPU tensors.

They ask whether the machine has an npu, where they should ask where the tensors are. A guard adds
that question, so on npu tensors the library does what it does on a chip.
"""

from types import ModuleType
from typing import NamedTuple

from torch_npu._patches import patch
from torch_npu._patches._rewriting import replace_expression


class Guard(NamedTuple):
    target: str
    question: str  #: the library's own expression
    only_if: str
    otherwise: str
    harm: str
    #: The public report of the fault or, failing that, the change that brought it.
    report: str = ""

    def install(self, module: ModuleType) -> bool:
        guarded = f"{self.question} if {self.only_if} else {self.otherwise}"
        return replace_expression(module, self.target.partition(":")[2], self.question, guarded)


def _branch(target: str, question: str, tensor: str, harm: str, report: str = "") -> Guard:
    return Guard(target, question, f"{tensor}.device.type == 'npu'", "False", harm, report)


def _device(target: str, tensors: str, harm: str) -> Guard:
    on_npu = f"any(tensor.device.type == 'npu' for tensor in {tensors})"
    return Guard(target, "infer_device()", f"infer_device() != 'npu' or {on_npu}", "'cpu'", harm)


_LOADS = "It would load a CPU model's adapter by way of the npu, which has no float64."
GUARDS = [
    _branch(
        "transformers.integrations.sdpa_attention:sdpa_attention_forward",
        "_is_torch_npu_available",
        "query",
        "It would turn an additive mask into a boolean one, and lose the bias of Swin or BEiT.",
        "huggingface/transformers#48843",
    ),
    _branch(
        "diffusers.models.activations:GEGLU.forward",
        "is_torch_npu_available()",
        "hidden_states",
        "It would call `npu_geglu` on CPU tensors.",
        "huggingface/diffusers#7816",
    ),
    _branch(
        "diffusers.models.normalization:RMSNorm.forward",
        "is_torch_npu_available()",
        "hidden_states",
        "It would call `npu_rms_norm` on CPU tensors.",
        "huggingface/diffusers#10534",
    ),
    _device("peft.peft_model:PeftModel.load_adapter", "self.parameters()", _LOADS),
    _device("peft.utils.hotswap:hotswap_adapter", "model.parameters()", _LOADS),
    _device(
        "peft.tuners.xlora.model:_load_adapter_into_lora_model", "lora_model.parameters()", _LOADS
    ),
    _device(
        "peft.optimizers.lorafa:LoraFAOptimizer.step",
        "[A]",
        "It would turn autocast on for the npu, and leave it off for the CPU.",
    ),
]


def _declare(guard: Guard) -> None:
    def install(module: ModuleType) -> None:
        guard.install(module)

    report = f" See {guard.report}." if guard.report else ""
    install.__doc__ = f"`{guard.question}` counts only for npu tensors. {guard.harm}{report}"
    patch(guard.target)(install)


for _guard in GUARDS:
    _declare(_guard)
