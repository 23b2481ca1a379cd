"""Records operators against the memory that they use.

A chip records kernels without running them. Here they must run, so that Python sees shapes and
errors; `finish` then puts back what they overwrote.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import DispatchKey, Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_npu._chip.declaration import RULES
from torch_npu._chip.scope import is_judged, unjudged
from torch_npu._chip.verdicts import holds, report
from torch_npu._runtime import trace
from torch_npu._runtime.native import core
from torch_npu.npu._capture_checks import CaptureChecks
from torch_npu.npu._device_graphs import with_device_graphs
from torch_npu.npu._host_reads import reads_values
from torch_npu.npu._replay import (
    AnyStep,
    FlagStep,
    Replay,
    Slot,
    Step,
    View,
    slot_of,
    tensors_among,
)
from torch_npu.npu.devices import refuse_in_capture
from torch_npu.utils.storage import bytes_of

# A chip has kernels for these, whatever stands in for them here.
_KERNEL_NAMESPACES = ("aten", "npu", "atb", "c10d", "_c10d_functional")


class Tape(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, checks: CaptureChecks) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Step | FlagStep] = []
        self._joined: Sequence[AnyStep] = self.steps
        self.checks = checks
        #: Where the open task group began, and where the last one ended.
        self.group_start: int | None = None
        self.group_end = 0
        #: Storages that the program can reach. Replay reads and writes these very ones.
        self._kept: dict[Slot, Tensor] = {}
        self._born: dict[Slot, StorageWeakRef] = {}
        self._last_step: dict[Slot, Step] = {}
        self._overwritten: dict[Slot, Tensor] = {}
        self._custom_calls: list[_CustomCall] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, HigherOrderOperator):
            with self:
                return _run_body(op, args, kwargs)
        # In inference mode these arrive whole, and those like `to` may be a view or a copy.
        if (key := _composite_kernel(op)) is not None:
            with self:
                return op._op_dk(key, *args, **kwargs)
        arguments = by_name(op, args, kwargs)
        inputs = tensors_among(arguments)
        devices = [arguments.get("device"), *(tensor.device for tensor in inputs)]
        device = next((d for d in devices if getattr(d, "type", None) == "npu"), None)
        if (
            device
            and op is torch.ops.aten.lift_fresh.default
            and slot_of(args[0]) not in self._born
        ):
            self.checks.judge_new_tensor(args[0])  # torch.tensor hides its copy from modes
        if device is None or _is_view(op):
            return op(*args, **kwargs)
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in inputs):
            raise NotImplementedError(f"NPUGraph captures only dense tensors, but {op} got another")
        if reads_values(op._schema.name, arguments):
            self._refuse(f"{op}, which reads a tensor's values,")
        elif not _has_python_kernel(op):
            self.checks.judge_operator(op, arguments, device)

        written = list(_written(op, arguments))
        for tensor in written:
            self._back_up(tensor)
        step = Step(op, {name: self._record(value) for name, value in arguments.items()})
        older = len(self._born)
        if _has_python_kernel(op):
            results, is_recorded = self._look_inside(op, args, kwargs)
            if is_recorded:
                return results
        else:
            results = op(*args, **kwargs)

        born_inside = list(self._born)[older:] if len(self._born) > older else ()
        for place, result in enumerate(tensors_among(results)):
            slot = slot_of(result)
            if slot in born_inside or (slot not in self._born and slot not in self._kept):
                self._born.setdefault(slot, StorageWeakRef(result.untyped_storage()))
                step.new_results[place] = View.of(result)
        if written or step.new_results or not op._schema.returns:
            self.steps.append(step)
            self._last_step.update((slot_of(t), step) for t in (*inputs, *tensors_among(results)))
        return results

    def _look_inside(self, op: OpOverload, args: Any, kwargs: Any) -> tuple[Any, bool]:
        """Run a custom operator, and say whether the steps that it left can stand for it."""
        first, call = len(self.steps), _CustomCall()
        self._custom_calls.append(call)
        try:
            with self, call:
                results = op.redispatch(
                    torch._C.DispatchKeySet(DispatchKey.PrivateUse1), *args, **kwargs
                )
        finally:
            self._custom_calls.pop()
        if call.is_seen_whole or self.group_end > first:
            return results, True
        del self.steps[first:]
        return results, False

    def _refuse(self, what: str) -> None:
        if not self._custom_calls:
            refuse_in_capture(what)
        # Programs have relied on this working here, so the replay runs the operator's Python.
        report("capture-host-wait", f"{what} during graph capture")
        self._custom_calls[-1].is_seen_whole = False

    def _back_up(self, tensor: Tensor) -> None:
        slot = slot_of(tensor)
        if slot not in self._born and slot not in self._overwritten:
            with trace.muted(), unjudged:  # on the host, since a chip would need no room for it
                self._overwritten[slot] = bytes_of(tensor.untyped_storage()).cpu()

    def _record(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._record(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        if value.is_cpu and value.dim() == 0 and not value.is_pinned():
            return value.clone()  # a chip's kernel takes it by value
        if slot_of(value) not in self._born:
            self._kept.setdefault(slot_of(value), value.data)
        return View.of(value)

    @unjudged
    @trace.muted()
    def finish(self) -> None:
        """Undo the writes, and sort the new storages into results and temporaries."""
        for slot, before in self._overwritten.items():
            bytes_of(self._kept[slot].untyped_storage())[: len(before)].copy_(before)
        for slot, reference in self._born.items():
            storage = torch.UntypedStorage._new_with_weak_ptr(reference.cdata)
            if storage is None:
                self._last_step[slot].last_uses.append(slot)
            else:
                self._kept[slot] = bytes_of(storage)
        self._overwritten.clear()

    @unjudged
    @trace.muted()
    def prepare_replays(self) -> None:
        self._joined = with_device_graphs(self.steps, self._kept)

    def replay(self) -> None:
        if holds(RULES["replay-freed-input"]) and is_judged():
            self._judge_inputs()
        # The checks of streams must see each operator.
        Replay(self.steps if core().is_traced() else self._joined, self._kept).start()

    def _judge_inputs(self) -> None:
        """A chip's graph holds only addresses, so what the tape alone keeps alive is gone there."""
        with torch._C.DisableTorchFunction():
            inputs = (slot for slot in self._kept if slot not in self._born)
            freed = {slot for slot in inputs if _is_last_of_its_memory(self._kept[slot])}
        for step in self.steps if freed else ():
            # An update may have given the step another tensor since.
            for view in tree_leaves(step.arguments) if isinstance(step, Step) else ():
                if isinstance(view, View) and view.slot in freed:
                    what = f"a replay runs {step.op} on a tensor that was freed after the capture"
                    return report("replay-freed-input", what, [self._kept[view.slot]])


