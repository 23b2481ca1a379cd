"""Kernels for the CUDA backing that are made of PyTorch's own, and so need no Triton."""
