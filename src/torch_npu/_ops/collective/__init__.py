"""Operators that fuse communication between ranks with computation."""
