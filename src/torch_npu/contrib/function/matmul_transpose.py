"""The product of queries and keys."""

from torch import Tensor


def matmul_transpose(tensor1: Tensor, tensor2: Tensor) -> Tensor:
    """Return tensor1 @ tensor2.mT."""
    return tensor1 @ tensor2.mT
