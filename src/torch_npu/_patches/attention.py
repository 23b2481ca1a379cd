"""Attention."""

from typing import Any

from torch_npu._patches import patch
from torch_npu._patches._rewriting import replace_expression


@patch("torch.nn.attention.flex_attention:create_block_mask")
def _(flex_attention: Any) -> None:
    """Given no device, makes the mask on the CPU. FlexAttention does not run on npu."""
    accelerator = "torch.accelerator.current_accelerator()"
    replace_expression(flex_attention, "create_block_mask", accelerator, "None")
