"""Triton's operations as C++. Its own Python has already promoted and broadcast the operands."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps

from torch_npu._stand_ins.triton.arithmetic import tensor_of
from torch_npu._stand_ins.triton.compiler.program import (
    Index,
    Program,
    Value,
    element,
    type_name,
    value_of,
)

_FORMULAS = {
    "add fadd": "{} + {}",
    "sub fsub": "{} - {}",
    "mul fmul": "{} * {}",
    "fdiv precise_divf": "{} / {}",
    "sdiv udiv": "quotient({}, {})",
    "srem urem": "modulo({}, {})",
    "frem": "__builtin_fmod({}, {})",
    "fneg": "-{}",
    "fma": "{} * {} + {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shl": "shifted_left({}, {})",
    "lshr ashr": "shifted_right({}, {})",
    "umulhi": "high_half({}, {})",
    "minsi minui minnumf": "least({}, {})",
    "maxsi maxui maxnumf": "greatest({}, {})",
    "minimumf": "least_or_nan({}, {})",
    "maximumf": "greatest_or_nan({}, {})",
    "iabs": "{0} < 0 ? -{0} : {0}",
    "fabs": "__builtin_fabs({})",
}
_FUNCTIONS = ("ceil", "cos", "erf", "exp", "exp2", "floor", "log", "log2", "rsqrt", "sin", "sqrt")
_COMPARISONS = {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NE": "!="}
_CASTS = ("si_to_fp", "ui_to_fp", "fp_to_si", "fp_to_ui", "fp_ext", "fp_trunc", "int_cast")


class Emitter(InterpreterBuilder):  # type: ignore[misc]
    """What it inherits asks a handle for its `data`, which fails, so the kernel is interpreted."""

    program: Program

    def function(self, name: str, dtype: Any, *operands: Any) -> Value:
        """One of C's mathematical functions."""
        call = "1 / __builtin_sqrt" if name == "rsqrt" else f"__builtin_{name}"
        arguments = ", ".join(["double({})"] * len(operands))
        return self.program.apply(f"{call}({arguments})", dtype, *operands, now=True)

    def create_precise_sqrt(self, x: Any) -> Value:
        return self.function("sqrt", x.dtype, x)

    def create_get_program_id(self, axis: int) -> Value:
        return Value(tl.int32, (), lambda _: f"id[{axis}]")

    def create_get_num_programs(self, axis: int) -> Value:
        return Value(tl.int32, (), lambda _: f"grid[{axis}]")

    def create_select(self, condition: Any, x: Any, y: Any) -> Value:
        return self.program.apply("{} ? {} : {}", y.dtype, condition, x, y)

    def create_clampf(self, x: Any, low: Any, high: Any, nans: Any) -> Value:
        kind = "" if nans == ir.PROPAGATE_NAN.NONE else "_or_nan"
        return self.program.apply(
            f"least{kind}(greatest{kind}({{}}, {{}}), {{}})", x.dtype, x, low, high
        )

    def create_bitcast(self, x: Any, to: Any) -> Value:
        return self.program.apply(f"bits_as<{type_name(to.scalar)}>({{}})", to.scalar, x)

    create_int_to_ptr = create_ptr_to_int = create_bitcast

    def create_addptr(self, pointer: Any, offset: Any) -> Value:
        size = f"int64(sizeof({type_name(pointer.dtype.element_ty)}))"
        return self.program.apply(f"{{}} + {size} * int64({{}})", pointer.dtype, pointer, offset)

    def create_load(self, pointer: Any, *hints: Any) -> Value:
        return self.create_masked_load(pointer, self.get_int1(True), None)

    def create_masked_load(self, pointer: Any, mask: Any, other: Any, *hints: Any) -> Value:
        dtype = pointer.dtype.element_ty
        other = self.get_null_value(dtype) if other is None else other
        formula = f"{{}} ? *({type_name(dtype)}*){{}} : {{}}"
        return self.program.apply(formula, dtype, mask, pointer, other, now=True)

    def create_store(self, pointer: Any, x: Any, *hints: Any) -> None:
        self.create_masked_store(pointer, x, self.get_int1(True))

    def create_masked_store(self, pointer: Any, x: Any, mask: Any, *hints: Any) -> None:
        with self.program.each(pointer.shape) as index:
            where, what, wanted = (element(value_of(one), index) for one in (pointer, x, mask))
            self.program.emit(f"if ({wanted}) *({type_name(x.dtype)}*){where} = {what};")

    def create_print(self, *_: Any) -> None:
        raise NotImplementedError("device_print")

    def create_make_range(self, _: Any, start: int, end: int) -> Value:
        return Value(tl.int32, (end - start,), lambda index: f"({start} + {index[0]})")

    def create_broadcast(self, x: Any, shape: Sequence[int]) -> Value:
        return Value(x.dtype, tuple(map(int, shape)), lambda index: element(value_of(x), index))

    def create_splat(self, to: Any, x: Any) -> Value:
        return self.create_broadcast(x, to.shape)

    def create_unsplat(self, x: Value) -> Value:
        return _reshaped(x, ())

    def create_expand_dims(self, x: Value, axis: int) -> Value:
        shape = (*x.shape[:axis], 1, *x.shape[axis:])
        return Value(x.dtype, shape, lambda index: x.at([*index[:axis], *index[axis + 1 :]]))

    def create_reshape(self, x: Value, shape: Sequence[int], may_reorder: bool) -> Value:
        return _reshaped(x, tuple(map(int, shape)))

    def create_trans(self, x: Value, order: Sequence[int]) -> Value:
        places = [list(order).index(axis) for axis in range(len(order))]
        shape = tuple(x.shape[axis] for axis in order)
        return Value(x.dtype, shape, lambda index: x.at([index[place] for place in places]))

    def create_join(self, x: Value, y: Value) -> Value:
        def at(index: Index) -> str:
            return f"({index[-1]} ? {y.at(index[:-1])} : {x.at(index[:-1])})"

        return Value(x.dtype, (*x.shape, 2), at)

    def create_split(self, x: Value) -> tuple[Value, Value]:
        first = Value(x.dtype, x.shape[:-1], lambda index: x.at([*index, "0"]))
        return first, Value(x.dtype, x.shape[:-1], lambda index: x.at([*index, "1"]))

    def create_gather(self, x: Value, places: Value, axis: int) -> Value:
        def at(index: Index) -> str:
            # Triton leaves a place outside the block undefined, but it must not crash the host.
            place = f"least<uint64>({places.at(index)}, {x.shape[axis] - 1})"
            return x.at([*index[:axis], place, *index[axis + 1 :]])

        return self.program.stored(Value(x.dtype, places.shape, at))

    def fold(self, operation: Any, inputs: Any) -> Any:
        """A reduction, pair by pair so that rounding errors stay small, or a scan."""
        if not isinstance(inputs, tuple):
            return self.fold(operation, (inputs,))[0]
        program, blocks = self.program, [x.handle for x in inputs]
        rank, is_reduction = len(blocks[0].shape), isinstance(operation, ReduceOps)
        axis = tl.core._unwrap_if_constexpr(operation.axis)
        if axis is None:
            blocks = [_reshaped(x, (math.prod(x.shape),)) for x in blocks]
        shape = blocks[0].shape
        along = range(len(shape))[axis or 0]
        length, others = shape[along], (*shape[:along], *shape[along + 1 :])
        wide = [tl.float32 if x.dtype.name in ("bf16", "fp16") else x.dtype for x in blocks]
        work = [program.stored(Value(t, shape, x.at)) for t, x in zip(wide, blocks, strict=True)]

        def items(index: Index, place: str) -> list[Value]:
            full = [*index[:along], place, *index[along:]]
            return [Value(x.dtype, (), lambda _, x=x: x.at(full)) for x in work]  # type: ignore[misc]

        def combine(index: Index, left: str, right: str, into: str) -> None:
            operands = map(program.stored, items(index, left) + items(index, right))
            results = operation.combine_fn(*(tensor_of(x, ()) for x in operands))
            results = [results] if isinstance(results, tl.tensor) else results
            for item, result in zip(items(index, into), results, strict=True):
                program.assign(item, value_of(result.handle))

        with program.each(others) as index:
            if is_reduction:
                pairs = f"for (int i = 0; i + gap < {length}; i += 2 * gap)"
                with program.block(f"for (int gap = 1; gap < {length}; gap *= 2) {pairs}"):
                    combine(index, "i", "i + gap", into="i")
            else:
                with program.block(f"for (int i = 1; i < {length}; ++i)"):
                    backward = (f"{length} - i", f"{length - 1} - i")
                    before, this = backward if operation.reverse else ("i - 1", "i")
                    combine(index, before, this, into=this)

        if is_reduction:
            work = [
                Value(x.dtype, others, lambda i, x=x: x.at([*i[:along], "0", *i[along:]]))  # type: ignore[misc]
                for x in work
            ]
            if operation.keep_dims:
                kept = (1,) * rank if axis is None else (*shape[:along], 1, *shape[along + 1 :])
                work = [_reshaped(x, kept) for x in work]
        results = [program.apply("{}", x.dtype, y) for x, y in zip(blocks, work, strict=True)]
        return tuple(tensor_of(result, result.shape) for result in results)


