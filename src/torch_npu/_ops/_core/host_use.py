"""Which operators cannot be part of a GPU's graph, which repeats only what the GPU did."""

import torch
from torch._ops import OpOverload

from torch_npu._ops._core.declaration import OPERATORS
from torch_npu._runtime.torch_versions import is_unsafe_in_graphs


def needs_host(op: OpOverload) -> bool:
    """Whether each call may need the host: for a new seed, to read values or to upload lengths."""
    if torch.Tag.nondeterministic_seeded in op.tags or is_unsafe_in_graphs(op):
        return True
    if op.namespace in ("c10d", "_c10d_functional"):
        return True  # ranks that share a GPU communicate through the host
    if op.namespace not in ("npu", "atb"):
        return False
    # A reference that runs on fake tensors reads no values. The tests on the stub driver hold such
    # operators to no uploads either.
    declared = OPERATORS.get(op.name().partition("::")[2])
    return declared is None or bool(declared.fake_kernel or declared.any_device)
