"""The C++ text of one kernel, and the values that it computes."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Index = Sequence[str]
Lines = list["str | Lines"]

_TYPES = {"int1": "bool", "fp16": "_Float16", "bf16": "bfloat16", "fp32": "float", "fp64": "double"}
#: A longer formula gets an array, since each use of a formula repeats its text.
_LONGEST_FORMULA = 300


@dataclasses.dataclass(frozen=True)
class Value:
    """A scalar or a block, as the formula for its element at an index."""

    dtype: Any
    shape: tuple[int, ...]
    at: Callable[[Index], str]

    def set_attr(self, name: str, value: object) -> None:
        """Hints such as `multiple_of` change no result."""


def type_name(dtype: Any) -> str:
    if dtype.is_ptr():
        return "address"
    if dtype.name not in _TYPES and not dtype.is_int():
        raise NotImplementedError(dtype.name)
    return _TYPES.get(dtype.name, dtype.name)


def value_of(handle: Any) -> Value:
    """Constants are the interpreter's own handles."""
    if isinstance(handle, Value):
        return handle
    (bits,) = handle.data.view(f"u{handle.data.itemsize}")
    return Value(handle.dtype, (), lambda _: f"bits_as<{type_name(handle.dtype)}>({bits}ull)")


def element(value: Value, index: Index) -> str:
    """The element that broadcasting puts at an index of a larger block."""
    own = index[len(index) - len(value.shape) :]
    return value.at([i if size > 1 else "0" for i, size in zip(own, value.shape, strict=True)])


class Program:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._declarations: Lines = []
        self._body = self._open = Lines()

    def emit(self, line: str) -> None:
        self._open.append(line)

    @contextlib.contextmanager
    def inside(self, lines: Lines) -> Iterator[Lines]:
        outer, self._open = self._open, lines
        try:
            yield lines
        finally:
            self._open = outer

    def block(self, header: str) -> contextlib.AbstractContextManager[Lines]:
        lines = Lines()
        self._open += [f"{header} {{", lines, "}"]
        return self.inside(lines)

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    @contextlib.contextmanager
    def each(self, shape: Sequence[int]) -> Iterator[list[str]]:
        index = [self.new_name() for _ in shape]
        loops = (f"for (int {i} = 0; {i} < {n}; ++{i})" for i, n in zip(index, shape, strict=True))
        with self.block(" ".join(loops)):
            yield index

    def variable(self, dtype: Any, shape: tuple[int, ...]) -> Value:
        name = self.new_name()

        def at(index: Sequence[object]) -> str:
            return name + "".join(f"[{i}]" for i in index)

        # A block may be larger than the stack. Launches take turns, so they can share it.
        self._declarations.append(f"{'static ' * bool(shape)}{type_name(dtype)} {at(shape)};")
        return Value(dtype, shape, at)

    def assign(self, variable: Value, value: Value) -> Value:
        with self.each(variable.shape) as index:
            self.emit(f"{variable.at(index)} = {type_name(variable.dtype)}({value.at(index)});")
        return variable

    def stored(self, value: Value) -> Value:
        return self.assign(self.variable(value.dtype, value.shape), value)

    def apply(self, formula: str, dtype: Any, *handles: Any, now: bool = False) -> Value:
        """`formula` on each element. Unless `now`, a block's is left to the loops that use it."""
        operands = [value_of(handle) for handle in handles]
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))

        def at(index: Index) -> str:
            return f"({type_name(dtype)})({formula.format(*(element(x, index) for x in operands))})"

        value = Value(dtype, shape, at)
        is_long = len(at(["0"] * len(shape))) > _LONGEST_FORMULA
        return self.stored(value) if now or is_long or not shape else value

    def source(self) -> str:
        def flat(lines: Lines) -> str:
            return "\n".join(line if isinstance(line, str) else flat(line) for line in lines)

        return f"""
static void program(const uint64* arguments, const int* id, const int* grid) {{
{flat(self._declarations)}
{flat(self._body)}
}}

extern "C" [[gnu::visibility("default")]]
void launch(const uint64* arguments, int x, int y, int z) {{
  int id[3], grid[] = {{x, y, z}};
  for (id[0] = 0; id[0] < x; ++id[0])
    for (id[1] = 0; id[1] < y; ++id[1])
      for (id[2] = 0; id[2] < z; ++id[2]) program(arguments, id, grid);
}}
"""
