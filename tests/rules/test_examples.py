"""Each rule finds its own example, on its chips only, and leaves its near miss alone."""

import contextlib

import pytest
import torch

from tests.support import move
from torch_npu._chip import CHIPS, verdicts
from torch_npu._chip.examples import PRELUDE
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.samples import Make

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


@pytest.mark.parametrize("family", ["310P", "910B", "950"])
def test_no_predicate_stumbles_over_a_valid_call(family, configure, findings, monkeypatch):
    def judge_samples():
        for op in OPERATORS.values():
            for sample in op.sample_source(Make(torch.float16)) if op.sample_source else ():
                arguments = op.bind(*move((sample.args, sample.kwargs), "npu"))
                verdicts.judge(f"npu::{op.name}", arguments, computes=True)

    configure(TORCH_NPU_SOC=CHIP_OF[family])
    monkeypatch.setattr(verdicts, "MALFORMED", ())
    assert findings(judge_samples)  # many samples are smaller than a chip allows


def test_a_new_refusal_raises_only_when_strict(configure):
    new = [r for r in RULES.values() if r.kind == "refused" and not r.always and "910B" in r.chips]
    for rule in new[::10]:
        configure(TORCH_NPU_LIMITS="error")
        assert not verdicts.holds(rule)
        configure(TORCH_NPU_LIMITS="strict")
        with pytest.raises((RuntimeError, IndexError, ValueError)):
            program(rule.example.breaks)()


def test_being_strict_hides_no_error(configure):
    def error_of(code, limits):
        configure(TORCH_NPU_LIMITS=limits)
        try:
            program(code)()
        except Exception as error:
            return error

    refusals = [r for r in RULES.values() if r.kind == "refused" and "910B" in r.chips]
    codes = [rule.example.breaks for rule in refusals if rule.predicate][::7]
    failing = {code: error for code in codes if (error := error_of(code, "error"))}
    assert len(failing) > 10
    for code, ordinary in failing.items():
        strict = error_of(code, "strict")
        assert isinstance(strict, type(ordinary)) and str(ordinary) in str(strict), code


def test_a_strict_refusal_writes_nothing(configure):
    configure(TORCH_NPU_LIMITS="strict")
    x = torch.zeros(4, 4, device="npu")
    with pytest.raises(verdicts.ChipLimitError, match="not contiguous"):
        torch.ops.npu.npu_sim_exponential_(x[:, ::2])
    assert not x.any()
