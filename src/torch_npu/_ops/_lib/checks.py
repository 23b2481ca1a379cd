"""Checks of several arguments at once. An optional argument that is absent passes."""

from collections.abc import Sequence

from torch import Tensor

from torch_npu._ops._core.checks import INDICES, check_dtype, check_in_range, check_shape, fail


def check_shapes(shape: Sequence[int], **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        check_shape(name, tensor, shape)


def check_indices(
    shape: Sequence[int], within: tuple[int, int] | None = None, **tensors: Tensor | None
) -> None:
    """Require integers of this shape, and if `within` is given, in that half-open range."""
    for name, tensor in tensors.items():
        if tensor is not None:
            check_dtype(name, tensor, INDICES)
            check_shape(name, tensor, shape)
            if within:
                check_in_range(name, tensor, *within)


def check_counts(*, positive: bool = False, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < int(positive):
            fail(f"{name} must {'be positive' if positive else 'not be negative'}, but got {count}")
