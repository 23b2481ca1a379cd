"""Mask R-CNN's pooling of regions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

import torch_npu


class ROIAlign(nn.Module):
    """torchvision's `RoIAlign`, in float32. `rois` has rows of (image, x1, y1, x2, y2)."""

    def __init__(
        self,
        output_size: int | tuple[int, int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = True,
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input_tensor: Tensor, rois: Tensor) -> Tensor:
        if rois.shape[1:] != (5,):
            raise ValueError(f"rois must have rows of 5, but has shape {list(rois.shape)}")
        height, width = _pair(self.output_size)
        settings = {
            "spatial_scale": self.spatial_scale,
            "pooled_height": height,
            "pooled_width": width,
            "sample_num": self.sampling_ratio,
            "roi_end_mode": 3 if self.aligned else 0,
        }
        return _WithGradient.apply(input_tensor.float(), rois, settings)  # type: ignore[no-untyped-call]


class _WithGradient(torch.autograd.Function):
    """As on a chip, `npu_roi_align` has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, rois: Tensor, settings: dict[str, Any]) -> Tensor:
        ctx.save_for_backward(rois)
        ctx.settings = {**settings, "xdiff_shape": features.shape}
        return torch_npu.npu_roi_align(features, rois, **settings)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return torch_npu.npu_roi_alignbk(grads[0], ctx.saved_tensors[0], **ctx.settings), None, None
