"""fairseq's dropout. Upstream draws its masks a step ahead; here each is drawn when needed."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import torch_npu
from torch_npu.contrib._shared import warn_of_upstream


class _MaskDropout(nn.Dropout):
    """Drops from a tensor. For a list of [shape, dtype, device], it gives the bit mask instead."""

    #: Where masks are drawn, once `enable_dropout_ensemble` has been called.
    dropout_stream: ClassVar[torch.Stream | None] = None

    def __init__(self, p: float, module_name: str | None = None) -> None:
        super().__init__(p)
        self.module_name = module_name

    @classmethod
    def enable_dropout_ensemble(cls, model: nn.Module) -> None:
        """Upstream needs this call before the layers of `model` drop anything."""
        cls.dropout_stream = torch_npu.npu.current_stream()

    def forward(self, x: Tensor | list[Any]) -> Any:
        if not isinstance(x, Tensor | list):
            raise RuntimeError(f"expected a tensor or [shape, dtype, device], but got {x!r}")
        if not (self.training and self.p):
            return x if isinstance(x, Tensor) else None
        if isinstance(x, Tensor):
            return torch_npu.npu_dropout_do_mask(x, self._mask(x.shape, x.device), self.p)[0]
        shape, _, device = x
        return self._mask(shape, device)

    def _mask(self, shape: Sequence[int], device: torch.device) -> Tensor:
        return torch_npu._npu_dropout(torch.ones(shape, device=device), self.p)[1]


class NpuCachedDropout(_MaskDropout):
    """Like `nn.Dropout`. For a list of [shape, dtype, device], it gives the bit mask instead."""

    def _mask(self, shape: Sequence[int], device: torch.device) -> Tensor:
        if self.dropout_stream is None:
            warn_of_upstream(
                "NpuCachedDropout drops nothing without enable_dropout_ensemble(model)"
            )
        return super()._mask(shape, device)


NpuFairseqDropout = NpuCachedDropout
