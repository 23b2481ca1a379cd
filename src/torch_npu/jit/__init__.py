"""Rewrites traced, scripted and exported models to use fused operators."""

from torch_npu.jit.register_fusion_pattern import optimize

__all__ = ["optimize"]
