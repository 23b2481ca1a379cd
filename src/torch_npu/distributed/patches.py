"""Every change that hccl makes to torch.distributed beyond registering itself, with its reason."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _ProcessGroupWrapper
from torch.distributed import distributed_c10d as c10d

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
    # Given no backend or "cpu:gloo,npu:hccl", PyTorch before 2.14 gives the group a default
    # backend that it does not have, and then warns or fails whenever it asks for that.
    if torch.__version__ < "2.14":
        c10d._new_process_group_helper = _defaulting_to_hccl(c10d._new_process_group_helper)


def _from_wrapped(name: str) -> property:
    return property(lambda wrapper: getattr(wrapper.wrapped_pg, name))


def _defaulting_to_hccl(new_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(new_group)
    def with_default(*args: Any, **kwargs: Any) -> Any:
        group, store = new_group(*args, **kwargs)
        if "npu:hccl" in c10d._world.pg_backend_config.get(group, ""):
            group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        return group, store

    return with_default
