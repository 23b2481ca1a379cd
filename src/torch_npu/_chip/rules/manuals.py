"""What upstream's manuals do not list. They are cautious, so that is only unverified."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from torch_npu._chip import chosen_chip
from torch_npu._chip.binding import overloads_of
from torch_npu._chip.declaration import ANY, Predicate, Renamed, Rule, When, rule
from torch_npu._chip.examples import Call, Example
from torch_npu._chip.rules.aten import MANUAL
from torch_npu._chip.tables import aten_kernels, base_name, table
from torch_npu._chip.tensors import short, tensors_in


class _Listed:
    """The operators that have a fact in one column of the table, which is read when needed."""

    def __init__(self, column: str) -> None:
        self.column = column

    @functools.cached_property
    def facts(self) -> dict[str, dict[str, list[str]]]:
        """By operator and argument."""
        facts: dict[str, dict[str, list[str]]] = {}
        for row in filter(lambda row: row[self.column], table("operators")):
            name, argument = row["operator"], row["argument"]
            if argument and not any(argument in names for _, names in overloads_of(name)):
                raise ValueError(f"operators.tsv: there is no {name} with an argument {argument}")
            facts.setdefault(name, {})[argument] = row[self.column].split()
        return facts

    def __iter__(self) -> Iterator[str | Renamed]:
        return iter(self.facts)

    def of(self, operator: str) -> tuple[str, dict[str, list[str]]]:
        name = operator.removeprefix("npu::")
        return name, self.facts.get(name) or self.facts[name.removesuffix("_")]

    def rule(self, id: str, example: Example, **options: Any) -> Callable[[Predicate], Rule]:
        source, fix = "Ascend/op-plugin, docs/zh/custom_APIs", "Try it on the chip."
        return rule(
            id,
            operators=self,
            kind="unverified",
            source=source,
            fix=fix,
            example=example,
            **options,
        )


_CHIPS, _DTYPES, _RANKS = _Listed("chips"), _Listed("dtypes"), _Listed("ranks")
_SWIGLU = Call("torch_npu.npu_swiglu(x)", x="ones(2, 32)")


@_CHIPS.rule(
    "unlisted-chip",
    Example(
        "x = ones(2, 32)\ntorch_npu.npu_mhc_sinkhorn(x.float().view(4, 4, 4))\n"
        "torch_npu.npu_fused_attention_score(*[x.view(1, 1, 4, 16)] * 3, ones(1, 1, 4, 4), 1, 1)",
        "torch_npu.npu_gelu_mul(ones(2, 32))",
    ),
)
def _(operator: str) -> object:
    """a fused operator that is not listed for this chip"""
    name, facts = _CHIPS.of(operator)
    listed = facts[""]
    return chosen_chip().family not in listed and f"{name} is listed only for {', '.join(listed)}"


@_DTYPES.rule("unlisted-dtype", _SWIGLU.but(x="ones(2, 32, dtype='float64')"))
def _(operator: str, arguments: Mapping[str, Any]) -> object:
    """a fused operator that is not listed for an argument's dtype"""
    name, facts = _DTYPES.of(operator)
    for argument, listed in facts.items():
        # Dtypes that torch lacks travel in integer tensors.
        packs = any("4" in n or "hif" in n for n in listed if "64" not in n)
        for tensor in tensors_in([arguments.get(argument)]):
            if short(tensor.dtype) not in listed and (tensor.is_floating_point() or not packs):
                return f"{name} is not listed for a {short(tensor.dtype)} `{argument}`"
    return False


@_RANKS.rule("unlisted-rank", _SWIGLU.but(x="ones(*[2] * 9)"))
def _(operator: str, arguments: Mapping[str, Any]) -> object:
    """a fused operator that is not listed for an argument's number of dimensions"""
    name, facts = _RANKS.of(operator)
    for argument, (least, most) in facts.items():
        for tensor in tensors_in([arguments.get(argument)]):
            if not int(least) <= tensor.dim() <= int(most):
                return f"{name} is listed only for {least} to {most} dimensions of `{argument}`"
    return False


@rule(
    "unlisted-function",
    operators=[ANY],
    kind="unverified",
    source=MANUAL,
    fix="Try it on the chip.",
    example=Call("ones(2, dtype=dtype).erfinv()", dtype="'float32'").but(dtype="'float64'"),
    # The lists lag behind for the dtypes that models run in: `mm` has no bfloat16 there.
    when=When([torch.float64, torch.complex64, torch.complex128]),
)
def _(operator: str, arguments: Mapping[str, Any]) -> object:
    """a PyTorch operator that is not listed for float64 or for complex numbers"""
    unlisted = aten_kernels().get(base_name(operator.removeprefix("aten::")), ())
    for tensor in tensors_in(arguments.values())[:1]:
        if short(tensor.dtype) in unlisted and tensor.device.type == "npu":
            return f"{operator} is not listed for {short(tensor.dtype)}"
    return False
