"""Every change that hccl makes to torch.distributed beyond registering itself, with its reason."""

import torch.distributed as dist
from torch._C._distributed_c10d import _ProcessGroupWrapper

from torch_npu.distributed.distributed_c10d import is_hccl_available

_OWN_METHODS = (
    "all_gather_into_tensor_uneven",
    "get_hccl_comm_name",
    "reduce_scatter_tensor_uneven",
)


def apply() -> None:
    # Upstream puts it beside is_nccl_available, and callers look for it there.
    dist.is_hccl_available = is_hccl_available  # type: ignore[attr-defined]
    # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps the backend in one that has only c10d's methods.
    for name in _OWN_METHODS:
        setattr(_ProcessGroupWrapper, name, _from_wrapped(name))


def _from_wrapped(name: str) -> property:
    return property(lambda wrapper: getattr(wrapper.wrapped_pg, name))
