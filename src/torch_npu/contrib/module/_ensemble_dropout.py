"""A dropout whose probabilities must all be known before the first step."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

import torch_npu
from torch_npu.contrib.module.ensemble_dropout import _MaskDropout


class _PreGenDropoutTask(NamedTuple):
    """Upstream keeps one pool of masks for each probability, on one device."""

    device: torch.device
    p: float


class NpuPreGenDropout(_MaskDropout):
    """`NpuCachedDropout`, for the layers that were made before `enable_dropout_ensemble`."""

    prob: ClassVar[set[float]] = set()
    task_dict: ClassVar[dict[float, _PreGenDropoutTask]] = {}

    def __init__(self, p: float, module_name: str | None = None) -> None:
        super().__init__(p, module_name)
        self.prob.add(p)

    @classmethod
    def enable_dropout_ensemble(cls, model: nn.Module) -> None:
        super().enable_dropout_ensemble(model)
        device = torch.device("npu", torch_npu.npu.current_device())
        cls.task_dict.update({p: _PreGenDropoutTask(device, p) for p in cls.prob})

    def _mask(self, shape: Sequence[int], device: torch.device) -> Tensor:
        if self.p not in self.task_dict:
            raise RuntimeError(
                f"there are no masks for p={self.p}: call enable_dropout_ensemble(model) "
                "after making the layer"
            )
        return super()._mask(shape, self.task_dict[self.p].device)
