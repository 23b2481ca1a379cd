"""Recovering from a fault in a chip's memory. `_runtime/absent.py` gives this its one name."""
