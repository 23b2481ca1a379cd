"""The limits of one operator, or of its versions. Each plain fact is one line, and a rule."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from torch_npu._chip.declaration import Kind, Predicate, Renamed, Rule, When, declare, rule
from torch_npu._chip.examples import Call, Example
from torch_npu._chip.profiles import ALL, BEFORE_950
from torch_npu._chip.tensors import short, tensors_in

#: Says what is wrong with a value, if anything is.
Fault = Callable[[Any], object]

HALVES = "float16 bfloat16"
FLOATS = f"{HALVES} float32"
_SPARE_DTYPES = ("float32", "float16", "int64", "float64", "int16")
_DOUBLED = "torch.cat([x, x])"


class Limits:
    """Makes rules whose ids start with `name`, and whose near miss is `call`.

    The keywords are `rule`'s. Each method takes them too, for a limit that differs. A fact also
    takes `id`, for the rest of its id, and derives an `example` unless it is given one. It holds
    for each of the arguments in `names`, and for each tensor of a list. None always passes.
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
        self.options: dict[str, Any] = {
            "operators": operators,
            "source": source,
            "kind": kind,
            "chips": chips,
        }

    @classmethod
    def of(cls, *operators: str | Renamed, call: Call, **options: Any) -> "Limits":
        """For a fused operator and its versions, by default on the word of its manual."""
        first = _entries(operators)[0].operator
        options.setdefault("source", f"the {first} manual")
        return cls(
            _slug(first.lstrip("_").removeprefix("npu_")), call, operators=operators, **options
        )

    def rule(
        self, id: str, fix: str, breaks: Mapping[str, object] | None = None, **options: Any
    ) -> Callable[[Predicate], Rule]:
        """`breaks` holds the arguments by which an example that breaks it differs from `call`."""
        options.setdefault("example", self.call.but(**breaks or {}))
        return rule(f"{self.name}-{id}", fix=fix, **self.options | options)

    def only_on(self, chips: Collection[str], **options: Any) -> None:
        """The other chips have no kernel. The near miss is therefore a call of PyTorch's own."""
        name = self._first({})
        defaults: dict[str, Any] = {
            "chips": [family for family in ALL if family not in chips],
            "what": f"{name}, which this chip lacks",
            "fix": f"Use plain PyTorch. It exists on: {', '.join(chips)}.",
            "example": Example(str(self.call), "ones(2) + 1"),
            "predicate": _lacks,
        }
        declare(Rule(f"{self.name}-chip", **self.options | defaults | options))

    def dtypes(self, names: str, allowed: str, **options: Any) -> None:
        """Dtypes that torch lacks travel in others, which `allowed` must name too."""
        dtypes = _dtypes(allowed)
        spare = next(dtype for dtype in _dtypes(" ".join(_SPARE_DTYPES)) if dtype not in dtypes)
        listed = ", ".join(allowed.split())
        options.setdefault("fix", f"Use one of {listed}.")
        fault = _in_tensors(lambda x: x.dtype not in dtypes and short(x.dtype))
        self._facts(names, "dtype", f"a dtype other than {listed}", fault, _cast(spare), options)

    def without_dtypes(self, names: str, lacking: str, fix: str, **options: Any) -> None:
        dtypes = _dtypes(lacking)
        options |= {"fix": fix, "when": When(dtypes)}
        fault = _in_tensors(lambda x: x.dtype in dtypes and short(x.dtype))
        self._facts(names, "dtype", ", ".join(lacking.split()), fault, _cast(dtypes[0]), options)

    def ranks(self, names: str, least: int, most: int | None = None, **options: Any) -> None:
        highest = least if most is None else most
        wanted = f"{_span(least, highest)} dimensions"
        options.setdefault("fix", f"Reshape it to {wanted}.")
        fault = _in_tensors(lambda x: not least <= x.dim() <= highest and f"shape {[*x.shape]}")
        change = f"x[(None,) * ({highest + 1} - x.dim())]"
        self._facts(names, "rank", f"other than {wanted}", fault, change, options)

    def contiguous(self, names: str, **options: Any) -> None:
        options.setdefault("fix", "Call .contiguous() first.")
        what, change = "a tensor that is not contiguous", "torch.stack([x, x], -1)[..., 0]"
        fault = _in_tensors(lambda x: not x.is_contiguous() and what)
        self._facts(names, "strided", what, fault, change, options)

    def size(
        self,
        names: str,
        dim: int,
        least: int = 0,
        most: float = math.inf,
        step: int = 1,
        **options: Any,
    ) -> None:
        """The size along `dim` is a multiple of `step`, from `least` to `most`."""
        wanted = _range(least, most, step)
        options.setdefault("fix", f"Make it {wanted}.")

        def fault(x: Tensor) -> object:
            size = x.shape[dim]
            return (not least <= size <= most or size % step) and f"{size} in dimension {dim}"

        change = _resized(dim, _outside(least, most, step))
        what = f"a dimension {dim} that is not {wanted}"
        aspect = "width" if dim == -1 else f"size{dim}".replace("-", "-back")
        self._facts(names, aspect, what, _in_tensors(fault), change, options)

    def size_among(
        self, name: str, dim: int, allowed: Collection[int], meaning: str, **options: Any
    ) -> None:
        """The size along `dim` is one of a few. `meaning` names it, as in "head size"."""
        listed = ", ".join(map(str, allowed))
        options.setdefault("fix", f"Pad or split it to {listed}.")
        fault = _in_tensors(
            lambda x: x.shape[dim] not in allowed and f"a {meaning} of {x.shape[dim]}"
        )
        change = _resized(dim, next(size for size in itertools.count(3) if size not in allowed))
        what = f"a {meaning} other than {listed}"
        self._facts(name, meaning.replace(" ", "-"), what, fault, change, options)

    def on_host(self, names: str, **options: Any) -> None:
        """A tensor of lengths that the host reads, to plan the kernel."""
        options.setdefault("fix", "Keep it on the CPU.")
        fault = _in_tensors(lambda x: not x.is_cpu and "an npu tensor")
        self._facts(names, "device", "an npu tensor", fault, "x.npu()", options)

    def number(
        self, names: str, least: int = 0, most: float = math.inf, step: int = 1, **options: Any
    ) -> None:
        """An integer argument is a multiple of `step`, from `least` to `most`."""
        wanted = _range(least, most, step)
        options.setdefault("fix", f"Make it {wanted}.")

        def fault(n: int) -> object:
            return (not least <= n <= most or n % step) and str(n)

        wrong = _Literal(_outside(least, most, step))
        self._facts(names, "range", f"a number that is not {wanted}", fault, wrong, options)

    def choices(self, names: str, allowed: Sequence[object], wrong: object, **options: Any) -> None:
        """`wrong` is a value for the example."""
        listed = ", ".join(map(repr, allowed))
        options.setdefault(
            "fix", f"Use {listed}." if len(allowed) == 1 else f"Use one of {listed}."
        )

        def fault(value: object) -> object:
            return value not in allowed and repr(value)

        self._facts(names, "value", f"other than {listed}", fault, _Literal(repr(wrong)), options)

    def required(self, names: str, **options: Any) -> None:
        """Arguments that the schema calls optional."""
        wanted = names.split()

        def is_missing(**given: object) -> bool:
            return any(given.get(name, True) is None for name in wanted)

        what = f"None for any of {_quoted(wanted)} of {self._first(options)}"
        self.rule(options.pop("id", "required"), "Pass each.", {wanted[0]: None}, **options)(
            _taking(wanted, what, is_missing)
        )

    def same_dtype(self, model: str, names: str, **options: Any) -> None:
        def fault(model: Tensor, x: Tensor) -> object:
            return x.dtype != model.dtype and f"{short(x.dtype)} beside {short(model.dtype)}"

        change = "x.cpu().to(torch.half if x.dtype == torch.float else torch.float).npu()"
        self._relations(model, names, "mixed", "dtype", fault, change, options)

    def same_shape(self, model: str, names: str, **options: Any) -> None:
        def fault(model: Tensor, x: Tensor) -> object:
            return x.shape != model.shape and _shapes(model, x)

        self._relations(model, names, "shape", "shape", fault, _DOUBLED, options)

    def same_rows(self, model: str, names: str, **options: Any) -> None:
        def fault(model: Tensor, x: Tensor) -> object:
            return x.shape[0] != model.shape[0] and _shapes(model, x)

        self._relations(model, names, "rows", "first dimension", fault, _DOUBLED, options)

    def same_tail(self, model: str, names: str, **options: Any) -> None:
        """Each has the shape of the model's last dimensions, but for leading ones."""

        def fault(model: Tensor, x: Tensor) -> object:
            first = next((dim for dim, size in enumerate(x.shape) if size != 1), x.dim() - 1)
            tail = x.shape[first:]
            return model.shape[-len(tail) :] != tail and _shapes(model, x)

        self._relations(model, names, "tail", "last dimensions", fault, "x[..., :1]", options)

    def _relations(
        self,
        model: str,
        names: str,
        aspect: str,
        noun: str,
        fault: Callable[[Tensor, Tensor], object],
        change: str,
        options: dict[str, Any],
    ) -> None:
        """Makes a rule for each of `names`, or one for them all if it is given an `id`."""
        id = options.pop("id", None)
        for group in [names.split()] if id else [[name] for name in names.split()]:
            what = f"{_quoted(group)} without the {noun} of `{model}` in {self._first(options)}"
            predicate = functools.partial(_breaks_relation, fault, model, group)
            self.rule(
                id or f"{_slug(group[0])}-{aspect}",
                f"Give {_quoted(group)} the {noun} of `{model}`.",
                {group[0]: self._changed(group[0], change)},
                **options,
            )(_taking(["operator", model, *group], what, predicate))

    def _first(self, options: Mapping[str, Any]) -> str:
        return _bare(_entries({**self.options, **options}["operators"])[0].operator)

    def _facts(
        self, names: str, aspect: str, what: str, fault: Fault, change: str, options: dict[str, Any]
    ) -> None:
        """`change` makes the example: it is a value, or an expression of a valid tensor `x`."""
        for argument in names.split():
            fields = self.options | options
            id = fields.pop("id", f"{_slug(argument)}-{aspect}")
            entries = _entries(fields["operators"])
            fields["operators"] = [
                Renamed(name, {"value": renames.get(argument, argument)})
                for name, renames in entries
            ]
            if "example" not in fields:
                wrong = change if isinstance(change, _Literal) else self._changed(argument, change)
                fields["example"] = self.call.but(**{argument: wrong})
            place = f" for `{argument}` of "
            fields["what"] = what + place + _bare(entries[0].operator)
            predicate = functools.partial(_breaks_fact, fault, place)
            declare(Rule(f"{self.name}-{id}", predicate=predicate, **fields))

    def _changed(self, argument: str, change: str) -> str:
        valid = str(self.call.arguments[argument])
        if valid.startswith("["):
            return f"[{change} for x in {valid}]"
        return valid + change[1:] if change.count("x") == 1 else f"(lambda x: {change})({valid})"


