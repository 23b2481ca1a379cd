"""Choosing the next token, and other steps of a decoding loop."""
