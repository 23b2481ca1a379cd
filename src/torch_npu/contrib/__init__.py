"""Opt-in additions. `from torch_npu.contrib import transfer_to_npu` runs CUDA code on npu."""

from torch_npu.contrib.function import *  # noqa: F403
from torch_npu.contrib.module import *  # noqa: F403
