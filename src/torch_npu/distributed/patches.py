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
    c10d._new_process_group_helper = _with_repairs(c10d._new_process_group_helper)


def _from_wrapped(name: str) -> property:
    return property(lambda wrapper: getattr(wrapper.wrapped_pg, name))


def _with_repairs(new_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(new_group)
    def new_repaired_group(*args: Any, **kwargs: Any) -> Any:
        group, store = new_group(*args, **kwargs)
        backends = c10d._world.pg_backend_config.get(group, "").split(",")
        if "npu:hccl" in backends:
            # Given no backend or several, PyTorch before 2.14 makes the group's default one that
            # it does not have, and then warns or fails whenever it asks for that.
            group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
            if "cpu:gloo" in backends:
                _list_ranks(group._get_backend(torch.device("cpu")))
        return group, store

    return new_repaired_group


def _list_ranks(gloo: Any) -> None:
    # PyTorch leaves the world's list of ranks empty, and makes up for that only in the process's
    # first Gloo group, which may be hccl's engine. Splitting any other reads past the list's end.
    options = getattr(gloo, "wrapped_pg", gloo).options
    if not options.global_ranks_in_group:
        options.global_ranks_in_group = list(range(gloo.size()))
