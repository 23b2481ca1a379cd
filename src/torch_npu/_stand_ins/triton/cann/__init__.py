"""A stand-in from torch-npu-anywhere for `triton.language.extra.cann`."""

from torch_npu._stand_ins.triton.cann import extension, libdevice

__all__ = ["extension", "libdevice"]
