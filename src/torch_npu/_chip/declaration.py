"""One declaration for each rule. Screening, tests, the manual and reports all derive from it."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import torch

from torch_npu._chip.examples import Example
from torch_npu._chip.profiles import ALL

Kind = Literal["refused", "differs", "unverified"]
#: True if the call breaks the rule, or a more exact way to say what it does.
Predicate = Callable[..., object]

#: In place of an operator's name: each call that computes on the device.
ANY = "*"
#: What rules can be about beside operators, with the arguments that each one has.
EVENTS = {
    "hccl::tensors": ("call", "tensors", "any_order"),
    "hccl::reduction": ("call", "tensor", "kind"),
    "python::call": ("function", "args", "result"),
}


class When(NamedTuple):
    """Spares Python the calls that cannot break a rule: it sees those that meet any of these."""

    dtypes: Sequence[torch.dtype | None] = ()  #: None is a required tensor that is missing
    rank_above: int = 2**62
    casts_to: Sequence[torch.dtype] = ()
    channels_last: bool = False
    sparse: bool = False
    formats: Sequence[int] = ()


class Renamed(NamedTuple):
    """An operator that has other names for some of a predicate's arguments."""

    operator: str
    names: Mapping[str, str]


Operators = Iterable[str | Renamed]


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """Where a chip parts from a CPU or a GPU. None was observed on a chip by this project.

    Attributes:
        id: stable, since users ignore and baseline findings by it.
        always: it holds in ordinary runs too. Only rules of release 0.1 do, so that a program
            that ran once keeps running.
    """

    id: str
    kind: Kind
    what: str
    source: str
    fix: str
    example: Example
    chips: Sequence[str] = ALL
    always: bool = False
    operators: Operators = ()
    when: When | None = None
    predicate: Predicate | None = None


RULES: dict[str, Rule] = {}


def declare(new: Rule) -> Rule:
    """Add a rule. One without a predicate is reported by the code that can see it happen."""
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", new.id) or new.id in RULES:
        raise ValueError(f"{new.id!r} must be a new id of lowercase words with hyphens")
    if not new.chips or set(new.chips) - set(ALL):
        raise ValueError(f"{new.id}: chips must be some of {ALL}, but are {new.chips}")
    RULES[new.id] = new
    return new


def rule(
    id: str,
    *,
    operators: Operators,
    kind: Kind,
    source: str,
    fix: str,
    example: Example,
    chips: Sequence[str] = ALL,
    when: When | None = None,
    always: bool = False,
) -> Callable[[Predicate], Rule]:
    """Declare a rule. The decorated predicate's docstring says what breaks it.

    An operator is "npu_rms_norm", "aten::add" for its overloads and in-place twin, "aten::to.dtype"
    for one overload, an event or ANY. The predicate names the arguments that it needs, and sees
    the overloads that have them all, but for those with a default. It may also name `operator`,
    and `arguments` for all of them.
    """

    def decorate(predicate: Predicate) -> Rule:
        what = " ".join((predicate.__doc__ or id).split())
        return declare(
            Rule(id, kind, what, source, fix, example, chips, always, operators, when, predicate)
        )

    return decorate