class _Literal(str):
    pass


def _lacks(operator: str) -> str:
    return f"{_bare(operator)}, which this chip lacks"


def _breaks_fact(fault: Fault, place: str, operator: str, value: Any) -> object:
    found = value is not None and fault(value)
    return found and f"{found}{place}{_bare(operator)}"


def _breaks_relation(
    fault: Callable[[Tensor, Tensor], object],
    model: str,
    names: Sequence[str],
    /,
    operator: str,
    **given: Any,
) -> object:
    for name in names:
        for first, second in zip(
            tensors_in([given.get(model)]), tensors_in([given.get(name)]), strict=False
        ):
            if found := fault(first, second):
                return f"{found} for `{name}` and `{model}` of {_bare(operator)}"
    return False


def _taking(names: Sequence[str], what: str, function: Predicate) -> Predicate:
    """A predicate that is given those of the arguments in `names` that an operator has."""
    predicate: Any = functools.partial(function)
    keyword = functools.partial(
        inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None
    )
    predicate.__signature__ = inspect.Signature([*map(keyword, names)])
    predicate.__doc__ = what
    return cast(Predicate, predicate)


def _shapes(model: Tensor, x: Tensor) -> str:
    return f"shape {[*x.shape]} beside {[*model.shape]}"


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _resized(dim: int, size: int) -> str:
    return f"x.new_zeros(*x.shape[:{dim}], {size}, *x.shape[{dim}:][1:])"


