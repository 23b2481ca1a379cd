"""Hints to a chip's scheduler. Graphs run in program order here, which satisfies all of them."""

from contextlib import nullcontext
from typing import Any

from torch import Tensor


def npu_stream_switch(
    stream_tag: str, stream_priority: int = 0, enable_inner_parallel: bool = True
) -> nullcontext[None]:
    return nullcontext()


def npu_wait_tensor(self: Tensor, dependency: Tensor) -> Tensor:
    return self


def super_kernel(scope: str, options: str = "") -> nullcontext[None]:
    return nullcontext()


def limit_core_num(
    op_aicore_num: int, op_vectorcore_num: int, stream: Any = None
) -> nullcontext[None]:
    return nullcontext()
