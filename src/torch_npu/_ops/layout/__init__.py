"""Casts, and copies into another shape."""
