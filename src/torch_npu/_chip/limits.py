"""The limits of one operator, or of its versions. Each plain fact is one line, and a rule."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from torch_npu._chip.declaration import Kind, Predicate, Renamed, Rule, When, declare, rule
from torch_npu._chip.examples import Call
from torch_npu._chip.profiles import BEFORE_950
from torch_npu._chip.tensors import short, tensors_in


class Limits:
    """Makes rules whose ids start with `name`, and whose near miss is `call`.

    The keywords are `rule`'s. Each method takes them too, for a limit that differs.
    """

    def __init__(
        self,
        name: str,
        call: Call,
        *,
        operators: Sequence[str | Renamed],
        source: str,
        kind: Kind = "refused",
        chips: Sequence[str] = BEFORE_950,
    ) -> None:
        self.name, self.call = name, call
        self.options = {"operators": operators, "source": source, "kind": kind, "chips": chips}

    def rule(
        self, id: str, fix: str, breaks: Mapping[str, object], **options: Any
    ) -> Callable[[Predicate], Rule]:
        """`breaks` holds the arguments by which an example that breaks it differs from `call`."""
        options.setdefault("example", self.call.but(**breaks))
        return rule(f"{self.name}-{id}", fix=fix, **self.options | options)

    def without_dtypes(self, argument: str, names: str, fix: str, **options: Any) -> Rule:
        dtypes = [getattr(torch, name) for name in names.split()]

        def describe(tensor: torch.Tensor) -> object:
            return tensor.dtype in dtypes and short(tensor.dtype)

        what = ", ".join(names.split())
        value = f"({self.call.arguments.get(argument)}).cpu().to({dtypes[0]}).npu()"
        options = {"when": When(dtypes), "example": self.call.but(**{argument: value})} | options
        return self._fact(argument, "dtype", describe, what, fix, options)

    def _fact(
        self,
        argument: str,
        aspect: str,
        describe: Callable[[torch.Tensor], object],
        what: str,
        fix: str,
        options: dict[str, Any],
    ) -> Rule:
        """A rule about each tensor in one argument. `describe` says what is wrong with it."""
        options = self.options | options
        id = options.pop("id", f"{argument.lower().replace('_', '-')}-{aspect}")
        entries = [e if isinstance(e, Renamed) else Renamed(e, {}) for e in options["operators"]]
        options["operators"] = [
            Renamed(name, {"value": names.get(argument, argument)}) for name, names in entries
        ]
        place = f" for `{argument}` of "
        return declare(
            Rule(
                f"{self.name}-{id}",
                what=what + place + _bare(entries[0].operator),
                fix=fix,
                predicate=functools.partial(_breaks_fact, describe, place),
                **options,
            )
        )


def _breaks_fact(
    describe: Callable[[torch.Tensor], object], place: str, operator: str, value: Any
) -> object:
    found = next(filter(None, map(describe, tensors_in([value]))), None)
    return found and f"{found}{place}{_bare(operator)}"


def _bare(operator: str) -> str:
    return operator.rpartition("::")[2].partition(".")[0]
