"""What the tests of the routing, grouped and cache operators share."""

import torch_npu
from tests.support import move


def on_npu(name, *args, **kwargs):
    """The results of `torch_npu.<name>` for CPU tensors, back on the CPU."""
    args, kwargs = move((args, kwargs), "npu")
    return move(getattr(torch_npu, name)(*args, **kwargs), "cpu")
