"""Runs a kernel's Python once. Branches and loops on values that are not yet known become C++'s."""

import ast
import functools
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import interpreter_semantic as semantic

from torch_npu._stand_ins.triton.arithmetic import tensor_of
from torch_npu._stand_ins.triton.compiler.program import Program, Value, value_of

Names = dict[str, Any]


class _Return(Exception):
    pass


def _is_unknown(value: Any) -> bool:
    return isinstance(value, tl.tensor) and isinstance(value.handle, Value)


def _truth(tensor: Any) -> bool:
    if not _is_unknown(tensor):
        return bool(tensor.handle)
    # Triton writes `if other` for `other is not None`. Anyone else wants the value.
    if sys._getframe(1).f_globals["__name__"] != "triton.language.semantic":
        raise NotImplementedError("the truth of a value that is not yet known")
    return True


def _for_a_person(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("print or breakpoint")


def _extreme(of_numbers: Callable[..., Any], name: str) -> Callable[..., Any]:
    def extreme(*operands: Any) -> Any:
        if any(map(_is_unknown, operands)):
            return functools.reduce(getattr(tl, name), operands)
        return of_numbers(*operands)

    return extreme


_BUILTINS = {
    "min": _extreme(min, "minimum"),
    "max": _extreme(max, "maximum"),
    "print": _for_a_person,
    "breakpoint": _for_a_person,
}


class _Conditionals(ast.NodeTransformer):
    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        nothing = ast.arguments([], [], None, [], [], None, [])
        sides = [ast.Lambda(nothing, side) for side in (node.body, node.orelse)]
        return ast.Call(ast.Name("_torch_npu_choose", ast.Load()), [node.test, *sides], [])


@functools.cache
def _body_of(function: Callable[..., Any]) -> list[ast.stmt]:
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    tree = _Conditionals().visit(interpreter.FunctionRewriter.ast_transformer.visit(tree))
    return ast.fix_missing_locations(tree).body[0].body


def _assigned(statements: Iterable[ast.stmt]) -> list[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    targets = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    if any(isinstance(target, ast.Attribute | ast.Subscript) for target in targets):
        raise NotImplementedError("an assignment to a part of something")
    return sorted({target.id for target in targets if isinstance(target, ast.Name)})


def _value(anything: Any) -> Value:
    return value_of(semantic.to_tensor(anything).handle)


def _scalar(anything: Any) -> str:
    if (value := _value(anything)).shape:
        raise NotImplementedError("a block as a condition or a bound")
    return value.at([])


class Call:
    """One call of a kernel, or of a function that a kernel calls."""

    def __init__(self, program: Program, function: Any, names: Names, is_kernel: bool) -> None:
        self._program, self._function = program, function
        self._names, self._is_kernel = names, is_kernel

    def run(self) -> Any:
        language = interpreter._patch_lang(self._function)
        usual_truth, tl.tensor.__bool__ = tl.tensor.__bool__, _truth
        try:
            self._run(_body_of(self._function))
        except _Return as returned:
            return returned.args[0]
        finally:
            tl.tensor.__bool__ = usual_truth
            if language:  # Triton 3.5 leaves its changes in place
                language.restore()

    def _namespace(self) -> Names:
        outer = vars(interpreter) | _BUILTINS | self._function.__globals__
        return outer | {"_torch_npu_choose": self._choose} | self._names

    def _evaluate(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "<kernel>", "eval"), self._namespace())

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Return(value):
                    raise _Return(self._evaluate(value) if value else None)
                case ast.If(test, body, orelse):
                    self._if(self._evaluate(test), body, orelse)
                case ast.For(ast.Name(name), ast.Call() as values, body, []):
                    self._for(name, values, body)
                case ast.While(test, body, []):
                    self._loop("for (;;)", body, {}, test)
                case _:
                    names = self._namespace()
                    exec(compile(ast.Module([statement], []), "<kernel>", "exec"), names)
                    self._names |= {n: names[n] for n in _assigned([statement]) if n in names}

    def _if(self, condition: Any, body: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        if not _is_unknown(condition):
            return self._run(body if condition else orelse)
        before = self._names

        def side(statements: list[ast.stmt]) -> Names | None:
            self._names = dict(before)
            try:
                self._run(statements)
            except _Return:
                if not self._is_kernel:
                    raise NotImplementedError("a function's return under a condition") from None
                self._program.emit("return;")
                return None
            return self._names

        self._names = self._branch(condition, lambda: side(body), lambda: side(orelse))

    def _choose(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        if not _is_unknown(condition):
            return yes() if condition else no()
        return self._branch(condition, lambda: {"": yes()}, lambda: {"": no()})[""]

    def _branch(self, condition: Any, *sides: Callable[[], Names | None]) -> Names:
        """The names after an `if`, from those after each side that does not return."""
        outcomes = []
        for header, side in zip((f"if ({_scalar(condition)})", "else"), sides, strict=True):
            with self._program.block(header) as lines:
                if (names := side()) is not None:
                    outcomes.append((lines, names))
        if not outcomes:
            raise _Return(None)
        first, last = outcomes[0][1], outcomes[-1][1]
        merged = {name: value for name, value in first.items() if name in last}
        for name in [name for name in merged if first[name] is not last[name]]:
            like = _value(first[name])
            variable = self._program.variable(like.dtype, like.shape)
            for lines, names in outcomes:
                with self._program.inside(lines):
                    self._update([variable], [names[name]])
            merged[name] = tensor_of(variable, variable.shape)
        return merged

    def _update(self, variables: Sequence[Value], news: Sequence[Any]) -> None:
        # All are computed before any is changed, since a new value may read an old one.
        values = [self._program.stored(_value(new)) for new in news]
        for variable, value in zip(variables, values, strict=True):
            if (variable.dtype, variable.shape) != (value.dtype, value.shape):
                raise NotImplementedError("a variable whose type depends on the path")
            self._program.assign(variable, value)

    def _for(self, name: str, values: ast.Call, body: list[ast.stmt]) -> None:
        if ast.unparse(values.func).rpartition(".")[2] != "range":
            for item in self._evaluate(values):
                self._names[name] = item
                self._run(body)
            return
        steps = [keyword.value for keyword in values.keywords if keyword.arg == "step"]
        bounds = [self._evaluate(node) for node in (*values.args, *steps)]
        bounds = [0, *bounds] if len(values.args) == 1 else bounds
        start, end, step = map(semantic.to_tensor, [*bounds, 1][:3])
        dtype = functools.reduce(
            semantic.integer_promote_impl, (start.dtype, end.dtype, step.dtype)
        )
        counter = self._program.variable(dtype, ())
        i, (start, end, step) = counter.at([]), map(_scalar, (start, end, step))
        goes_on = f"{step} > 0 ? {i} < {end} : {step} < 0 && {i} > {end}"
        header = f"for ({i} = {start}; {goes_on}; {i} += {step})"
        self._loop(header, body, {name: tensor_of(counter, ())})

    def _loop(
        self, header: str, body: list[ast.stmt], counter: Names, test: ast.expr | None = None
    ) -> None:
        after = {name: value for name, value in self._names.items() if name not in counter}
        carried = [name for name in _assigned(body) if name in after]
        variables = [self._program.stored(_value(after[name])) for name in carried]
        after |= {n: tensor_of(v, v.shape) for n, v in zip(carried, variables, strict=True)}
        self._names = after | counter
        with self._program.block(header):
            if test:
                self._program.emit(f"if (!{_scalar(self._evaluate(test))}) break;")
            try:
                self._run(body)
            except _Return:
                raise NotImplementedError("a return from a loop") from None
            self._update(variables, [self._names[name] for name in carried])
        self._names = after