class _CustomCall(TorchFunctionMode):
    """Notices a custom operator that takes an address, for a kernel that no tape can see."""

    is_seen_whole = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.data_ptr, Tensor.__dlpack__):
            self.is_seen_whole = False
        return func(*args, **(kwargs or {}))


def by_name(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return {a.name: value for a, value in zip(op._schema.arguments, args, strict=False)} | kwargs


def _run_body(op: HigherOrderOperator, args: Any, kwargs: Any) -> Any:
    # The kernels of these two refuse to run under a mode.
    if op.name() == "cond":
        condition, if_true, if_false, operands = args
        return (if_true if condition else if_false)(*operands)
    if op.name() == "invoke_subgraph":
        body, _, *operands = args
        return body(operands) if getattr(body, "_boxed_call", False) else body(*operands)
    if DispatchKey.CompositeExplicitAutograd not in op.py_kernels:
        raise NotImplementedError(f"NPUGraph cannot capture the higher-order operator {op}")
    return op.py_kernels[DispatchKey.CompositeExplicitAutograd](*args, **kwargs)


def _is_last_of_its_memory(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()  # which is the second user
    users = torch._C._storage_Use_Count(storage._cdata)
    return users <= 2 and tensor.device.type == "npu" and storage.nbytes() > 0


def _has_kernel(op: OpOverload, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def _composite_kernel(op: OpOverload) -> DispatchKey | None:
    """Where to run an operator that only calls others, so that those are recorded."""
    if op.namespace == "prim":  # these ask for metadata, and the dispatcher does not know them
        return None
    if not _has_kernel(op, "CompositeImplicitAutograd"):
        return None
    if not _has_kernel(op, "PrivateUse1"):
        return DispatchKey.CompositeImplicitAutograd
    return DispatchKey.PrivateUse1 if op.is_view else None


def _has_python_kernel(op: OpOverload) -> bool:
    if op.namespace in _KERNEL_NAMESPACES:
        return False
    key = "PrivateUse1" if _has_kernel(op, "PrivateUse1") else "CompositeExplicitAutograd"
    return f"{op.name().replace('::', '/')}/{key}" in torch.library._impls


def _is_view(op: OpOverload) -> bool:
    resizes = op._opname.startswith("resize")
    return op.is_view or (torch.Tag.inplace_view in op.tags and not resizes)


def _written(op: OpOverload, arguments: dict[str, Any]) -> Iterator[Tensor]:
    # The schemas of collectives and of batch norm do not say what they write to.
    for argument in op._schema.arguments:
        if argument.is_write or op.namespace == "c10d" or argument.name.startswith("running_"):
            yield from tensors_among(arguments.get(argument.name))
