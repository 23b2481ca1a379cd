"""One declaration for each operator. Everything else about the operator derives from it.

Every function in a declaration takes the schema's arguments by name, and only those that it needs.
An argument that the reference does not name is not implemented, and raises when it is used.
A function with a `**` parameter also gets all the other arguments that are implemented.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch

from torch_npu._chip.scope import unjudged
from torch_npu._chip.verdicts import judge
from torch_npu._ops._core.calls import Call
from torch_npu._ops._core.checks import ArgumentError
from torch_npu._ops._core.errors import raise_with_context
from torch_npu._ops._core.samples import Make, Sample

Function = TypeVar("Function", bound=Callable[..., Any])
Options = ParamSpec("Options")
Arguments = dict[str, Any]
SampleSource = Callable[[Make], Iterable[Sample]]

#: Every operator, by its name and overload, such as "npu_max.dim".
OPERATORS: dict[str, "Operator"] = {}


@functools.cache
def parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    parameters = inspect.signature(function).parameters.values()
    return tuple(p.name for p in parameters if p.kind is not p.VAR_KEYWORD)


@functools.cache
def _names_for(op: "Operator", function: Callable[..., Any]) -> tuple[str, ...]:
    named = parameters_of(function)
    takes_the_rest = len(named) < len(inspect.signature(function).parameters)
    return (*named, *op.implemented) if takes_the_rest else named


def call_by_name(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    return function(**{name: arguments[name] for name in parameters_of(function)})


@dataclasses.dataclass(eq=False, repr=False)
class Operator:
    """An operator of the `npu` library. `@operator(schema, ...)` makes one from its reference."""

    #: Plain PyTorch. Its docstring is the operator's manual.
    reference: Callable[..., Any]
    #: Upstream's schema, to the letter.
    schema_text: str
    _: dataclasses.KW_ONLY
    #: The indices of the results that carry a gradient.
    differentiable: Sequence[int] = ()
    #: Arguments that steer only a chip's scheduling or precision mode, so that any value is right.
    hints: Sequence[str] = ()
    #: Other arguments that cannot change the results, each with the reason.
    ignored: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: The values that raise `not_implemented`, in words, for each argument that has some.
    lacks: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: Tensor arguments that callers may leave on the CPU.
    any_device: Sequence[str] = ()
    #: The reference needs the npu tensors themselves, not their backing twins.
    on_npu: bool = False
    #: Tracers see what this `on_npu` operator calls, in place of it. That is for a schema that does
    #: not say what it writes to, so that torch.compile would drop the write.
    transparent: bool = False
    #: The results depend on the npu's generator.
    random: bool = False
    #: The reference's `**` parameter implements the arguments that this function names.
    arguments_of: Callable[..., Any] | None = None
    #: The reference and the fake kernel take one of these, in place of the arguments.
    call: type[Call] | None = None
    #: See `fake`.
    fake_kernel: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self.name = self.schema_text.partition("(")[0]
        self.base_name = self.name.partition(".")[0]
        self.checks: list[Callable[..., None]] = []
        self.gradient_formula: Callable[..., Arguments] | None = None
        self.public_wrapper: Callable[..., Any] | None = None
        self.sample_source: SampleSource | None = None
        self.benchmark_source: SampleSource | None = None
        self.peers: list[Callable[..., Any]] = []

    # The parts of a declaration. Each is a decorator that returns its function unchanged.

    def check(self, function: Function) -> Function:
        """Validate shapes, dtypes and settings, before the reference, a kernel or the fake runs."""
        self.checks.append(function)
        return function

    def samples(self, function: Function) -> Function:
        """Yield small valid calls that cover the options. The generic tests run all of them."""
        self.sample_source = function
        return function

    def fake(self, function: Function) -> Function:
        """Give the results' shapes and dtypes, where the reference cannot run without data."""
        self.fake_kernel = function
        return function

    def gradient(self, function: Function) -> Function:
        """Return gradients by argument name, in place of differentiating the reference.

        It runs on npu tensors. Beside the arguments it can name `grad` (or `grad0`, `grad1`, ...),
        `result` (or `result0`, ...) and `needs_grad`, the set of arguments that want a gradient.
        Only the results that it names are kept for backward.
        """
        self.gradient_formula = function
        return function

    def wrapper(self, function: Function) -> Function:
        """Publish this as `torch_npu.<name>`, where upstream's call is not the schema's."""
        self.public_wrapper = function
        return function

    def benchmarks(self, function: Function) -> Function:
        """Yield calls of a realistic size, for an operator that has a tuned kernel."""
        self.benchmark_source = function
        return function

    def peer(self, function: Function) -> Function:
        """Add a plain-PyTorch way to the same results, which the benchmark also times."""
        self.peers.append(function)
        return function

    # What derives from it.

    @functools.cached_property
    def overload(self) -> Any:
        return getattr(
            getattr(torch.ops.npu, self.base_name), self.name.partition(".")[2] or "default"
        )

    @functools.cached_property
    def schema(self) -> torch.FunctionSchema:
        return torch._C.parse_schema(self.schema_text)

    @functools.cached_property
    def argument_names(self) -> tuple[str, ...]:
        return tuple(argument.name for argument in self.schema.arguments)

    @functools.cached_property
    def return_count(self) -> int:
        return len(self.schema.returns)

    @functools.cached_property
    def defaults(self) -> Arguments:
        return {a.name: a.default_value for a in self.schema.arguments if a.has_default_value()}

    @functools.cached_property
    def implemented(self) -> tuple[str, ...]:
        """The arguments that the reference reads."""
        if self.call:
            read = self.call.implements(self.argument_names)
        else:
            functions = self.reference, self.arguments_of or self.reference
            read = {name for function in functions for name in parameters_of(function)}
        return tuple(name for name in self.argument_names if name in read)

    @functools.cached_property
    def unimplemented(self) -> tuple[str, ...]:
        known = {*self.implemented, *self.hints, *self.ignored}
        return tuple(name for name in self.argument_names if name not in known)

    @functools.cached_property
    def unimplemented_values(self) -> dict[str, str]:
        shared = self.call or Call
        fields = {name: shared.renamed.get(name, name) for name in self.implemented}
        of_call = {name: shared.lacks[f] for name, f in fields.items() if f in shared.lacks}
        return of_call | dict(self.lacks)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        arguments = self.defaults.copy()
        arguments.update(zip(self.argument_names, args, strict=False), **kwargs)
        return arguments

    def is_default(self, name: str, value: Any) -> bool:
        default = self.defaults.get(name)
        return value is None or (not isinstance(value, torch.Tensor) and value == default)

    def apply(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """Call a part of this declaration with the arguments that it asks for."""
        if self.call and function in (self.reference, self.fake_kernel):
            return function(self.call.of({name: arguments[name] for name in self.implemented}))
        return function(**{name: arguments[name] for name in _names_for(self, function)})

    def run(
        self,
        arguments: Arguments,
        choose: Callable[[Arguments], Callable[..., Any]] | None = None,
    ) -> Any:
        """Check the arguments, then call the reference, or whatever `choose` picks for them."""
        for name in self.unimplemented:
            if not self.is_default(name, arguments[name]):
                raise NotImplementedError(f"{self.base_name}: `{name}` is not implemented")
        try:
            with unjudged:
                for check in self.checks:
                    self.apply(check, arguments)
                return self.apply(choose(arguments) if choose else self.reference, arguments)
        except ArgumentError as error:
            raise error.public_type(f"{self.base_name}: {error}") from None
        except Exception as error:
            raise_with_context(error, self.schema, arguments)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The checked reference, on tensors of any device: for tests and for other references."""
        return self.run(self.bind(args, kwargs))

    def own(self, arguments: Arguments) -> Arguments:
        return {name: arguments[name] for name in self.argument_names if name in arguments}

    def delegate(self, arguments: Arguments) -> Any:
        """Call this from another operator, with those of `arguments` that it has.

        On npu tensors that is one step for tracers, which runs a kernel. Elsewhere it is the
        checked reference.
        """
        on_npu = arguments[self.argument_names[0]].device.type == "npu"
        return (self.overload if on_npu else self)(**self.own(arguments))

    def judged(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same for a user's call that does not pass the core, which shows it to the rules."""
        arguments = self.bind(args, kwargs)
        judge(f"npu::{self.name}", arguments, computes=not self.on_npu)
        return self.run(arguments)


def _as_decorator(
    make: Callable[Concatenate[Callable[..., Any], Options], Operator],
) -> Callable[Options, Callable[[Callable[..., Any]], Operator]]:
    def with_options(*args: Options.args, **kwargs: Options.kwargs) -> Callable[..., Operator]:
        def declare(reference: Callable[..., Any]) -> Operator:
            declared = make(reference, *args, **kwargs)
            assert declared.name not in OPERATORS, f"{declared.name} is declared twice"
            OPERATORS[declared.name] = declared
            return declared

        return declare

    return with_options


#: Declares the decorated function as an operator's reference. The options are `Operator`'s fields.
operator = _as_decorator(Operator)
