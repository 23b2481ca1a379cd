"""Sees the host use pinned memory, through tensors and through the arrays that `numpy()` gives."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torch_npu._check.ordering.memory import READS, WRITES, Role, part_of
from torch_npu._check.ordering.races import Races
from torch_npu._chip.tensors import is_traced, tensors_in
from torch_npu._runtime import trace
from torch_npu._runtime.trace import Part
from torch_npu._runtime.untraced import keep_untraced

# Any other function that returns no tensor is taken to ask for metadata.
_READS_VALUES = frozenset(
    """tolist item equal allclose is_nonzero __array__ __bool__ __complex__ __contains__ __float__
    __format__ __index__ __int__ __repr__""".split()  # noqa: SIM905
)
_WRITES_VALUES = frozenset(
    f"__{name}__"
    for name in "setitem iadd isub imul idiv itruediv iand ior ixor".split()  # noqa: SIM905
)
_ARRAY_READS = """tolist item tobytes astype copy flatten argmax argmin argsort nonzero repeat take
    __bool__ __float__ __int__ __index__ __contains__ __iter__ __repr__ __str__ __reduce_ex__
    __deepcopy__ __copy__"""
_ARRAY_METADATA = (
    np.shape,
    np.ndim,
    np.size,
    np.shares_memory,
    np.may_share_memory,
    np.result_type,
)


class HostCalls(TorchFunctionMode):
    def __init__(self, races: Races) -> None:
        super().__init__()
        self.races = races

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **kwargs) if kwargs else func(*args)
        if torch.compiler.is_dynamo_compiling():
            return result
        return self.follow(func, args, kwargs or {}, result)

    def follow(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        """Judges a call that has been made, and returns what its caller should get."""
        if func is Tensor.numpy:
            return self._watch(result, args[0])
        if self.races.pinned:
            with torch._C.DisableTorchFunction():
                self._judge(getattr(func, "__name__", ""), args, kwargs, result)
        return result

    def _watch(self, array: np.ndarray, tensor: Tensor) -> np.ndarray:
        with torch._C.DisableTorchFunction():
            if _storage_of(tensor) is None or not tensor.is_pinned():
                return array
            watched = array.view(PinnedArray)
            storage = tensor.untyped_storage()
            watched._owner = self.races, storage._cdata, storage.data_ptr()
            return watched

    def _judge(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        tensors = tensors_in((*args, *kwargs.values()))
        pending = [tensor for tensor in tensors if _storage_of(tensor) in self.races.pinned]
        results = tensors_in([result])
        if not pending or not all(tensor.is_cpu for tensor in (*tensors, *results)):
            return  # what involves the device is in the trace
        in_place = name in _WRITES_VALUES or (name.endswith("_") and not name.endswith("__"))
        if name.endswith("_like") or name.startswith(("new_", "resize", "requires_", "detach")):
            return
        written = tensors_in([args[0] if in_place else kwargs.get("out")])
        for tensor in pending:
            storage = tensor.untyped_storage()._cdata
            if any(tensor is target for target in written):
                # Only some of it, unless the index is one of which a view can be taken.
                target = tensor[args[1]] if name == "__setitem__" else tensor
                if _storage_of(target) == storage:
                    _use(self.races, storage, part_of(target), WRITES, name)
            elif written or name in _READS_VALUES or {*map(_storage_of, results)} - {storage}:
                role = Role(False, is_indexed=name in ("__getitem__", "index_select", "gather"))
                _use(self.races, storage, part_of(tensor), role, name)


keep_untraced(HostCalls.__torch_function__, with_callees=True)


def _storage_of(tensor: Tensor) -> int | None:
    is_plain = tensor.is_cpu and tensor.layout == torch.strided and not is_traced(tensor)
    return tensor.untyped_storage()._cdata if is_plain else None


def _use(races: Races, storage: int, part: Part, role: Role, name: str) -> None:
    if 0 not in part[2]:
        with trace.up_to_date():
            races.host_uses(storage, part, role, name.strip("_") + "()")


class PinnedArray(np.ndarray):
    """A view of pinned memory. Making it reads nothing, so a wait may still follow."""

    #: Who judges its uses, and its storage's number and address.
    _owner: tuple[Races, int, int] | None = None

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, PinnedArray) and np.may_share_memory(_plain(self), _plain(source)):
            self._owner = source._owner

    def _note(self, role: Role, name: str) -> None:
        if self._owner is None or self._owner[1] not in self._owner[0].pinned:
            return
        races, storage, start = self._owner
        offset = self.__array_interface__["data"][0] - start
        # In bytes, since NumPy's offsets and strides need not be whole elements.
        part = 1, offset, (*self.shape, self.itemsize), (*self.strides, 1)
        _use(races, storage, part, role, name)

    def _note_item(self, index: Any, role: Role, name: str) -> None:
        index = index if isinstance(index, tuple) else (index,)
        if all(
            item is None or item is ... or isinstance(item, int | np.integer | slice)
            for item in index
        ):
            whole = index if any(item is ... for item in index) else (*index, ...)
            np.ndarray.__getitem__(self, whole)._note(role, name)  # type: ignore[attr-defined]
        else:
            self._note(role._replace(is_indexed=True), name)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        if isinstance(item, PinnedArray) and item._owner:
            return item
        self._note_item(index, READS, "getitem")
        return _plain(item)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._note_item(index, WRITES, "setitem")
        _note_all([value], READS, "setitem")
        _plain(self)[index] = value

    def fill(self, value: Any) -> None:
        self._note(WRITES, "fill")
        super().fill(value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *args: Any, **kwargs: Any) -> Any:
        return _call(getattr(ufunc, method), ufunc.__name__, args, kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func in _ARRAY_METADATA or func.__name__.endswith("_like"):
            return func(*_plain(args), **{key: _plain(value) for key, value in kwargs.items()})
        return _call(func, func.__name__, args, kwargs)


def _call(function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    result = function(*_plain(args), **{key: _plain(value) for key, value in kwargs.items()})
    out = args[0] if function is np.copyto else kwargs.get("out")
    _note_all([out], WRITES, name)
    for array in _arrays([*args, *kwargs.values()]):
        views = [
            item
            for item in _arrays([result], np.ndarray)
            if np.may_share_memory(item, _plain(array))
        ]
        if not views and not any(array is written for written in _arrays([out])):
            array._note(READS, name)
    # So that `array += 1` stays watched.
    targets = _arrays([kwargs.get("out")])
    return targets[0] if len(targets) == 1 and isinstance(result, np.ndarray) else result


def _arrays(values: Iterable[Any], kind: type = PinnedArray) -> list[Any]:
    lists = (value if isinstance(value, list | tuple) else (value,) for value in values)
    return [item for items in lists for item in items if isinstance(item, kind)]


def _note_all(values: Iterable[Any], role: Role, name: str) -> None:
    for array in _arrays(values):
        array._note(role, name)


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return np.asarray(value) if isinstance(value, PinnedArray) else value


def _reading(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(np.ndarray, name))
    def method(self: PinnedArray, *args: Any, **kwargs: Any) -> Any:
        self._note(READS, name)
        return getattr(_plain(self), name)(*args, **kwargs)

    return method


for _name in _ARRAY_READS.split():
    setattr(PinnedArray, _name, _reading(_name))
