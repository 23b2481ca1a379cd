"""The legacy classes for each dtype, such as `torch.npu.FloatTensor` and `FloatStorage`."""

from typing import Any

import torch
from torch.storage import _LegacyStorage

from torch_npu.npu.devices import Device, device_index

_DTYPES = {
    "BFloat16": torch.bfloat16,
    "Bool": torch.bool,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Short": torch.int16,
}


class _TensorType(type):
    dtype: torch.dtype
    layout = torch.strided
    is_npu = True
    is_cuda = is_sparse = False

    def __instancecheck__(cls, value: object) -> bool:
        if not isinstance(value, torch.Tensor):
            return False
        return (value.device.type, value.dtype, value.layout) == ("npu", cls.dtype, cls.layout)

    def __call__(cls, *args: Any, device: Device = None, **kwargs: Any) -> torch.Tensor:
        npu = torch.device("npu", device_index(device))
        if len(args) == 1 and isinstance(args[0], cls):
            return args[0].detach()
        if args and all(isinstance(size, int) for size in args):
            return torch.empty(args, dtype=cls.dtype, device=npu, **kwargs)
        on_cpu = getattr(torch, cls.__name__.rpartition(".")[2])
        return on_cpu(*args, **kwargs).to(npu)


__all__: list[str] = []
for _name, _dtype in _DTYPES.items():
    # Tensor.type() finds the dtype and the device in a class's full name, and a storage class
    # finds its device in the name of its module.
    _tensor = _TensorType(f"torch.npu.{_name}Tensor", (), {"dtype": _dtype})
    _members = {"dtype": _dtype, "_dtype": _dtype, "__module__": "torch_npu.npu"}
    _storage = type(f"{_name}Storage", (_LegacyStorage,), _members)
    globals().update({f"{_name}Tensor": _tensor, f"{_name}Storage": _storage})
    __all__ += [f"{_name}Tensor", f"{_name}Storage"]
