"""`torch-npu explain`."""

import textwrap

import click

from torch_npu._check.ids import no_such_rule
from torch_npu._check.ignores import comment_for
from torch_npu._check.report import KINDS
from torch_npu._chip.declaration import ANY, Renamed, Rule
from torch_npu._chip.examples import PRELUDE
from torch_npu._chip.verdicts import all_rules


@click.command()
@click.argument("name", metavar="ID|OPERATOR")
def explain(name: str) -> None:
    """Show a rule with its source and examples, or list the rules of an operator.

    An operator is named as in `npu_rms_norm`, `torch.matmul` or `aten::add`.
    """
    typed = name.strip().strip("[]").lower()
    rules = all_rules()
    if typed in rules:
        click.echo(_description(rules[typed]))
    elif found := [r for r in rules.values() if _bare(typed) in map(_bare, _operators(r))]:
        click.echo(_listing(found))
    else:
        raise click.UsageError(f"No rule names such an operator, and {no_such_rule(name.strip())}")


def _description(rule: Rule) -> str:
    operators = ["any that computes" if name == ANY else name for name in _operators(rule)]
    facts = {
        "kind": rule.kind,
        "chips": ", ".join(rule.chips),
        "operators": textwrap.shorten(", ".join(operators), 400, placeholder=" ..."),
        "fix": rule.fix,
        "source": rule.source,
        "ignore": comment_for(rule.id),
    }
    rows = [f"  {label + ':':<11}{text}" for label, text in facts.items() if text]
    samples = {
        "This breaks it:": rule.example.breaks,
        "This does not:": rule.example.near_miss,
        "To run either, put this first:": PRELUDE,
    }
    blocks = [f"{rule.id}: {rule.what}", "\n".join(rows)]
    for title, code in samples.items():
        blocks += [title, textwrap.indent(code.strip(), "    ")]
    return "\n\n".join(blocks)


def _listing(rules: list[Rule]) -> str:
    rules = sorted(rules, key=lambda rule: (KINDS.index(rule.kind), rule.id))
    return "\n".join(f"{r.id}\n  {r.kind} on {', '.join(r.chips)}: {r.what}" for r in rules)


def _operators(rule: Rule) -> list[str]:
    return [entry.operator if isinstance(entry, Renamed) else entry for entry in rule.operators]


def _bare(operator: str) -> str:
    """`add` for `aten::add.Tensor`, `torch.ops.aten.add.Tensor` and `torch.Tensor.add_`."""
    if operator.startswith(("torch.ops.", "aten.")):
        operator = operator.removeprefix("torch.ops.").replace(".", "::", 1)
    _, qualified, name = operator.rpartition("::")
    return (name.partition(".")[0] if qualified else name.rpartition(".")[2]).lower().rstrip("_")
