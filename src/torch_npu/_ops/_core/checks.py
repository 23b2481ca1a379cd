"""Argument checks. The machinery puts the operator's name in front of their messages.

An optional tensor that was not given passes the checks of dtype, rank and exact shape.
"""

from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from torch_npu import _kernels
from torch_npu._backing import backing_of, is_in_device_memory
from torch_npu._runtime.native import core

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


def check_dtype(name: str, tensor: Tensor | None, dtypes: Collection[torch.dtype]) -> None:
    if tensor is not None and tensor.dtype not in dtypes:
        fail(f"{name} must be {' or '.join(map(str, dtypes))}, but got {tensor.dtype}")


def check_float(**tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        check_dtype(name, tensor, FLOATS)


def check_same_dtype(**tensors: Tensor | None) -> None:
    (first_name, first), *others = ((n, t) for n, t in tensors.items() if t is not None)
    for name, tensor in others:
        if tensor.dtype != first.dtype:
            fail(f"{name} must have {first_name}'s dtype {first.dtype}, but got {tensor.dtype}")


def check_together(**arguments: Any) -> None:
    if len({value is None for value in arguments.values()}) > 1:
        fail(f"{' and '.join(arguments)} must be given together")


def check_rank(name: str, tensor: Tensor | None, least: int, most: int | None = None) -> None:
    most = least if most is None else most
    if tensor is not None and not least <= tensor.dim() <= most:
        wanted = least if least == most else f"{least} to {most}"
        fail(f"{name} must have {wanted} dimensions, but got shape {list(tensor.shape)}")


def check_shape(name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    if tensor is not None and tensor.shape != tuple(shape):
        fail(f"{name} must have shape {list(shape)}, but got {list(tensor.shape)}")


def _is_known(fact: Any) -> bool:
    """False for a fact about a traced size that depends on data, which no tracer can decide."""
    if isinstance(fact, bool):
        return fact
    from torch.fx.experimental import symbolic_shapes  # it imports SymPy

    return not symbolic_shapes.has_free_unbacked_symbols(fact) and bool(fact)


def check_broadcasts(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    sizes = zip(reversed(tensor.shape), reversed(shape), strict=False)
    clashes = (_is_known(size != 1) and _is_known(size != full) for size, full in sizes)
    if tensor.dim() > len(shape) or any(clashes):
        fail(f"{name} must broadcast to shape {list(shape)}, but got {list(tensor.shape)}")


def check_dim(name: str, dim: int, tensor: Tensor) -> None:
    rank = max(tensor.dim(), 1)
    if not -rank <= dim < rank:
        fail(
            f"{name} must be in [{-rank}, {rank - 1}] for shape {list(tensor.shape)}, but got {dim}"
        )


def _has_values(tensor: Tensor) -> bool:
    return not (tensor.is_meta or is_fake(tensor))


def check_values(holds: Tensor, message: str) -> None:
    """Require every element of `holds`. Where reading it would wait, this is a device assert."""
    if not _has_values(holds):
        return
    if not backing_of(holds).is_synchronous:
        torch._assert_async(holds.all(), message)
    elif not holds.all():
        fail(message)


def asserted_by_kernel(kernel_name: str, tensor: Tensor, *others: Any) -> bool:
    """Launch this assert of the backing's, if it has one for the tensor."""
    is_real = is_in_device_memory(tensor) and core().in_backing_scope()
    kernel = _kernels.find_kernel(kernel_name, tensor.device.type) if is_real else None
    if kernel is None or not kernel.applies(tensor):
        return False
    kernel.run(tensor, *others)
    return True


def check_in_range(name: str, indices: Tensor, low: int, high: int) -> None:
    """Require low <= indices < high, before they are used to read or write."""
    message = f"{name} must hold values in [{low}, {high})"
    is_plain = type(indices) is Tensor and _has_values(indices)
    if not is_plain or not backing_of(indices).is_synchronous:
        if not asserted_by_kernel("assert_in_range", indices, low, high, f"{name} is out of range"):
            check_values((indices >= low) & (indices < high), message)
    elif indices.numel():  # one operator in place of five, which shows in a short call
        least, most = indices.aminmax()
        if least.item() < low or most.item() >= high:
            fail(message)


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
