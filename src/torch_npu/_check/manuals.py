"""Compares calls with what upstream's manuals list. What they leave out is only unverified."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torch_npu._check.shapes import SHAPE_RULES
from torch_npu._chip import chosen_chip
from torch_npu._chip.rules import Rule
from torch_npu._chip.tables import table
from torch_npu._limits import report
from torch_npu._ops import OPERATORS
from torch_npu._rules.callers import called_by_user

Judge = Callable[[tuple[Any, ...], dict[str, Any]], None]

_FUNCTION_TABLES = "Ascend/pytorch, docs/zh/api/native_api/pytorch_2-13-0"
_TRY_IT = "Try it on the chip."


def judge_for(func: Any) -> Judge | None:
    """What to do after each call of `func`: nothing, for most."""
    name = getattr(getattr(func, "overloadpacket", func), "_qualified_op_name", "")
    if name.startswith("npu::"):
        declared = [op for op in OPERATORS.values() if op.base_name == name.removeprefix("npu::")]
        return functools.partial(_judge_operator, declared[0]) if declared else None
    row = _functions().get(func)
    return functools.partial(_judge_function, row, set(_dtypes(row))) if row else None


@functools.cache
def _functions() -> dict[Any, dict[str, str]]:
    found = {}
    for row in table("functions"):
        try:
            function = operator.attrgetter(row["function"].removeprefix("torch."))(torch)
        except AttributeError:  # the table is for one version of torch
            continue
        if callable(function):
            found[function] = row
    return found


def _dtypes(row: dict[str, str]) -> Iterator[torch.dtype]:
    return (getattr(torch, name) for name in row["dtypes"].split() if hasattr(torch, name))


def _short(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _judge_function(
    row: dict[str, str], dtypes: set[torch.dtype], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    first = args[0] if args else kwargs.get("input")
    if isinstance(first, list | tuple) and first:
        first = first[0]
    if not isinstance(first, Tensor):
        return
    chip = chosen_chip()
    if dtypes and first.dtype not in dtypes:
        what = f"{row['function']} is not listed for {_short(first.dtype)}"
        fix = f"Listed: {row['dtypes'].replace(' ', ', ')}."
    elif chip.family not in row["chips"] and not chip.is_first_generation:  # the tables omit those
        what, fix = f"{row['function']} is not listed for this chip", _TRY_IT
    else:
        return
    if first.device.type == "npu" and called_by_user(row["function"]):
        report(Rule("unverified", what, fix, _FUNCTION_TABLES), args)


@functools.cache
def _manual_of(name: str) -> list[dict[str, str]]:
    return [row for row in table("operators") if row["operator"] == name]


def _judge_operator(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    name, arguments = op.base_name, op.bind(args, kwargs)
    broken = [rule for row in _manual_of(name) for rule in _broken_by(row, arguments)]
    if name in SHAPE_RULES and set(op.argument_names) <= set(arguments):
        broken += SHAPE_RULES[name](arguments)
    for rule in broken:
        report(rule, list(arguments.values()))


def _broken_by(row: dict[str, str], arguments: dict[str, Any]) -> Iterator[Rule]:
    name, argument = row["operator"], row["argument"]
    unverified = functools.partial(Rule, "unverified", source=f"the {name} manual")
    if row["chips"] and chosen_chip().family not in row["chips"].split():
        yield unverified(f"{name} is not listed for this chip", f"Listed: {row['chips']}.")

    value = arguments.get(argument, arguments.get("self") if argument in ("input", "x") else None)
    tensor = value[0] if isinstance(value, list | tuple) and value else value
    if not isinstance(tensor, Tensor):
        return
    listed = row["dtypes"].split()
    # Dtypes that torch lacks travel in integer tensors.
    packed = not tensor.is_floating_point() and any(
        "4" in n or "hif" in n for n in listed if "64" not in n
    )
    if listed and _short(tensor.dtype) not in listed and not packed:
        what = f"{name} is not listed for a {_short(tensor.dtype)} `{argument}`"
        yield unverified(what, f"Listed: {', '.join(listed)}.")
    if row["ranks"]:
        least, most = map(int, row["ranks"].split())
        if not least <= tensor.dim() <= most:
            what = f"{name} is not listed for a {tensor.dim()}-dimensional `{argument}`"
            yield unverified(what, f"Reshape it to between {least} and {most} dimensions.")
