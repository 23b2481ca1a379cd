"""The rules' examples, as plain runs. On a real chip, with Huawei's package, a failure refutes one.

There RULE_EXAMPLES names a file from tools/rule_examples.py, as `make on-chip` sees to.
"""

import json
import os
from pathlib import Path

import pytest
import torch

ON_A_CHIP = "RULE_EXAMPLES" in os.environ

if ON_A_CHIP:
    EXAMPLES = json.loads(Path(os.environ["RULE_EXAMPLES"]).read_text())
else:
    from tools.rule_examples import examples
    from torch_npu._chip.verdicts import all_rules

    EXAMPLES = {id: example for id, example in examples().items() if all_rules()[id].always}

CHIP = torch.npu.get_device_name().removeprefix("Ascend")
HERE = {id: e for id, e in EXAMPLES.items() if CHIP.startswith(tuple(e["chips"]))}


def run(code):
    exec(code, {})
    torch.npu.synchronize()


@pytest.mark.parametrize("id", HERE)
def test_near_miss_runs(id):
    run(HERE[id]["near_miss"])


@pytest.mark.parametrize("id", [id for id in HERE if HERE[id]["kind"] == "refused"])
def test_breach_is_refused(id):
    with pytest.raises(RuntimeError):
        run(HERE[id]["breaks"])


def test_float64_survives_factories_and_transfers_but_not_casts():
    assert torch.zeros(2, dtype=torch.float64, device="npu").dtype == torch.float64
    assert torch.zeros(2, dtype=torch.float64).npu().double().dtype == torch.float64
    assert torch.zeros(2).npu().double().dtype == torch.float32
