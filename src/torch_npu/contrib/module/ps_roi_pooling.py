"""R-FCN's position-sensitive pooling."""

from torch import Tensor, nn

import torch_npu


class PSROIPool(nn.Module):
    """`npu_ps_roi_pooling` as a layer. `rois` is [images, 5, regions]."""

    def __init__(
        self,
        pooled_height: int = 7,
        pooled_width: int = 7,
        spatial_scale: float = 0.0625,
        group_size: int = 7,
        output_dim: int = 22,
    ) -> None:
        super().__init__()
        if {pooled_height, pooled_width} != {group_size}:
            raise ValueError(
                f"the pooled height and width must be the group_size, {group_size}, "
                f"but are {pooled_height} and {pooled_width}"
            )
        self.spatial_scale, self.group_size, self.output_dim = spatial_scale, group_size, output_dim

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return torch_npu.npu_ps_roi_pooling(
            features, rois, self.spatial_scale, self.group_size, self.output_dim
        )
