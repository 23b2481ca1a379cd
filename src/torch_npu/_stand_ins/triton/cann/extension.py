"""A stand-in from torch-npu-anywhere for triton-ascend's extension functions."""

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorHandle

from torch_npu._stand_ins import no_other_names
from torch_npu._stand_ins.triton.arithmetic import handle_of, tensor_of, values_of

__getattr__ = no_other_names("triton.language.extra.cann.extension")

Numbers = Sequence[Any]


def _window(block: Any, offsets: Numbers, sizes: Numbers, strides: Numbers) -> tuple[slice, ...]:
    window = []
    for length, *numbers in zip(block.handle.data.shape, offsets, sizes, strides, strict=True):
        offset, size, stride = map(operator.index, numbers)
        last = offset + (size - 1) * stride
        if min(size, stride) < 1 or not 0 <= offset <= last < length:
            raise IndexError(f"{size} elements from {offset}, {stride} apart, are not in {length}")
        window.append(slice(offset, last + 1, stride))
    return tuple(window)


def extract_slice(ful: Any, offsets: Numbers, sizes: Numbers, strides: Numbers) -> Any:
    part = ful.handle.data[_window(ful, offsets, sizes, strides)].copy()
    return tensor_of(TensorHandle(part, ful.dtype), part.shape)


def insert_slice(ful: Any, sub: Any, offsets: Numbers, sizes: Numbers, strides: Numbers) -> Any:
    if sub.dtype != ful.dtype:
        raise TypeError(f"insert_slice cannot put {sub.dtype} into {ful.dtype}")
    whole = ful.handle.data.copy()
    part = whole[_window(ful, offsets, sizes, strides)]
    part[...] = sub.handle.data.reshape(part.shape)
    return tensor_of(TensorHandle(whole, ful.dtype), whole.shape)


def get_element(src: Any, indices: Numbers) -> Any:
    ones = [1] * len(indices)
    element = src.handle.data[_window(src, indices, ones, ones)].flatten()
    return tensor_of(TensorHandle(element, src.dtype), ())


def sort(block: Any, /, dim: Any = -1, descending: Any = False) -> Any:
    axis = operator.index(dim)
    values = np.sort(values_of(block.handle), axis)
    ordered = np.flip(values, axis) if descending else values
    return tensor_of(handle_of(ordered, block.dtype), block.shape)


def compile_hint(block: Any, name: str, value: Any = None, /) -> None:
    """A hint changes no result."""


def scope(core_mode: str) -> contextlib.nullcontext[None]:
    """Which kind of core runs the statements changes no result."""
    return contextlib.nullcontext()
