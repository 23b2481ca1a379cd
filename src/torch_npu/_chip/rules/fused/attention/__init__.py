"""Limits of attention, and of the operators that fill its caches."""
