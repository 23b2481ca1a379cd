"""A valid call with one argument spoilt either runs, or raises an error that names the operator."""

import functools
import random

import pytest
import torch
from torch.utils._pytree import tree_map_only

from tests.ops.test_declarations import SAMPLED, calls, each
from tests.support import cpu_backing_only

pytestmark = cpu_backing_only  # on a GPU, one bad index ends all later work

MUTATIONS_OF_AN_OPERATOR = 30
#: The large ones fit in no memory, so nothing is ever filled.
NUMBERS = (0, -1, -7, 2**62, 2**63 - 1, -(2**63))


def spoilt(value, kind):
    if isinstance(value, torch.Tensor):
        yield from (None, value.new_zeros(()), value[None])
        yield value.new_zeros(value.shape, dtype=torch.bool)
        yield value.new_zeros(value.shape, dtype=torch.long if value.is_floating_point() else None)
        if value.dim():
            yield from (value[:0], value[..., :0], torch.cat([value, value], dim=-1))
        if value.dtype in (torch.int32, torch.int64):
            yield from (value.float(), torch.full_like(value, -7), torch.full_like(value, 999))
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, float):
        yield from (0.0, -1.0, torch.nan, torch.inf)
    elif isinstance(value, str):
        yield "?"
    elif isinstance(value, list | tuple):
        yield from ([], [*value, *value])
        if value and isinstance(value[0], int):
            yield from ([number] * len(value) for number in NUMBERS)
    elif isinstance(value, int) or kind == "Optional[int]":
        yield from NUMBERS
    elif kind == "Optional[Tensor]":
        yield torch.ones(3)


def mutations(op):
    """None for each tensor, which is the commonest mistake, and a seeded choice of the rest."""
    found = []
    for call in calls(op):
        valid = op.bind(*call)
        for argument in op.schema.arguments:
            values = spoilt(valid[argument.name], str(argument.type))
            found += [(valid, argument.name, value) for value in values]
    random.Random(op.name).shuffle(found)
    return [m for i, m in enumerate(found) if i < MUTATIONS_OF_AN_OPERATOR or m[2] is None]


@each(SAMPLED)
@pytest.mark.filterwarnings("ignore")
def test_errors_name_the_operator(op, configure):
    configure(TORCH_NPU_LIMITS="warn")  # the rules see the call, and so do the checks behind them
    copy = functools.partial(torch.Tensor.to, device="npu", copy=True)
    for valid, name, value in mutations(op):
        arguments = tree_map_only(torch.Tensor, copy, valid | {name: value})
        try:
            op.overload(**arguments)
        except torch.OutOfMemoryError:
            pass
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            assert op.base_name in str(error), f"{name}={value!r}"
            assert "NoneType" not in str(error), f"{name}={value!r}"


@pytest.mark.parametrize("size", [[2**63 - 1], [2**40, 2**40], [2**44]])
def test_a_mask_that_cannot_fit_is_refused_at_once(size):
    with pytest.raises(RuntimeError, match="larger than the chip's memory"):
        torch.ops.npu._npu_dropout_gen_mask.Tensor(torch.ones(1).npu(), size, 0.5, 1, 0)
