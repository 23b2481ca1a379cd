"""Sees each call that the program makes, for the rules that would slow an ordinary run."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torch_npu._check.format_flow import FOLLOWERS
from torch_npu._check.locations import ForwardLines
from torch_npu._chip import verdicts
from torch_npu._chip.rules.aten import PRODUCTS, has_sparse
from torch_npu._chip.rules.errors import ON_ANY_DEVICE, rule_for
from torch_npu._chip.rules.fallbacks import falls_back
from torch_npu._chip.scope import is_judged
from torch_npu._chip.tables import aten_kernels, base_name
from torch_npu._chip.tensors import tensors_in
from torch_npu._chip.verdicts import judge, report
from torch_npu._runtime.observers import set_observer
from torch_npu._runtime.untraced import keep_untraced

_next_node = torch.autograd._get_sequence_nr


class Watcher(TorchFunctionMode):
    """A function mode is off while it handles a call, so it never sees a function's insides."""

    def __init__(self, forward_lines: ForwardLines, on_call: Callable[[], None]) -> None:
        super().__init__()
        self.forward_lines, self.on_call = forward_lines, on_call
        self.name = ""
        self.computed = False
        self.refusals = 0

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
        name = getattr(func, "__name__", "")
        self.name, self.computed, self.refusals = name, False, verdicts.refusals
        first_node = _next_node()
        try:
            result = func(*args, **kwargs)
        except (RuntimeError, IndexError) as error:
            self._judge_error(error, [*args, *kwargs.values()])
            raise
        if _next_node() != first_node:
            self.forward_lines.note(first_node, _next_node())
        if self.computed and name in FOLLOWERS:
            FOLLOWERS[name](result, *args, **kwargs)
        call = {"function": func, "args": [*args, *kwargs.values()], "result": result}
        judge("python::call", call | {"computed": self.computed})
        self.on_call()
        return result

    def _judge_error(self, error: Exception, arguments: list[Any]) -> None:
        if not (is_judged() and (id := rule_for(error))):
            return
        if id == "operator-arguments":
            if verdicts.refusals == self.refusals:  # a rule of its own has a better fix
                report(id, str(error), arguments)
        elif id not in ON_ANY_DEVICE or self.computed or any(map(_is_npu, tensors_in(arguments))):
            report(id, arguments=arguments)

    def _judge_kernel(self, schema: torch.FunctionSchema, arguments: list[Any]) -> None:
        name = schema.name
        self.computed |= name != "aten::_local_scalar_dense"
        if name in PRODUCTS and has_sparse(arguments) and is_judged():
            report("sparse-compute", arguments=arguments)
        if not falls_back(name, schema.overload_name):
            return
        # With a kernel for the whole function, the chip never runs the parts that we do.
        if base_name(self.name) not in aten_kernels() and is_judged():
            what = f"{name} has no NPU kernel, so it runs on the CPU after a copy"
            report("cpu-fallback", what, arguments)


def _is_npu(tensor: torch.Tensor) -> bool:
    return tensor.device.type == "npu"


keep_untraced(Watcher.__torch_function__, with_callees=True)
