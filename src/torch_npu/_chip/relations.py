"""Facts that tie some arguments of an operator to another one. None always passes."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from torch_npu._chip.declaration import Renamed
from torch_npu._chip.limits import Limits
from torch_npu._chip.tensors import short

A2_A3 = ("910B", "910_93")
FROM_910B = (*A2_A3, "950")
HALVES = "float16 bfloat16"
FLOATS = f"{HALVES} float32"


def same_dtype(limits: Limits, model: str, names: str, **options: Any) -> None:
    def fault(model: Tensor, x: Tensor) -> object:
        return x.dtype != model.dtype and f"{short(x.dtype)} beside {short(model.dtype)}"

    change = "x.half() if x.dtype == torch.float32 else x.float()"
    _relate(limits, model, names, "mixed", "dtype", fault, change, options)


def same_shape(limits: Limits, model: str, names: str, **options: Any) -> None:
    def fault(model: Tensor, x: Tensor) -> object:
        return x.shape != model.shape and _shapes(model, x)

    _relate(limits, model, names, "shape", "shape", fault, "torch.cat([x, x])", options)


def same_rows(limits: Limits, model: str, names: str, **options: Any) -> None:
    def fault(model: Tensor, x: Tensor) -> object:
        return x.shape[0] != model.shape[0] and _shapes(model, x)

    _relate(limits, model, names, "rows", "first dimension", fault, "torch.cat([x, x])", options)


def same_tail(limits: Limits, model: str, names: str, **options: Any) -> None:
    """Each has the shape of the model's last dimensions, but for leading ones."""

    def fault(model: Tensor, x: Tensor) -> object:
        first = next((dim for dim, size in enumerate(x.shape) if size != 1), x.dim() - 1)
        tail = x.shape[first:]
        return model.shape[-len(tail) :] != tail and _shapes(model, x)

    _relate(limits, model, names, "tail", "last dimensions", fault, "x[..., :1]", options)


def _shapes(model: Tensor, x: Tensor) -> str:
    return f"shape {[*x.shape]} beside {[*model.shape]}"


def _relate(
    limits: Limits,
    model: str,
    names: str,
    id: str,
    aspect: str,
    fault: Callable[[Tensor, Tensor], object],
    change: str,
    options: dict[str, Any],
) -> None:
    """`change` makes the example, from a valid tensor `x`."""
    entries = [
        entry if isinstance(entry, Renamed) else Renamed(entry, {})
        for entry in (limits.options | options)["operators"]
    ]

    def declare_for(name: str) -> None:
        def predicate(operator: str, first: Tensor | None, second: Tensor | None) -> object:
            found = first is not None and second is not None and fault(first, second)
            return found and f"{found} for `{name}` and `{model}` of {operator.split('::')[1]}"

        predicate.__doc__ = f"`{name}` without the {aspect} of `{model}` in {entries[0].operator}"
        operators = [
            Renamed(op, {"first": renames.get(model, model), "second": renames.get(name, name)})
            for op, renames in entries
        ]
        limits.rule(
            f"{name.replace('_', '-')}-{id}",
            f"Give `{name}` the {aspect} of `{model}`.",
            {name: f"(lambda x: {change})({limits.call.arguments[name]})"},
            **options | {"operators": operators},
        )(predicate)

    for name in names.split():
        declare_for(name)
