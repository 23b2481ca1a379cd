"""Runs a kernel on the tensors' own memory, and lets an NPUGraph capture the launch."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten
from triton.runtime import interpreter

from torch_npu._runtime.native import core
from torch_npu._stand_ins.triton import compiler

#: The interpreter keeps the running program's ids in a global.
_one_at_a_time = threading.RLock()
#: The modules for whose functions the running launch has put the language in place.
_prepared: set[str] = set()
_captured: list[Callable[[list[Tensor]], None]] = []
_library = torch.library.Library("npu", "FRAGMENT")


def _launching(run: Callable[..., None]) -> Callable[..., None]:
    def now(executor: Any, args: Any, kwargs: Any) -> None:
        with _one_at_a_time:
            if not triton.knobs.runtime.debug and compiler.launch(executor, args, kwargs):
                return
            _prepared.clear()
            try:
                run(executor, *args, **kwargs)
            finally:
                _prepared.clear()

    def launch(executor: Any, /, *args: Any, **kwargs: Any) -> None:
        if core().is_capturing():
            _as_operator(functools.partial(now, executor), (args, kwargs))
        else:
            now(executor, args, kwargs)

    return launch


def _as_operator(launch: Callable[..., None], arguments: Any) -> None:
    """A capture sees operators only. This one may write to any tensor that it is given."""
    leaves, structure = tree_flatten(arguments)
    tensors = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
    places = list(tensors)
    constants = [None if place in tensors else leaf for place, leaf in enumerate(leaves)]

    def replay(current: list[Tensor]) -> None:
        filled = dict(enumerate(constants)) | dict(zip(places, current, strict=True))
        launch(*tree_unflatten(filled.values(), structure))

    _captured.append(replay)
    torch.ops.npu._triton_launch([tensor.data for tensor in tensors.values()], len(_captured) - 1)


def _calling(call: Callable[..., Any]) -> Callable[..., Any]:
    """The interpreter prepares the language anew for each call, which is most of a call's time."""

    def call_prepared(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function.fn.__module__ in _prepared:
            return function.rewrite()(*args, **kwargs)
        _prepared.add(function.fn.__module__)
        return call(function, *args, **kwargs)

    return call_prepared


def _by_name(look_up: Callable[[Any], Any]) -> Callable[[Any], Any]:
    known: dict[str, Any] = {}

    def remembered(dtype: Any) -> Any:
        name = dtype.scalar.name
        return known[name] if name in known else known.setdefault(name, look_up(dtype))

    return remembered


def install() -> None:
    executor = interpreter.GridExecutor
    # An npu address is a host address. Copies would also break kernels that keep tables of them.
    executor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
    executor._restore_args_dev = lambda *_: None
    executor.__call__ = _launching(executor.__call__)
    interpreter.InterpretedFunction.__call__ = _calling(interpreter.InterpretedFunction.__call__)
    # A table is built at each call of the first. The second's result is used in debug mode only.
    interpreter._get_np_dtype = _by_name(interpreter._get_np_dtype)
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    _library.define("_triton_launch(Tensor(a!)[] tensors, int launch) -> ()")
    _library.impl("_triton_launch", lambda tensors, index: _captured[index](tensors), "PrivateUse1")
