"""Upstream's dtype constants."""

__all__: list[str] = []
