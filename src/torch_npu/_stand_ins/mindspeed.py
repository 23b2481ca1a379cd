"""Stand-ins for the extensions that MindSpeed compiles against CANN when it first needs them."""

from types import ModuleType

import torch
from torch import Tensor

from torch_npu._stand_ins import no_other_names

_ROTARY_MODES = {0: "half", 1: "interleave"}


def npu_rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> Tensor:
    if mode not in _ROTARY_MODES:
        raise ValueError(f"npu_rotary_position_embedding takes mode 0 or 1, but got {mode}")
    return torch.ops.npu.npu_rotary_mul(x, cos, sin, _ROTARY_MODES[mode])


def npu_matmul_add_fp32(grad_output: Tensor, inputs: Tensor, grad_weight: Tensor) -> None:
    """Add a linear layer's gradient to its float32 total, with no rounding in between."""
    grad_weight.addmm_(grad_output.float().t(), inputs.float())


def extension(name: str) -> ModuleType:
    """The module that MindSpeed's builder of this name would load."""
    module = ModuleType(f"mindspeed.{name}", "A stand-in from torch-npu-anywhere.")
    functions = npu_rotary_position_embedding, npu_matmul_add_fp32
    vars(module).update({one.__name__: one for one in functions if one.__name__ == name})
    vars(module)["__getattr__"] = no_other_names(module.__name__)
    return module
