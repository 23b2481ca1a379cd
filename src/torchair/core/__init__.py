"""Upstream's path to the logger."""
