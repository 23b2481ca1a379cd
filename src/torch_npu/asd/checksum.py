"""Checks a matrix product by its row sums."""

import torch
from torch import Tensor


def matmul_checksum(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Whether `c` was not a @ b, by far more than bfloat16 rounds. If so, it is computed again."""
    for name, tensor in (("a", a), ("b", b), ("c", c)):
        if not isinstance(tensor, Tensor) or tensor.device.type != "npu":
            raise TypeError(f"matmul_checksum: {name} must be an npu tensor")
    sums = (a.float() @ b.float().sum(-1, keepdim=True)).squeeze(-1)
    # Five times what the row's sum would be off by if each element rounded the same way.
    is_suspect = ((c.float().sum(-1) - sums).abs() > 5 * 2**-8 * c.float().abs().sum(-1)).any()
    if not is_suspect:
        return is_suspect
    before = c.clone()
    return (torch.matmul(a, b, out=c) != before).any()
