"""The overflow flag of the 910A and 310P.

A chip saturates and raises the flag. Here a result becomes inf or NaN, and that raises it. Looking
at every result costs time, so it begins with the first call of one of these operators.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_npu._chip import chosen_chip
from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_shape, not_implemented
from torch_npu._runtime.native import core

_WORDS = 8
# They compute nothing: an infinity in their result is a mask, or memory that was never written.
_NO_ARITHMETIC = ("fill", "resize", "where")

_flags: dict[int, Tensor] = {}


def _note_results(name: str, results: list[Any]) -> None:
    if any(word in name for word in _NO_ARITHMETIC):
        return
    device = core().backing_scope_device()
    for result in tree_leaves(results):
        is_dense = isinstance(result, Tensor) and result.layout == torch.strided
        if is_dense and result.dtype in (torch.float16, torch.float32):
            _flags[device] = ~result.isfinite().all() | _flags.get(device, False)


@functools.cache
def _watch() -> None:
    if chosen_chip().is_first_generation:
        core().observe_results(_note_results)


@operator("npu_alloc_float_status(Tensor self) -> Tensor")
def npu_alloc_float_status(self: Tensor) -> Tensor:
    """Return eight float32 zeros, for `npu_get_float_status` to write to."""
    _watch()
    return self.new_zeros(_WORDS, dtype=torch.float32)


@operator("npu_clear_float_status(Tensor self, int mode=0) -> Tensor", lacks={"mode": "1"})
def npu_clear_float_status(self: Tensor, mode: int) -> Tensor:
    """Lower the overflow flag of `self`'s device, and return eight zeros."""
    _watch()
    _flags.pop(core().backing_scope_device(), None)
    return self.new_zeros(_WORDS)


@operator("npu_get_float_status(Tensor self, int mode=0) -> Tensor", lacks={"mode": "1"})
def npu_get_float_status(self: Tensor, mode: int) -> Tensor:
    """Return eight numbers, the first of which is 1 after an overflow on `self`'s device.

    The 910A and 310P write them to `self` too. Later chips have no flag, and give int32 zeros.
    """
    if not chosen_chip().is_first_generation:
        return self.new_zeros(_WORDS, dtype=torch.int32)
    _watch()
    check_shape("self", self, [_WORDS])
    self.zero_()[0] = _flags.get(core().backing_scope_device(), False)
    return self


@npu_clear_float_status.check
@npu_get_float_status.check
def _(mode: int) -> None:
    check_choice("mode", mode, [0, 1])
    if mode == 1:
        not_implemented("mode 1, the debug flag,")


@npu_alloc_float_status.samples
@npu_clear_float_status.samples
@npu_get_float_status.samples
def _(make: Make) -> Samples:
    yield Sample(make(_WORDS, dtype=torch.float32))
