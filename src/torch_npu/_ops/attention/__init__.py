"""Attention. Each operator describes its call as one `Attention`, which `_core` computes."""
