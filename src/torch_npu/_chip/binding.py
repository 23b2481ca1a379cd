"""Ties a rule to the dispatcher's operators. A name that matches nothing is an error."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from torch_npu._chip.declaration import ANY, EVENTS, Renamed, Rule

_ALWAYS_KNOWN = ("operator", "arguments")


class Binding(NamedTuple):
    rule: Rule
    #: One overload, such as "aten::add.Tensor", an event or ANY.
    operator: str
    #: For each parameter of the predicate, the operator's name for it.
    names: Mapping[str, str]

    def __call__(self, operator: str, arguments: Mapping[str, Any]) -> object:
        assert self.rule.predicate is not None
        known = {"operator": operator.partition(".")[0], "arguments": arguments}
        return self.rule.predicate(
            **{
                parameter: known[name] if name in known else arguments[name]
                for parameter, name in self.names.items()
            }
        )


@functools.cache
def bindings_of(rule: Rule) -> list[Binding]:
    if rule.predicate is None:
        return []
    parameters = inspect.signature(rule.predicate).parameters
    required = {name for name, p in parameters.items() if p.default is p.empty}
    bindings: dict[str, Binding] = {}
    for entry in rule.operators:
        name, renames = entry if isinstance(entry, Renamed) else (entry, {})
        found = {}
        for overload, offered in overloads_of(name):
            names = {p: renames.get(p, p) for p in parameters}
            names = {p: n for p, n in names.items() if n in (*offered, *_ALWAYS_KNOWN)}
            if required | renames.keys() & parameters.keys() <= names.keys():
                found[overload] = Binding(rule, overload, names)
        if not found:
            raise ValueError(f"{rule.id}: there is no operator {name} with {sorted(required)}")
        bindings |= found
    if unknown := parameters.keys() - {p for binding in bindings.values() for p in binding.names}:
        raise ValueError(f"{rule.id}: none of its operators has {sorted(unknown)}")
    return list(bindings.values())


def overloads_of(name: str) -> Iterator[tuple[str, Sequence[str]]]:
    """Each overload that a rule's `name` stands for, with the names of its arguments."""
    if name == ANY or name in EVENTS:
        yield name, EVENTS.get(name, ())
        return
    base, dot, only = (name if "::" in name else f"npu::{name}").partition(".")
    for twin in (base,) if dot else (base, f"{base}_"):
        for schema in torch._C._jit_get_schemas_for_operator(twin):
            overload = f"{twin}.{schema.overload_name}".removesuffix(".")
            # TorchScript lists more overloads, for numbers and lists, than the dispatcher has.
            if (not dot or schema.overload_name == only) and torch._C._dispatch_has_kernel(
                overload
            ):
                yield overload, [argument.name for argument in schema.arguments]
