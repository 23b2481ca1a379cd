"""The chip's rules that hold in every run. The core passes only unusual calls to them."""

import collections
import functools
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip, rules
from torch_npu._chip.rules import DtypeRule, Rule
from torch_npu._limits import report
from torch_npu._rules.callers import called_by_user
from torch_npu._runtime.native import core
from torch_npu._runtime.observers import schema_of
from torch_npu._runtime.settings import settings

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
# These move bytes, or nothing at all.
_NO_ARITHMETIC = {"aten::resize_", "aten::_local_scalar_dense", "aten::is_pinned"}


def arm() -> None:
    """Show the core which dtypes the chosen chip has rules for."""
    if settings().limits == "off":
        core().set_judge(None, [])
        return
    dtypes = {
        getattr(torch, name)
        for operator, found in _dtype_rules(chosen_chip().family).items()
        for rule in found
        for name in rule.dtypes
        if operator.startswith("aten::")
    }
    if chosen_chip().family in rules.FLOAT8_CAST.families:
        dtypes.update(_FLOAT8)
    if not chosen_chip().has_bfloat16:
        dtypes.add(torch.bfloat16)
    core().set_judge(_judge, list(dtypes))


def has_dtype_rules(operator: str) -> bool:
    return any(operator in rule.operators for rule in rules.DTYPE_RULES)


def judge_dtypes(operator: str, arguments: dict[str, Any]) -> None:
    for rule in _dtype_rules(chosen_chip().family).get(operator, ()):
        tensor = arguments.get(rule.argument)
        dtype = str(tensor.dtype).removeprefix("torch.") if isinstance(tensor, Tensor) else None
        if dtype in rule.dtypes and called_by_user(operator):
            what = f"{dtype} for `{rule.argument}` of {operator.partition('::')[2]}"
            report(Rule("refused", what, rule.fix, rule.source), list(arguments.values()))


@functools.cache
def _dtype_rules(family: str) -> dict[str, list[DtypeRule]]:
    by_operator = collections.defaultdict(list)
    for rule in rules.DTYPE_RULES:
        for operator in rule.operators if family in rule.families else ():
            by_operator[operator].append(rule)
    return dict(by_operator)


def _judge(operator: str, values: list[Any]) -> bool:
    schema = schema_of(operator)
    arguments = {a.name: value for a, value in zip(schema.arguments, values, strict=True)}
    if schema.name.startswith("aten::"):
        judge_dtypes(schema.name, arguments)
    broken = _broken_rules(schema.name, arguments)
    if not (broken and called_by_user(schema.name)):
        return False
    for rule in broken:
        report(rule, values)
    return rules.FLOAT64_CAST in broken


def _broken_rules(operator: str, arguments: dict[str, Any]) -> list[Rule]:
    if operator in ("aten::to", "aten::contiguous"):
        # Autograd's formulas convert to whatever the forward pass had.
        if torch._C._current_autograd_node() is not None:
            return []
        # The core sees these as numbers: 2 and 3 are the two channels-last formats.
        to_channels_last = arguments["memory_format"] in (2, 3)
        return [rules.CHANNELS_LAST if to_channels_last else rules.FLOAT64_CAST]
    if operator == "aten::copy_":
        return _broken_by_copy(arguments["self"], arguments["src"])
    if operator in _NO_ARITHMETIC:
        return []
    lists = (value if isinstance(value, list) else [value] for value in arguments.values())
    tensors = [item for items in lists for item in items if isinstance(item, Tensor)]
    return [
        *[rules.BFLOAT16] * any(tensor.dtype == torch.bfloat16 for tensor in tensors),
        *[rules.MANY_DIMENSIONS] * any(tensor.dim() > 8 for tensor in tensors),
    ]


def _broken_by_copy(target: Tensor, source: Tensor) -> list[Rule]:
    if target.device != source.device:  # the host converts and rearranges for a transfer
        return []
    cast = {target.dtype, source.dtype} if target.dtype != source.dtype else set()
    rearranges = target.stride() != source.stride()
    return [
        *[rules.BFLOAT16] * (torch.bfloat16 in cast),
        *[rules.FLOAT8_CAST] * (not cast.isdisjoint(_FLOAT8)),
        *[rules.MANY_DIMENSIONS_COPY] * (target.dim() > 8 and rearranges),
    ]
