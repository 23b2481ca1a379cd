"""Indexing, slicing and reductions that return indices."""
