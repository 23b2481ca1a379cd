"""The Ascend chips that the device can stand in for, as data."""

from torch_npu._chips.profiles import CHIPS, Chip

__all__ = ["CHIPS", "Chip"]
