"""Group norm on the CUDA backing."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._aten import override_composite, run_default


@override_composite("group_norm", backing="cuda")
def group_norm(input: Tensor, *rest: Any) -> Tensor:
    # PyTorch keeps channels-last for any device not named cuda, and the GPU's kernel refuses it.
    return run_default(torch.ops.aten.group_norm.default, input.contiguous(), *rest)
