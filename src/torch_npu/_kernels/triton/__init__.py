"""Triton kernels, for the CUDA backing."""
