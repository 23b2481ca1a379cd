"""Each rule finds its own example, on its chips only, and leaves its near miss alone."""

import contextlib

import pytest

from torch_npu._chip import CHIPS, verdicts
from torch_npu._chip.examples import PRELUDE

RULES = verdicts.all_rules()
CHIP_OF = {chip.family: chip.name for chip in CHIPS}


def program(code, may_fail=False):
    def run():
        # Our own operator, or the backing device's kernel, may turn it down after the rule has.
        with contextlib.suppress(*[RuntimeError, IndexError, ValueError] * may_fail):
            exec(compile(PRELUDE + code, "example.py", "exec"), {})

    return run


def usual_family(families):
    return "910B" if "910B" in families else families[0]


@pytest.mark.parametrize("id", RULES)
def test_rule(id, configure, findings):
    rule = RULES[id]
    breach = program(rule.example.breaks, may_fail=True)
    configure(TORCH_NPU_SOC=CHIP_OF[usual_family(rule.chips)])
    assert "example.py" in [f.file for f in findings(breach) if f.rule == id]
    near_miss = findings(program(rule.example.near_miss))
    assert [f.rule for f in near_miss if f.rule == id or f.kind == "refused"] == []
    if others := [family for family in CHIP_OF if family not in rule.chips]:
        configure(TORCH_NPU_SOC=CHIP_OF[usual_family(others)])
        assert id not in [f.rule for f in findings(breach)]
