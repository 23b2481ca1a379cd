"""Functions at upstream's `contrib.function` path."""

from torch_npu.contrib.function.npu_functional import dropout_with_byte_mask

__all__ = ["dropout_with_byte_mask"]
