"""Helpers at upstream's paths."""
