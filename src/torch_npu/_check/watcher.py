"""Sees each call that the program makes, for the rules that would slow an ordinary run."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torch_npu._check.locations import ForwardLines
from torch_npu._chip.scope import is_judged
from torch_npu._chip.tables import table
from torch_npu._chip.verdicts import judge, report
from torch_npu._runtime.observers import set_observer

_next_node = torch.autograd._get_sequence_nr


class Watcher(TorchFunctionMode):
    """A function mode is off while it handles a call, so it never sees a function's insides."""

    def __init__(self, forward_lines: ForwardLines, on_call: Callable[[], None]) -> None:
        super().__init__()
        self.forward_lines, self.on_call = forward_lines, on_call
        self.function: Any = None
        self.computed = False

    def __enter__(self) -> "Watcher":
        set_observer("check", self._judge_kernel)
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        set_observer("check", None)

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        self.function, self.computed = func, False
        first_node = _next_node()
        result = func(*args, **kwargs)
        if _next_node() != first_node:
            self.forward_lines.note(first_node, _next_node())
        call = {"function": func, "args": [*args, *kwargs.values()], "result": result}
        judge("python::call", call | {"computed": self.computed})
        self.on_call()
        return result

    def _judge_kernel(self, schema: torch.FunctionSchema, arguments: list[Any]) -> None:
        self.computed |= schema.name != "aten::_local_scalar_dense"
        if not _falls_back(schema.name, schema.overload_name):
            return
        # With a kernel for the whole function, the chip never runs the parts that we do.
        has_own_kernel = _base_name(getattr(self.function, "__name__", "")) in _aten_kernels()
        if not has_own_kernel and is_judged():
            what = f"{schema.name} has no NPU kernel, so it runs on the CPU after a copy"
            report("cpu-fallback", what, arguments)


def _base_name(name: str) -> str:
    return name if name.endswith("__") else name.removesuffix("_")


@functools.cache
def _aten_kernels() -> set[str]:
    return {row["operator"] for row in table("aten_kernels")}


@functools.cache
def _falls_back(operator: str, overload: str) -> bool:
    namespace, _, name = operator.partition("::")
    full_name = f"{operator}.{overload}".removesuffix(".")
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, full_name)
    if namespace != "aten":
        return namespace not in ("npu", "atb", "c10d") and not has_kernel("PrivateUse1")
    backing_only = any(word in name for word in ("cpu", "mkldnn", "cudnn", "_attention", "_sdp_"))
    composite = has_kernel("CompositeExplicitAutograd") or has_kernel("CompositeImplicitAutograd")
    return not (backing_only or composite or _base_name(name) in _aten_kernels())
