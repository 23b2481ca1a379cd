"""The Ascend chips that the device can stand in for, as data."""

from torch_npu._chip.profiles import CHIPS, Chip, capacity, chip_in, chosen_chip

__all__ = ["CHIPS", "Chip", "capacity", "chip_in", "chosen_chip"]
