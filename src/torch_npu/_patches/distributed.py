"""Process groups."""

from operator import attrgetter
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import init_device_mesh

from torch_npu import npu
from torch_npu._patches import Function, patch, wrap
from torch_npu._runtime.torch_versions import HAS_GROUP_SPLITS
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


@wrap("torch.distributed.distributed_c10d:BackendConfig.__init__")
def _(original: Function, self: Any, backend: str) -> None:
    """A group that names no backend gets Gloo for CPU tensors, beside hccl for npu tensors. PyTorch
    would give it only the accelerator's."""
    if backend == c10d.Backend.UNDEFINED:
        backend = "cpu:gloo,npu:hccl" if npu.is_available() else "cpu:gloo"
    original(self, backend)


@wrap("torch.distributed:ProcessGroup.barrier")
def _(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """In a group for CPU tensors, `barrier(device_ids=...)` does not look for npu's backend."""
    options = kwargs.get("opts")
    if options and options.device.type == "npu" and torch.device("npu") not in self._device_types:
        options.device = torch.device("cpu")
    return original(self, *args, **kwargs)


@wrap("torch.distributed.fsdp._fully_shard._fully_shard:fully_shard")
def _(original: Function, module: Any, **options: Any) -> Any:
    """Given no mesh, a model stays on the CPU if the default group has no backend for npu tensors.
    PyTorch would move it to the accelerator all the same."""
    if options.get("mesh") is None and _is_for_the_cpu(module):
        options["mesh"] = init_device_mesh("cpu", (c10d.get_world_size(),))
    return original(module, **options)


def _is_for_the_cpu(modules: Any) -> bool:
    if not c10d.is_initialized() or "npu:" in c10d.get_backend_config():
        return False
    model = torch.nn.ModuleList(modules if isinstance(modules, list) else [modules])
    return all(parameter.device.type != "npu" for parameter in model.parameters())


@wrap("torch.distributed.distributed_c10d:_new_process_group_helper")
def _(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Repairs a group's default backend, which PyTorch before 2.14 gets wrong for no backend or a
    list of them, once hccl is registered. It also leaves the world's list of ranks empty in all
    but the process's first Gloo group, which may be hccl's, and a split reads past its end."""
    group, store = original(*args, **kwargs)
    backends = c10d._world.pg_backend_config.get(group, "").split(",")
    if backends == ["cpu:gloo"]:
        group._set_default_backend(c10d.ProcessGroup.BackendType.GLOO)
    if "npu:hccl" in backends:
        group._set_default_backend(c10d.ProcessGroup.BackendType.CUSTOM)
        if "cpu:gloo" in backends and HAS_GROUP_SPLITS:
            gloo = group._get_backend(torch.device("cpu"))
            options = getattr(gloo, "wrapped_pg", gloo).options
            if not options.global_ranks_in_group:
                options.global_ranks_in_group = list(range(gloo.size()))
    return group, store
