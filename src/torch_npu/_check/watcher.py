"""Sees each call that the program makes, for the rules that would slow an ordinary run."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from torch_npu._check.format_flow import FOLLOWERS
from torch_npu._check.locations import ForwardLines
from torch_npu._check.ordering.host import HostCalls
from torch_npu._chip import verdicts
from torch_npu._chip.rules.errors import ON_ANY_DEVICE, rule_for
from torch_npu._chip.rules.fallbacks import falls_back
from torch_npu._chip.rules.memory import OUT_OF_MEMORY
from torch_npu._chip.scope import is_judged
from torch_npu._chip.tables import aten_kernels, base_name
from torch_npu._chip.verdicts import Breach, is_armed, judge, report
from torch_npu._runtime.observers import set_observer
from torch_npu._runtime.untraced import keep_untraced

_next_node = torch.autograd._get_sequence_nr


class Watcher(TorchFunctionMode):
    """A function mode is off while it handles a call, so it never sees a function's insides.

    This is a check's only mode, since each one adds microseconds to every call.
    """

    def __init__(
        self,
        forward_lines: ForwardLines,
        host_calls: HostCalls,
        on_call: Callable[[], None],
        record: Callable[[Breach], object],
    ) -> None:
        super().__init__()
        self.forward_lines, self.host_calls = forward_lines, host_calls
        self.on_call, self.record = on_call, record
        self.name = ""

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
        name = self.name = getattr(func, "__name__", "")
        first_node, refusals = _next_node(), verdicts.refusals
        try:
            result = func(*args, **kwargs)
        except (RuntimeError, IndexError) as error:
            self._judge_error(error, [*args, *kwargs.values()], verdicts.refusals != refusals)
            raise
        if (end_node := _next_node()) != first_node:
            self.forward_lines.note(first_node, end_node)
        if name in FOLLOWERS and _is_npu(result):
            FOLLOWERS[name](result, *args, **kwargs)
        if is_armed("python::call"):
            call = {"function": func, "args": [*args, *kwargs.values()], "result": result}
            judge("python::call", call)
        self.on_call()
        return self.host_calls.follow(func, args, kwargs, result)

    def _judge_error(self, error: Exception, arguments: list[Any], was_refused: bool) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            # The host, or a GPU that stands in for the chip, can run out too.
            if str(error).startswith("NPU out of memory. Tried to allocate"):
                self.record(Breach(OUT_OF_MEMORY, OUT_OF_MEMORY.what, arguments))
        elif not (is_judged() and (id := rule_for(error))):
            return
        elif id == "operator-arguments":
            if not was_refused:  # a rule of its own has a better fix
                report(id, str(error), arguments)
        elif id not in ON_ANY_DEVICE or any(map(_is_npu, tree_leaves(arguments))):
            report(id, arguments=arguments)

    def _judge_kernel(self, schema: torch.FunctionSchema, arguments: list[Any]) -> bool:
        name = schema.name
        if not falls_back(name, schema.overload_name):
            return False
        # With a kernel for the whole function, the chip never runs the parts that we do.
        if base_name(self.name) not in aten_kernels() and is_judged():
            what = f"{name} has no NPU kernel, so it runs on the CPU after a copy"
            report("cpu-fallback", what, arguments)
        return True


def _is_npu(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


keep_untraced(Watcher.__torch_function__, with_callees=True)
