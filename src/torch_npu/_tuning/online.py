"""`set_compile_mode(jit_compile=True)`: tunes each convolution when its shape is first seen."""

import contextlib
import functools

import torch

from torch_npu._tuning.calls import CONVOLUTIONS, Call
from torch_npu._tuning.files import BadRecord, parse_json
from torch_npu._tuning.routes import library


def tune_new_convolutions(enabled: bool) -> None:
    if enabled:
        _define_callback()
    elif not _define_callback.cache_info().currsize:
        return  # it was never on, so leave the core without a table to search
    for operator in CONVOLUTIONS:
        torch.ops.npu_tuning.tune_new_calls(operator, enabled)


@functools.cache
def _define_callback() -> None:
    library.define("tune(str key) -> ()")
    library.impl("tune", _tune, "CompositeExplicitAutograd")


def _tune(key: str) -> None:
    from torch_npu._tuning.tuner import tune  # slow to import, and seldom wanted

    # A call that cannot be tuned, such as one in float64, must not come here again.
    torch.ops.npu_tuning.choose_default(parse_json(key)[0], key)
    with contextlib.suppress(BadRecord):
        tune(Call.from_key(key))
