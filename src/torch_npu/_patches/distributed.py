"""Process groups."""

from operator import attrgetter
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from torch_npu._patches import Function, patch, wrap
from torch_npu.distributed import is_hccl_available


@patch("torch.distributed:is_hccl_available")
def _(distributed: Any) -> None:
    """Added. Upstream puts it beside `is_nccl_available`, and callers look for it there."""
    distributed.is_hccl_available = is_hccl_available


@patch("torch.distributed.distributed_c10d:_ProcessGroupWrapper")
def _(c10d: Any) -> None:
    """Gets hccl's own methods. `TORCH_DISTRIBUTED_DEBUG=DETAIL` hides the backend behind it."""
    uneven = "all_gather_into_tensor_uneven", "reduce_scatter_tensor_uneven"
    for name in ("get_hccl_comm_name", *uneven):
        setattr(c10d._ProcessGroupWrapper, name, property(attrgetter(f"wrapped_pg.{name}")))


@wrap("torch.distributed.distributed_c10d:_new_process_group_helper")
def _(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Repairs groups that have hccl. Given no backend or several, PyTorch before 2.14 makes the
    default one that the group does not have. It also leaves the world's list of ranks empty in all
    but the process's first Gloo group, which may be hccl's, and a split reads past its end."""
    group, store = original(*args, **kwargs)
    backends = c10d._world.pg_backend_config.get(group, "").split(",")
    if "npu:hccl" in backends:
        group._set_default_backend(c10d.ProcessGroup.BackendType.CUSTOM)
        if "cpu:gloo" in backends:
            gloo = group._get_backend(torch.device("cpu"))
            options = getattr(gloo, "wrapped_pg", gloo).options
            if not options.global_ranks_in_group:
                options.global_ranks_in_group = list(range(gloo.size()))
    return group, store
