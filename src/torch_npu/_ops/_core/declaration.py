"""One declaration for each operator. Everything else about the operator derives from it.

Every function in a declaration takes the schema's arguments by name, and only those that it needs.
An argument that the reference does not name is not implemented, and raises when it is used.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import torch

from torch_npu._chip.scope import unjudged
from torch_npu._chip.verdicts import judge
from torch_npu._ops._core.checks import ArgumentError
from torch_npu._ops._core.samples import Make, Sample

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = dict[str, Any]
SampleSource = Callable[[Make], Iterable[Sample]]
Evidence = Literal["upstream test", "manual", "inference"]

#: Every operator, by its name and overload, such as "npu_max.dim".
OPERATORS: dict[str, "Operator"] = {}


@functools.cache
def parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def call_by_name(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    return function(**{name: arguments[name] for name in parameters_of(function)})


class Operator:
    """An operator of the `npu` library. `operator` makes one, and documents the options."""

    def __init__(
        self,
        schema: str,
        reference: Callable[..., Any],
        *,
        evidence: Evidence,
        differentiable: Sequence[int],
        hints: Sequence[str],
        ignored: Mapping[str, str],
        any_device: Sequence[str],
        on_npu: bool,
        random: bool,
    ) -> None:
        self.schema_text = schema
        self.name = schema.partition("(")[0]
        self.base_name = self.name.partition(".")[0]
        self.reference = reference
        self.evidence = evidence
        self.differentiable = tuple(differentiable)
        self.hints = tuple(hints)
        self.ignored = dict(ignored)
        self.any_device = tuple(any_device)
        self.on_npu = on_npu
        self.random = random
        self.checks: list[Callable[..., None]] = []
        self.fake_kernel: Callable[..., Any] | None = None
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
    def unimplemented(self) -> tuple[str, ...]:
        known = {*parameters_of(self.reference), *self.hints, *self.ignored}
        return tuple(name for name in self.argument_names if name not in known)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        arguments = self.defaults.copy()
        arguments.update(zip(self.argument_names, args, strict=False), **kwargs)
        return arguments

    def is_default(self, name: str, value: Any) -> bool:
        default = self.defaults.get(name)
        return value is None or (not isinstance(value, torch.Tensor) and value == default)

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
                    call_by_name(check, arguments)
                return call_by_name(choose(arguments) if choose else self.reference, arguments)
        except ArgumentError as error:
            raise error.public_type(f"{self.base_name}: {error}") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The checked reference, on tensors of any device: for tests and for other references."""
        return self.run(self.bind(args, kwargs))

    def judged(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same for a user's call that does not pass the core, which shows it to the rules."""
        arguments = self.bind(args, kwargs)
        judge(f"npu::{self.name}", arguments, computes=not self.on_npu)
        return self.run(arguments)


def operator(
    schema: str,
    *,
    evidence: Evidence,
    differentiable: Sequence[int] = (),
    hints: Sequence[str] = (),
    ignored: Mapping[str, str] | None = None,
    any_device: Sequence[str] = (),
    on_npu: bool = False,
    random: bool = False,
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare an operator. The decorated function is its plain-PyTorch reference and its manual.

    Args:
        schema: upstream's schema, to the letter.
        evidence: the strongest source for the behaviour.
        differentiable: the indices of the results that carry a gradient.
        hints: arguments that steer only a chip's scheduling, so that any value is right.
        ignored: other arguments that cannot change the results, each with the reason.
        any_device: tensor arguments that callers may leave on the CPU.
        on_npu: the reference needs the npu tensors themselves, not their backing twins.
        random: the results depend on the npu's generator.
    """

    def declare(reference: Callable[..., Any]) -> Operator:
        declared = Operator(
            schema,
            reference,
            evidence=evidence,
            differentiable=differentiable,
            hints=hints,
            ignored=ignored or {},
            any_device=any_device,
            on_npu=on_npu,
            random=random,
        )
        assert declared.name not in OPERATORS, f"{declared.name} is declared twice"
        OPERATORS[declared.name] = declared
        return declared

    return declare
