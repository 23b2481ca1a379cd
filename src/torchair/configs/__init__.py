"""Upstream's path to the options."""
