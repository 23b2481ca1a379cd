"""`torch.npu`: the device's runtime, laid out like `torch.cuda`."""

from importlib import import_module as _import_module
from typing import Any as _Any

from torch_npu.npu import _backends, _recovery, aclnn, amp, devices, random, utils  # noqa: F401
from torch_npu.npu._backends import *  # noqa: F403
from torch_npu.npu._core_limits import *  # noqa: F403
from torch_npu.npu._graphed import make_graphed_callables as make_graphed_callables
from torch_npu.npu._host_functions import _launch_host_func as _launch_host_func
from torch_npu.npu._host_functions import _subscribe_report as _subscribe_report
from torch_npu.npu._host_functions import _unsubscribe_report as _unsubscribe_report
from torch_npu.npu._host_reads import *  # noqa: F403
from torch_npu.npu._task_groups import *  # noqa: F403
from torch_npu.npu._typed import *  # noqa: F403
from torch_npu.npu.autocast_utils import *  # noqa: F403
from torch_npu.npu.deterministic import *  # noqa: F403
from torch_npu.npu.devices import *  # noqa: F403
from torch_npu.npu.devices import _is_in_bad_fork as _is_in_bad_fork
from torch_npu.npu.devices import _lazy_call as _lazy_call
from torch_npu.npu.graphs import *  # noqa: F403
from torch_npu.npu.memory import *  # noqa: F403
from torch_npu.npu.mstx import mstx as mstx
from torch_npu.npu.npu_config import *  # noqa: F403
from torch_npu.npu.overflow import *  # noqa: F403
from torch_npu.npu.random import *  # noqa: F403
from torch_npu.npu.random import _get_rng_state_offset as _get_rng_state_offset
from torch_npu.npu.random import _set_rng_state_offset as _set_rng_state_offset
from torch_npu.npu.streams import *  # noqa: F403

native_device = "npu"
_lazy_init = devices.init

# Upstream also has these in modules that ours are built on, and that so cannot import them.
for _module, _names in {
    "graphs": "graph_task_group_begin graph_task_group_end graph_task_update_begin"
    " graph_task_update_end make_graphed_callables",
    "streams": "ExternalEvent",
}.items():
    vars(globals()[_module]).update({_name: globals()[_name] for _name in _names.split()})


def __getattr__(name: str) -> _Any:
    # Activation checkpointing keeps the RNG state only if this is true, and raises if it turns true
    # during a forward pass, as compiling a function of CPU tensors would make it.
    if name == "_initialized":
        return devices.is_available()
    if name == "default_generators":
        return tuple(map(random._generator, range(devices.device_count())))
    if name == "npugraph_ex":  # it imports Dynamo, which is slow
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'torch_npu.npu' has no attribute {name!r}")
