"""What gated activations share."""

from torch import Tensor

from torch_npu._ops._core.checks import check_dim, check_float, fail


def check_halves(name: str, tensor: Tensor, dim: int) -> None:
    check_float(**{name: tensor})
    check_dim("dim", dim, tensor)
    if tensor.dim() == 0 or tensor.shape[dim] % 2:
        fail(f"{name} must have an even size along dim {dim}, but got shape {list(tensor.shape)}")
