"""Gives results the internal formats that a chip's would have, for the rules to see."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.formats import Format, format_of, holds_npu_memory, relabel
from torch_npu._chip.options import options

_PACKED = {
    Format.FRACTAL_NZ: Format.FRACTAL_NZ,
    Format.FRACTAL_NZ_C0_16: Format.FRACTAL_NZ_C0_2,
    Format.FRACTAL_NZ_C0_32: Format.FRACTAL_NZ_C0_4,
}


def _follow_convolution(result: Tensor, input: Tensor, weight: Tensor, *_: Any, **__: Any) -> None:
    """With internal formats on, the gradient of an ungrouped weight can be in FRACTAL_Z."""
    if not (options.allow_internal_format and holds_npu_memory(weight) and result.grad_fn):
        return
    # Upstream's Module.to casts weights when compiling. ultralytics#22270 shows it for float16.
    is_cast = format_of(weight).is_internal or options.jit_compile or result.dtype == torch.float16
    if not (is_cast and weight.is_leaf and weight.shape[1] == input.shape[-3]):
        return

    def label() -> None:
        grad = weight.grad
        # Not a part of one of DDP's buckets.
        if grad is not None and grad.nbytes == grad.untyped_storage().nbytes():
            relabel(grad, Format.FRACTAL_Z)

    engine = torch.autograd.Variable._execution_engine
    result.grad_fn.register_prehook(lambda _: engine.queue_callback(label))


def _follow_packing(result: Tensor, weight: Tensor, *_: Any, **__: Any) -> None:
    if (packed := _PACKED.get(format_of(weight))) is not None:
        relabel(result, packed)


#: By the name of a function. Each takes its result, and then its arguments.
FOLLOWERS: dict[str, Callable[..., None]] = {
    "conv2d": _follow_convolution,
    "npu_convert_weight_to_int4pack": _follow_packing,
}
