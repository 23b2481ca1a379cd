"""Prints docs/operators.md, from the declarations and the list of upstream's operators."""

import csv
import inspect
import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path

import torch_npu
from torch_npu._kernels import find_kernel
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.declaration import Operator

HEADER = """\
# Operators

`python tools/operator_table.py > docs/operators.md` writes this page. It lists every operator in
upstream's `npu` library. Of the {for_users} that are public, have a manual page or are called by
other projects, **{present} are here**. The others that are here are mostly their gradients.
`help(torch_npu.<name>)` gives each formula.

- **Status.** An absent operator is not an attribute of `torch_npu`, so `hasattr` tells the truth.
  *Internal* marks those that upstream does not offer to users.
- **Unsupported options** raise `NotImplementedError`: an argument named alone when it is not at its
  default, and otherwise for the values that follow it. So does `round_mode="hybrid"` everywhere.
- **Arguments without effect** are listed at the end, each with the reason.
- **Tuned** names the backings with a kernel of their own. Otherwise plain PyTorch runs.
- **Evidence** is the best that op-plugin offers to check the operator against. *Test passed*
  ({grades[test passed]}): one of its tests calls the operator, asserts something, and
  [passes here](coverage.md). *Test read* ({grades[test read]}): it has such tests, but they fail
  here or need several npus. *Manual* ({grades[manual]}): it has only a description. *Source*
  ({grades[source]}): there are only its C++ and its callers. Tests under the CANN licence count for
  nothing.
"""
COLUMNS = "| Operator | Status | Unsupported options | Tuned | Evidence |\n|---|---|---|---|---|"
HINT = "steers only a chip's scheduling or precision mode"


def tuned_on(op: Operator, source: str) -> list[str]:
    shares_attention = ".attention." in op.reference.__module__ and re.search(r"\battend", source)
    names = [op.name, *(["attention"] if shares_attention else [])]
    return [b for b in ("cpu", "cuda") if any(find_kernel(name, b) for name in names)]


def read_table(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


EVIDENCE = {entry["operator"]: entry["evidence"] for entry in read_table("upstream_evidence.tsv")}


def row(name: str, overloads: list[Operator], for_users: bool = True) -> str:
    note = "" if for_users else ", internal"
    if not overloads:
        status = "yes, as a Python function" if hasattr(torch_npu, name) else "absent"
        return f"| `{name}` | {status}{note} | | | |"
    source = Path(inspect.getfile(overloads[0].reference)).read_text(encoding="utf-8")
    options = list(dict.fromkeys(f"`{a}`" for op in overloads for a in op.unimplemented))
    values = {a: text for op in overloads for a, text in op.unimplemented_values.items()}
    options += [f"`{argument}` {text}" for argument, text in values.items()]
    tuned = dict.fromkeys(backing for op in overloads for backing in tuned_on(op, source))
    status = "with gradient" if any(op.differentiable for op in overloads) else "yes"
    cells = (
        f"`{name}`",
        status + note,
        "; ".join(options),
        ", ".join(tuned),
        EVIDENCE.get(name, ""),
    )
    return f"| {' | '.join(cells)} |"


def arguments_without_effect() -> list[str]:
    operators = defaultdict(set)
    for op in OPERATORS.values():
        for argument, reason in (dict.fromkeys(op.hints, HINT) | dict(op.ignored)).items():
            operators[argument, reason].add(f"`{op.base_name}`")
    return [
        "\n## Arguments without effect\n",
        "| Argument | Reason | Operators |\n|---|---|---|",
        *(
            f"| `{argument}` | {reason} | {', '.join(sorted(names))} |"
            for (argument, reason), names in sorted(operators.items())
        ),
    ]


def page() -> str:
    upstream = sorted(read_table("upstream_operators.tsv"), key=lambda entry: entry["family"])
    ours = defaultdict(list)
    for op in OPERATORS.values():
        ours[op.base_name].append(op)

    wanted = [entry["operator"] for entry in upstream if entry["for_users"] == "yes"]
    lines = [
        HEADER.format(
            for_users=len(wanted),
            present=sum(hasattr(torch_npu, name) for name in wanted),
            grades=Counter(map(EVIDENCE.get, ours)),
        )
    ]
    for family, entries in itertools.groupby(upstream, lambda entry: entry["family"]):
        lines += [f"## {family.replace('_', ' ').capitalize()}\n", COLUMNS]
        for entry in entries:
            name = entry["operator"]
            lines.append(row(name, ours.pop(name, []), entry["for_users"] == "yes"))
        lines.append("")
    lines += ["## ATB's serving operators, and this project's own helpers\n", COLUMNS]
    lines += [row(name, ours[name]) for name in sorted(ours)]
    return "\n".join([*lines, *arguments_without_effect()])


if __name__ == "__main__":
    print(page())
