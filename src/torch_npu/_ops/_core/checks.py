"""Argument checks. The machinery puts the operator's name in front of their messages."""

from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INDICES = (torch.int32, torch.int64)


class ArgumentError(Exception):
    """A bad argument. Users see it as `public_type`, which is what upstream raises."""

    public_type: type[Exception] = RuntimeError


class _UnimplementedError(ArgumentError):
    public_type = NotImplementedError


def fail(message: str) -> NoReturn:
    raise ArgumentError(message)


def not_implemented(what: str) -> NoReturn:
    """For a value of an argument that a chip accepts and we do not."""
    raise _UnimplementedError(f"{what} is not implemented")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        fail(f"{name} must be one of {', '.join(map(repr, choices))}, but got {value!r}")


def check_dtype(name: str, tensor: Tensor, dtypes: Collection[torch.dtype]) -> None:
    if tensor.dtype not in dtypes:
        fail(f"{name} must be {' or '.join(map(str, dtypes))}, but got {tensor.dtype}")


def check_float(**tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            check_dtype(name, tensor, FLOATS)


def check_same_dtype(**tensors: Tensor | None) -> None:
    (first_name, first), *others = ((n, t) for n, t in tensors.items() if t is not None)
    for name, tensor in others:
        if tensor.dtype != first.dtype:
            fail(f"{name} must have {first_name}'s dtype {first.dtype}, but got {tensor.dtype}")


def check_rank(name: str, tensor: Tensor, least: int, most: int | None = None) -> None:
    most = least if most is None else most
    if not least <= tensor.dim() <= most:
        wanted = least if least == most else f"{least} to {most}"
        fail(f"{name} must have {wanted} dimensions, but got shape {list(tensor.shape)}")


def check_shape(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        fail(f"{name} must have shape {list(shape)}, but got {list(tensor.shape)}")


def check_broadcasts(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    sizes = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.dim() > len(shape) or any(size != 1 and size != full for size, full in sizes):
        fail(f"{name} must broadcast to shape {list(shape)}, but got {list(tensor.shape)}")


def check_dim(name: str, dim: int, tensor: Tensor) -> None:
    rank = max(tensor.dim(), 1)
    if not -rank <= dim < rank:
        fail(
            f"{name} must be in [{-rank}, {rank - 1}] for shape {list(tensor.shape)}, but got {dim}"
        )


def check_values(holds: Tensor, message: str) -> None:
    """Require every element of `holds`. On a GPU this is a device assert, so nothing waits."""
    if holds.is_meta or is_fake(holds):
        return
    if holds.is_cuda:
        torch._assert_async(holds.all(), message)
    elif not holds.all():
        fail(message)


def check_in_range(name: str, indices: Tensor, low: int, high: int) -> None:
    """Require low <= indices < high, before they are used to read or write."""
    message = f"{name} must hold values in [{low}, {high})"
    if type(indices) is not Tensor or not indices.is_cpu or is_fake(indices):
        check_values((indices >= low) & (indices < high), message)
    elif indices.numel():  # one operator in place of five, which shows in a short call
        least, most = indices.aminmax()
        if least.item() < low or most.item() >= high:
            fail(message)
