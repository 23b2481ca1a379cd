"""DataParallel."""

import itertools
from typing import Any

import torch
from torch._utils import _get_available_device_type, _get_device_index
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_npu._patches import Function, wrap


@wrap("torch.nn:DataParallel.__init__")
def _(
    original: Function,
    self: Any,
    module: torch.nn.Module,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
) -> None:
    """Leaves the model where it is, as on a machine with no accelerator."""
    home = _npu_of(module)
    if home is None and _get_available_device_type() != "npu":
        return original(self, module, device_ids, output_device, dim)
    torch.nn.Module.__init__(self)
    self.module, self.dim, self.output_device = module, dim, output_device
    self.device_ids = [] if home is None else [home.index]


@wrap("torch.nn:DataParallel.forward")
def _(original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """With a model or an input on npu, runs the whole batch on that one device. PyTorch can scatter
    and gather only for CUDA."""
    device = _npu_of(self.module)
    if device is None:
        if self.device_ids or (device := _npu_among(tree_leaves((args, kwargs)))) is None:
            return original(self, *args, **kwargs)
        self.module.to(device)
    args, kwargs = _moved((args, kwargs), device)
    result = self.module(*args, **kwargs)
    if (wanted := getattr(self, "output_device", None)) is None:
        return result
    index = _get_device_index(wanted, optional=True, allow_cpu=True)
    return _moved(result, torch.device("cpu" if index < 0 else f"npu:{index}"))


def _npu_of(module: torch.nn.Module) -> torch.device | None:
    return _npu_among(itertools.islice(itertools.chain(module.parameters(), module.buffers()), 1))


def _npu_among(values: Any) -> torch.device | None:
    devices = (value.device for value in values if isinstance(value, torch.Tensor))
    return next((device for device in devices if device.type == "npu"), None)


def _moved(values: Any, device: torch.device) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), values)
