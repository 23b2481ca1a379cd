"""Runs a program at its real sizes, without the arithmetic or the memory."""
