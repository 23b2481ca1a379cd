"""Recurrent layers that also return their gates."""
