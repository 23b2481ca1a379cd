"""Many tensors in one buffer, so that one operator can update them all."""

from collections.abc import Sequence

from torch import Tensor

__all__ = ["get_part_combined_tensor", "is_combined_tensor_valid", "npu_combine_tensors"]


def npu_combine_tensors(
    list_of_tensor: Sequence[Tensor], require_copy_value: bool = True
) -> Tensor | None:
    """Move the tensors, in place, into a new flat one, or return None if they have no elements.

    Without `require_copy_value`, they become zeros.
    """
    for index, tensor in enumerate(list_of_tensor):
        if tensor is None or tensor.device.type != "npu" or not tensor.is_contiguous():
            raise RuntimeError(f"tensor {index} is not a contiguous npu tensor")
        if tensor.dtype != list_of_tensor[0].dtype:
            raise RuntimeError(f"tensor {index} is {tensor.dtype}, not {list_of_tensor[0].dtype}")
    sizes = [tensor.numel() for tensor in list_of_tensor]
    if not any(sizes):
        return None
    combined = list_of_tensor[0].new_zeros(sum(sizes))
    for tensor, part in zip(list_of_tensor, combined.split(sizes), strict=True):
        if require_copy_value:
            part.copy_(tensor.detach().flatten())
        tensor.data = part.view(tensor.shape)
    return combined


def get_part_combined_tensor(
    combined_tensor: Tensor | None, index: int, size: int
) -> Tensor | None:
    """A view of `size` elements from `index` on, or None if that is nothing."""
    return None if combined_tensor is None or not size else combined_tensor.narrow(0, index, size)


def is_combined_tensor_valid(
    combined_tensor: Tensor | None, list_of_tensor: Sequence[Tensor | None]
) -> bool:
    """Whether all the tensors still lie in `combined_tensor`."""
    if combined_tensor is None:
        return not list_of_tensor
    start = combined_tensor.data_ptr()
    inside = range(start, start + combined_tensor.nbytes)
    return all(
        t is not None and t.is_contiguous() and t.data_ptr() in inside for t in list_of_tensor
    )