def _reshaped(x: Value, shape: tuple[int, ...]) -> Value:
    def strides(sizes: tuple[int, ...]) -> list[int]:
        return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]

    def at(index: Index) -> str:
        flat = " + ".join(map("({}) * {}".format, index, strides(shape))) or "0"
        return x.at(list(map(f"({flat}) / {{}} % {{}}".format, strides(x.shape), x.shape)))

    return Value(x.dtype, shape, at)


def _formula(text: str, dtype: Any = None) -> Callable[..., Value]:
    return lambda self, *operands: self.program.apply(text, dtype or operands[0].dtype, *operands)


def _function(name: str) -> Callable[..., Value]:
    return lambda self, x: self.function(name, x.dtype, x)


def _cast(self: Emitter, x: Any, to: Any, *signedness: bool) -> Value:
    return self.program.apply("{}", to.scalar, x)


_OPERATIONS = {
    **{name: _formula(text) for names, text in _FORMULAS.items() for name in names.split()},
    **{name: _function(name) for name in _FUNCTIONS},
    **{
        kind + relation: _formula(f"{{}} {sign} {{}}", tl.int1)
        for kind in ("icmp", "icmpS", "icmpU", "fcmpO", "fcmpU")
        for relation, sign in _COMPARISONS.items()
    },
    **dict.fromkeys(_CASTS, _cast),
}
for _name, _operation in _OPERATIONS.items():
    setattr(Emitter, f"create_{_name}", _operation)
