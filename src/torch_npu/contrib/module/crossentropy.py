"""Cross entropy against softened labels."""

from torch import Tensor, nn

import torch_npu


class LabelSmoothingCrossEntropy(nn.Module):
    """The mean loss, in float32, when the wrong classes share `smooth_factor` of each label.

    PyTorch's `label_smoothing` differs: it gives the right class a share too.
    """

    def __init__(self, num_classes: int = 1000, smooth_factor: float = 0.0) -> None:
        super().__init__()
        if num_classes < 2:
            raise ValueError(f"num_classes must be at least 2, but got {num_classes}")
        self.on_value = 1.0 - smooth_factor
        self.off_value = smooth_factor / (num_classes - 1)

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        labels = torch_npu.npu_one_hot(
            target.int(), depth=pred.shape[1], on_value=self.on_value, off_value=self.off_value
        )
        return torch_npu.npu_softmax_cross_entropy_with_logits(pred, labels).float().mean()
