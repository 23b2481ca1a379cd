"""Quantization. The modules whose names start with `_` are the core that every family shares."""
