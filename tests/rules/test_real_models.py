"""Models that run on the 910B3 every day give no finding there."""

import pytest
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from tests.downstream.test_diffusers import draw, flux, stable_diffusion


def described(findings):
    return [f"{found.rule}: {found.what} at {found.via or found.code}" for found in findings]


def train(model, loss_of, optimizer):
    for _ in range(2):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert loss.isfinite().item()


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_llama(attention, findings):
    def program():
        model = LlamaForCausalLM(config).to("npu", torch.bfloat16)
        tokens = torch.randint(1, 64, (2, 8), device="npu")
        inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens).triu()}
        optimizer = torch.optim.AdamW(model.parameters())
        train(model, lambda: model(**inputs, labels=tokens).loss, optimizer)
        sampling = {"do_sample": True, "top_k": 8, "top_p": 0.9, "repetition_penalty": 1.1}
        for options in ({}, sampling, {"num_beams": 2}):
            model.eval().generate(**inputs, **options, max_new_tokens=3).tolist()

    config = LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        pad_token_id=0,
        attn_implementation=attention,
    )
    assert described(findings(program)) == []


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu_()


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_resnet(mixed_precision, findings):
    def block(channels):
        return nn.Conv2d(channels, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()

    def loss():
        with torch.autocast("npu", enabled=mixed_precision):
            return nn.functional.cross_entropy(model(images), labels)

    def program():
        train(model, loss, torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=1e-4))
        (model.eval()(images).argmax(1) == labels).float().mean().item()

    body = [*block(3), nn.MaxPool2d(3, 2, 1), Residual(*block(8)), nn.AdaptiveAvgPool2d(1)]
    model = nn.Sequential(*body, nn.Flatten(), nn.Dropout(), nn.Linear(8, 4)).npu()
    images, labels = torch.randn(4, 3, 8, 8).npu(), torch.arange(4).npu()
    assert described(findings(program)) == []


@pytest.mark.parametrize("build", [stable_diffusion, flux])
def test_diffusion(build, findings):
    assert described(findings(lambda: draw(build, "npu", torch.bfloat16))) == []
