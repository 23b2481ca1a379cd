import textwrap

import pytest
from click.testing import CliRunner

from torch_npu._chip.verdicts import all_rules
from torch_npu.cli import cli


def explain(name):
    return CliRunner().invoke(cli, ["explain", name])


def test_a_rule_comes_with_its_source_and_both_examples():
    rule, text = all_rules()["channels-last"], explain(" Channels-Last ").output
    for part in (
        rule.what,
        rule.source,
        rule.fix,
        *(textwrap.indent(e, "    ") for e in rule.example),
    ):
        assert part in text


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("torch_npu.npu_indexing", "indexing-rank"),
        ("aten::copy_", "copy-rank"),
        ("torch.Tensor.to", "float64-cast"),
        ("torch.ops.aten.contiguous.default", "channels-last"),
    ],
)
def test_an_operator_lists_its_rules(name, id):
    assert id in explain(name).output.splitlines()


@pytest.mark.parametrize("name", ["chanels_last", "channels"])
def test_an_unknown_id_suggests_near_ones(name):
    result = explain(name)
    assert result.exit_code == 2
    assert f"no rule {name!r}" in result.output
    assert "channels-last" in result.output
