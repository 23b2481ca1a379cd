"""The refusals, as plain runs. With upstream's package on a real chip, a failure refutes a rule."""

import pytest
import torch

from tests.rules.cases import ALL, CASES

REFUSED = {name: case for name, case in CASES.items() if case.kind == "refused"}


@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_refusal(case):
    name = torch.npu.get_device_name().removeprefix("Ascend")
    (family,) = (family for family in ALL if name.startswith(family))

    def run():
        case.run()
        torch.npu.synchronize()

    if family in case.families:
        with pytest.raises(RuntimeError):
            run()
    else:
        run()


def test_float64_survives_factories_and_transfers_but_not_casts():
    assert torch.zeros(2, dtype=torch.float64, device="npu").dtype == torch.float64
    assert torch.zeros(2, dtype=torch.float64).npu().double().dtype == torch.float64
    assert torch.zeros(2).npu().double().dtype == torch.float32
