"""Records operators against the memory that they use, and runs them again on that memory.

A chip records kernels without running them. Here they must run, so that Python sees shapes and
errors; `finish` then puts back what they overwrote.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import DispatchKey, Tensor
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_npu._chip.scope import unjudged
from torch_npu.npu._host_reads import waits_for_device
from torch_npu.npu.devices import refuse_in_capture
from torch_npu.utils.storage import bytes_of

#: Names a storage. While a weak reference to that exists, no other storage can get its number.
Slot = int


def _slot(tensor: Tensor) -> Slot:
    return tensor.untyped_storage()._cdata


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


@dataclasses.dataclass(frozen=True)
class View:
    """A tensor argument: where it lies in a storage, without keeping that alive."""

    slot: Slot
    dtype: torch.dtype
    geometry: tuple[torch.Size, tuple[int, ...], int]
    is_conj: bool
    is_neg: bool

    @classmethod
    def of(cls, tensor: Tensor) -> "View":
        geometry = tensor.shape, tensor.stride(), int(tensor.storage_offset())
        return cls(_slot(tensor), tensor.dtype, geometry, tensor.is_conj(), tensor.is_neg())

    def on(self, base: Tensor) -> Tensor:
        if base.dtype != self.dtype:
            base = base.new_empty(0, dtype=self.dtype).set_(base.untyped_storage())
        view = base.as_strided(*self.geometry)
        view = view.conj() if self.is_conj != view.is_conj() else view
        return torch._neg_view(view) if self.is_neg != view.is_neg() else view


@dataclasses.dataclass
class Step:
    op: OpOverload
    arguments: dict[str, Any]
    #: The results that had new memory, by their place among the results.
    new_results: dict[int, View]
    #: The storages that no later step needs.
    last_uses: list[Slot] = dataclasses.field(default_factory=list)


class Tape(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Step] = []
        #: Storages that the program can reach. Replay reads and writes these very ones.
        self._kept: dict[Slot, Tensor] = {}
        self._born: dict[Slot, StorageWeakRef] = {}
        self._last_step: dict[Slot, Step] = {}
        self._overwritten: dict[Slot, Tensor] = {}

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        schema, kwargs = op._schema, kwargs or {}
        # In inference mode these arrive whole, and those like `to` may be a view or a copy.
        if (key := _composite_kernel(op)) is not None:
            with self:
                return op._op_dk(key, *args, **kwargs)
        arguments = {a.name: v for a, v in zip(schema.arguments, args, strict=False)} | kwargs
        inputs = _tensors(arguments)
        devices = [arguments.get("device"), *(tensor.device for tensor in inputs)]
        if not any(getattr(device, "type", None) == "npu" for device in devices) or _is_view(op):
            return op(*args, **kwargs)
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in inputs):
            raise NotImplementedError(f"NPUGraph captures only dense tensors, but {op} got another")
        if waits_for_device(schema, arguments):
            refuse_in_capture(f"{op}, which reads a tensor's values,")

        written = list(_written(op, arguments))
        for tensor in written:
            if _slot(tensor) not in self._born and _slot(tensor) not in self._overwritten:
                # On the host, since a chip would need no room for it.
                self._overwritten[_slot(tensor)] = bytes_of(tensor.untyped_storage()).cpu()
        step = Step(op, {name: self._record(value) for name, value in arguments.items()}, {})
        results = op(*args, **kwargs)

        for place, result in enumerate(_tensors(results)):
            if _slot(result) not in self._born and _slot(result) not in self._kept:
                self._born[_slot(result)] = StorageWeakRef(result.untyped_storage())
                step.new_results[place] = View.of(result)
        if written or step.new_results or not schema.returns:
            self.steps.append(step)
            self._last_step.update((_slot(t), step) for t in (*inputs, *_tensors(results)))
        return results

    def _record(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._record(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        if value.is_cpu and value.dim() == 0 and not value.is_pinned():
            return value.clone()  # a chip's kernel takes it by value
        if _slot(value) not in self._born:
            self._kept.setdefault(_slot(value), value.data)
        return View.of(value)

    @unjudged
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
    def replay(self) -> None:
        memory = dict(self._kept)

        def resolve(value: Any) -> Any:
            if isinstance(value, View):
                return value.on(memory[value.slot])
            return [resolve(item) for item in value] if isinstance(value, list) else value

        with torch.inference_mode(), torch._C._DisableAutocast():
            for step in self.steps:
                results = step.op(**{name: resolve(v) for name, v in step.arguments.items()})
                _wait_for_collective(results)
                tensors = [results] if isinstance(results, Tensor) else _tensors(results)
                for place, view in step.new_results.items():
                    if view.slot in self._kept:
                        view.on(memory[view.slot]).copy_(tensors[place])
                    else:
                        memory[view.slot] = tensors[place]
                for slot in step.last_uses:
                    del memory[slot]


def _composite_kernel(op: OpOverload) -> DispatchKey | None:
    """Where to run an operator that only calls others, so that those are recorded."""
    if op.namespace == "prim":  # these ask for metadata, and the dispatcher does not know them
        return None
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    if not has_kernel("CompositeImplicitAutograd"):
        return None
    if not has_kernel("PrivateUse1"):
        return DispatchKey.CompositeImplicitAutograd
    return DispatchKey.PrivateUse1 if op.is_view else None


def _is_view(op: OpOverload) -> bool:
    resizes = op._opname.startswith("resize")
    return op.is_view or (torch.Tag.inplace_view in op.tags and not resizes)


def _written(op: OpOverload, arguments: dict[str, Any]) -> Iterator[Tensor]:
    # The schemas of collectives and of batch norm do not say what they write to.
    for argument in op._schema.arguments:
        if argument.is_write or op.namespace == "c10d" or argument.name.startswith("running_"):
            yield from _tensors(arguments.get(argument.name))


def _wait_for_collective(results: Any) -> None:
    work = results[-1] if isinstance(results, tuple) else results
    if isinstance(work, torch.ScriptObject):
        torch.distributed.Work.unbox(work).wait()
