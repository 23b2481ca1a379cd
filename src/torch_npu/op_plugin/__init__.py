"""Paths that downstream projects import from upstream's operator plugin."""
