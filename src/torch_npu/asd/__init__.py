"""Upstream's search for silent faults in a chip's arithmetic."""
