"""Triton kernels, for the CUDA backing.

They compute in float32 and index in int64, so tensors may have more than 2**31 elements.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_npu._kernels import kernel
from torch_npu._kernels.launches import Launch, noted
from torch_npu._tuning.tiles import tile as tile

triton_kernel = functools.partial(kernel, backing="cuda")
repeatable_kernel = functools.partial(triton_kernel, repeatable=True)

#: Options of a launch that keep its `tl.device_assert`s, and add no others.
ASSERTING = {"debug": True, "sanitize_overflow": False}
INDICES = (torch.int32, torch.int64)
#: By its size, the integer as which a kernel copies any dtype.
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def launch(function: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Every kernel starts here, so that the tests can compile each one without a GPU."""
    compiled = function[grid](*args, **constants)  # None in Triton's interpreter
    if compiled and (launches := noted.get()) is not None:
        by_name = (constants[name] for name in function.arg_names[len(args) :])
        launches.append(Launch(_bound(compiled, (*grid, 1, 1)[:3]), [*args, *by_name]))


def _bound(compiled: Any, grid: tuple[int, ...]) -> Callable[..., None]:
    """`compiled[grid]` on the current GPU, without the hooks for Triton's own profiler."""
    run, gpu = compiled.run, torch.cuda.current_device()
    stream_of = torch._C._cuda_getCurrentRawStream
    handles = compiled.function, compiled.packed_metadata, None, None, None
    return lambda *arguments: run(*grid, stream_of(gpu), *handles, *arguments)


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def block_for(size: int, most: int) -> int:
    """The smallest power of two that covers `size`, up to `most`."""
    return min(1 << (size - 1).bit_length(), most)


def warps_for(elements: int) -> int:
    """About 16 elements for each thread: two 128-bit loads of a half type."""
    return min(max(elements // tile(512), 1), 16)


@functools.cache
def programs_to_fill(device: torch.device) -> int:
    """How many programs keep every multiprocessor busy. Triton's interpreter gets a few."""
    return (
        4 * torch.cuda.get_device_properties(device).multi_processor_count
        if device.type == "cuda"
        else 8
    )
