"""Limits of the matrix products: plain, quantized and grouped."""
