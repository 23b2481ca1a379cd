"""The examples, at a small size and without a download."""

from pathlib import Path

import pytest
import torch

from torch_npu import _kernels
from torch_npu._runtime.native import core


@pytest.fixture(autouse=True)
def _examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "examples")


def test_the_demo_model_trains_like_plain_pytorch():
    from tiny_llama import FusedOps, PlainOps, Trainer

    trainers = Trainer(FusedOps(), "npu", torch.float32), Trainer(PlainOps(), "cpu", torch.float32)
    batch = torch.randint(256, (2, 17))
    fused, plain = ([trainer.step(batch) for _ in range(3)] for trainer in trainers)
    assert fused == pytest.approx(plain, rel=1e-3)
    assert fused[-1] < fused[0] / 2


def test_llama_generates_the_same_tokens_with_the_fused_operators():
    from smollm2 import generate_three_ways
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 99}
    config = LlamaConfig(
        num_attention_heads=4, num_key_value_heads=2, initializer_range=1.0, **sizes
    )
    core().forget_shortcuts()
    before = _kernels.runs.copy()
    answers = generate_three_ways(LlamaForCausalLM(config), torch.randint(3, 99, (1, 5)), length=6)
    assert answers["cpu"] == answers["npu"] == answers["npu, fused"]
    assert {"npu_rms_norm", "npu_rotary_mul", "npu_swiglu"} <= set(_kernels.runs - before)