def _in_tensors(fault: Fault) -> Fault:
    return lambda value: next(filter(None, map(fault, tensors_in([value]))), None)


def _entries(operators: Sequence[str | Renamed]) -> list[Renamed]:
    return [entry if isinstance(entry, Renamed) else Renamed(entry, {}) for entry in operators]


def _dtypes(names: str) -> list[torch.dtype]:
    return [getattr(torch, name) for name in names.split()]


def _cast(dtype: torch.dtype) -> str:
    return f"x.cpu().to({dtype}).npu()"


def _span(least: int, most: float) -> str:
    if most == math.inf:
        return f"at least {least}"
    return str(least) if least == most else f"{least} to {most}" if least else f"at most {most}"


def _range(least: int, most: float, step: int) -> str:
    parts = [f"a multiple of {step}"] * (step > 1)
    return ", ".join(parts + [_span(least, most)] * (least > 0 or most < math.inf or not parts))


def _outside(least: int, most: float, step: int) -> int:
    if step > 1:
        return max(least, step) + 1
    return int(most) + 1 if least <= 1 and most < math.inf else least - 1


def _slug(name: str) -> str:
    return name.strip("_").lower().replace("_", "-")


def _bare(operator: str) -> str:
    return operator.rpartition("::")[2].partition(".")[0]
