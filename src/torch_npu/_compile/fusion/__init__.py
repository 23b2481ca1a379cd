"""Rewrites that replace a group of operators with a fused one, in TorchScript and FX graphs."""
