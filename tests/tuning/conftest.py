import pytest
import torch

from torch_npu._runtime.observers import set_observer


@pytest.fixture(autouse=True)
def _untuned():
    yield
    set_observer("aoe", None)
    torch.ops.npu_tuning.forget_choices()
