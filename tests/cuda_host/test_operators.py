"""Every operator's samples run, and only those that the manual lists wait for the GPU."""

import re
from pathlib import Path

import pytest

from tests.cuda_host.calls import logged
from tests.cuda_host.samples import NEED_VALUES, RUNNABLE, backward, calls_of
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.host_use import needs_host

MANUAL = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text()
WAITING = set(
    re.findall(r"`(_?npu_\w+)`", MANUAL.split("## Operators that wait")[1].split("##")[0])
)


@pytest.mark.parametrize("op", RUNNABLE, ids=lambda op: op.name)
def test_samples(op):
    for arguments in calls_of(op):
        with logged() as forward:
            results = op.overload(**arguments)
        with logged() as gradient:
            backward(results if op.differentiable else ())
        assert op.base_name in WAITING or forward.cost.waits == gradient.cost.waits == 0
        assert needs_host(op.overload) or forward.cost.waits == forward.cost.uploads == 0


@pytest.mark.parametrize("name", sorted(WAITING - NEED_VALUES))
def test_what_the_manual_lists_does_wait(name):
    calls = [
        (op, arguments) for op in RUNNABLE if op.base_name == name for arguments in calls_of(op)
    ]
    with logged() as log:
        for op, arguments in calls:
            op.overload(**arguments)
    assert log.cost.waits


def test_the_manual_lists_what_the_stub_cannot_run():
    assert NEED_VALUES <= WAITING
    assert all(needs_host(OPERATORS[name].overload) for name in NEED_VALUES)
