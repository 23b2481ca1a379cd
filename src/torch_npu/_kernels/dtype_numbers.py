"""Dtype arguments reach a kernel as numbers: c10::ScalarType's, or upstream's own."""

import torch

from torch_npu._chip import dtypes as _dtypes

INT8 = (1, _dtypes.int8)
FLOATS = {
    5: torch.float16,
    6: torch.float32,
    15: torch.bfloat16,
    _dtypes.float16: torch.float16,
    _dtypes.float32: torch.float32,
    _dtypes.bfloat16: torch.bfloat16,
}
