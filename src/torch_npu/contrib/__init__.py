"""Opt-in additions. `from torch_npu.contrib import transfer_to_npu` runs CUDA code on npu."""
