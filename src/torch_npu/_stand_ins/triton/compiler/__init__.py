"""Compiles a kernel to C++, since the interpreter takes tens of microseconds for each operation.

The kernel runs once as in the interpreter, with a builder that writes code instead of computing.
If anything fails in that run, the interpreter takes the kernel, and raises if it is at fault.
"""

import contextlib
import ctypes
import functools
import inspect
import logging
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import mangle_type

from torch_npu._runtime.native.cache import ensure_built
from torch_npu._runtime.native.targets import Target
from torch_npu._stand_ins.triton.arithmetic import tensor_of
from torch_npu._stand_ins.triton.compiler.operations import Emitter
from torch_npu._stand_ins.triton.compiler.program import Program, type_name
from torch_npu._stand_ins.triton.compiler.statements import Call

#: An argument's name, and its type if it comes at each launch or else its value.
Parameter = tuple[str, str | None, Any]

_FLAGS = ("-O1", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing")
_log = logging.getLogger("torch_npu.triton")
_signature = functools.cache(inspect.signature)


def launch(executor: Any, args: Any, kwargs: Any) -> bool:
    """Run the kernel compiled, or say that it cannot be."""
    try:
        known = {name: value for name, value in kwargs.items() if name in executor.arg_names}
        arguments = _bound(executor.fn, args, known)
        parameters, packed = _sorted_out(arguments, executor.constexprs)
        compiled = _compiled(executor.fn, parameters)
    except TypeError:  # wrong arguments, or a constant that has no hash
        return False
    if compiled is None:
        return False
    for hook in getattr(executor, "pre_run_hooks", ()):  # since Triton 3.6
        hook(*args, **known)
    grid = executor.grid(arguments) if callable(executor.grid) else executor.grid
    compiled(packed, *map(int, grid), *[1] * (3 - len(grid)))
    return True


def _bound(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    arguments = _signature(function).bind(*args, **kwargs)
    arguments.apply_defaults()
    return arguments.arguments


def _sorted_out(
    arguments: dict[str, Any], constants: list[str]
) -> tuple[tuple[Parameter, ...], bytes]:
    parameters: list[Parameter] = []
    packed = b""
    for name, value in arguments.items():
        number = value.data_ptr() if hasattr(value, "data_ptr") else value
        if name in constants or not isinstance(number, int | float):
            if isinstance(value, tuple) and name not in constants:
                raise TypeError("a tuple of arguments")
            parameters.append((name, None, (type(value), value)))
        else:
            parameters.append((name, mangle_type(value), None))
            is_float = isinstance(number, float)
            packed += (
                bytes(ctypes.c_float(number)) * 2 if is_float else struct.pack("Q", number % 2**64)
            )
    return tuple(parameters), packed


@functools.cache
def _compiled(rewritten: Any, parameters: tuple[Parameter, ...]) -> Callable[..., None] | None:
    originals = {new: old for old, new in interpreter.InterpretedFunction.rewritten_fn.items()}
    try:
        source = _source(originals[rewritten], parameters)
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "kernel.cpp")).write_text(source)
            unit = Path(__file__).with_name("prelude.h"), file
            library = ensure_built(Target(f"triton.{rewritten.__name__}", (unit,), (), _FLAGS, ()))
    except Exception:
        _log.info("%s is interpreted", rewritten.__name__, exc_info=True)
        return None
    function = ctypes.CDLL(str(library)).launch
    function.argtypes, function.restype = (ctypes.c_char_p, *[ctypes.c_int] * 3), None
    return function


def _source(kernel: Any, parameters: tuple[Parameter, ...]) -> str:
    program = Emitter.program = Program()
    names = {name: constant[1] for name, kind, constant in parameters if kind is None}
    for place, (name, kind, _) in enumerate(one for one in parameters if one[1]):
        dtype = tl.str_to_ty(kind, None)
        text = f"bits_as<{type_name(dtype)}>(arguments[{place}])"
        names[name] = tensor_of(program.apply(text, dtype), ())

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return Call(program, function.fn, _bound(function.fn, args, kwargs), is_kernel=False).run()

    # Triton's language is bound to this very builder for good.
    builder = interpreter.interpreter_builder
    with contextlib.ExitStack() as undo:
        for owner, name, value in (
            (builder, "__class__", Emitter),
            (interpreter.InterpretedFunction, "__call__", call),
            (interpreter.ReduceScanOpInterface, "apply", lambda *args: builder.fold(*args)),
        ):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        Call(program, kernel, names, is_kernel=True).run()
    return program.source()
