"""Compiling for inference."""

from torch_npu._compile.air.backend import cache_compile

__all__ = ["cache_compile"]
