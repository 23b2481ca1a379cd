"""ATen operators that must behave differently on npu than on the backing device.

Any module here may use `@override`. The core forwards everything else as it is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from torch_npu._chip.scope import unjudged
from torch_npu._runtime.discovery import import_all

Function = TypeVar("Function", bound=Callable[..., Any])


class Override(NamedTuple):
    name: str
    kernel: Callable[..., Any]
    key: str
    backing: str | None


_overrides: list[Override] = []
_library = torch.library.Library("aten", "IMPL")


def override(
    *names: str, key: str = "PrivateUse1", backing: str | None = None
) -> Callable[[Function], Function]:
    """Implement `aten::<name>` for npu tensors: on one backing, or by default on both."""

    def declare(kernel: Function) -> Function:
        _overrides.extend(Override(f"aten::{name}", kernel, key, backing) for name in names)
        return kernel

    return declare


def override_composite(*names: str, backing: str | None = None) -> Callable[[Function], Function]:
    """Like `override`, and autograd differentiates the operators that the kernel calls."""

    def declare(kernel: Function) -> Function:
        for key in ("PrivateUse1", "AutogradPrivateUse1"):
            override(*names, key=key, backing=backing)(kernel)
        return kernel

    return declare


def run_default(operator: Any, *arguments: Any) -> Any:
    """Run PyTorch's own composition of an overridden operator."""
    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments)


def overrides_for(backing: str) -> list[Override]:
    import_all(__name__)
    return [entry for entry in _overrides if entry.backing in (None, backing)]


def register(overrides: list[Override]) -> None:
    for entry in overrides:
        _library.impl(entry.name, unjudged(entry.kernel), entry.key)
