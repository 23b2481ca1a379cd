"""Dropout that hands its mask to the caller."""
