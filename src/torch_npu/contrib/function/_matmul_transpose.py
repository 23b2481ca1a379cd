"""The product of queries and keys, under the name that upstream's own modules call."""

from torch import Tensor


class MatmulApply:
    """Upstream's is an autograd function. A plain product needs none."""

    @staticmethod
    def apply(tensor1: Tensor, tensor2: Tensor) -> Tensor:
        """Return tensor1 @ tensor2.mT."""
        return tensor1 @ tensor2.mT
