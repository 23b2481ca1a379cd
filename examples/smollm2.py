"""Runs a pretrained model through transformers on `npu`, as it is and with the fused operators.

Both must give the CPU's greedy text. Needs `pip install transformers`, and downloads 270 MB.
"""

import functools
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama import modeling_llama as llama

import torch_npu

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rms_norm(self: llama.LlamaRMSNorm, x: Tensor) -> Tensor:
    return torch_npu.npu_rms_norm(x, self.weight, self.variance_epsilon)[0]


def mlp(self: llama.LlamaMLP, x: Tensor) -> Tensor:
    return self.down_proj(torch_npu.npu_swiglu(torch.cat([self.gate_proj(x), self.up_proj(x)], -1)))


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return torch_npu.npu_rotary_mul(q, cos, sin), torch_npu.npu_rotary_mul(k, cos, sin)


@functools.cache
def causal_mask() -> Tensor:
    return torch.ones(2048, 2048, dtype=torch.bool, device="npu").triu(1)


def attention(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """For prompts without padding. Mode 3 lines the last query up with the last cached key."""
    output = torch_npu.npu_fusion_attention(
        q, k, v, q.shape[1], "BNSD", atten_mask=causal_mask(), scale=scaling, sparse_mode=3
    )[0]
    return output.transpose(1, 2), None


def generate(model: Any, prompt: Tensor, length: int) -> list[int]:
    tokens = model.generate(prompt.to(model.device), max_new_tokens=length, do_sample=False)
    return tokens[0, prompt.shape[1] :].tolist()


def generate_three_ways(model: Any, prompt: Tensor, length: int) -> dict[str, list[int]]:
    answers = {"cpu": generate(model, prompt, length), "npu": generate(model.npu(), prompt, length)}
    AttentionInterface.register("npu_fusion", attention)
    model.set_attn_implementation("npu_fusion")
    with (
        mock.patch.object(llama.LlamaRMSNorm, "forward", rms_norm),
        mock.patch.object(llama.LlamaMLP, "forward", mlp),
        mock.patch.object(llama, "apply_rotary_pos_emb", rotary),
    ):
        answers["npu, fused"] = generate(model, prompt, length)
    return answers


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    answers = generate_three_ways(model, prompt["input_ids"], length=40)
    for where, tokens in answers.items():
        print(f"{where:>10}: {tokenizer.decode(tokens)!r}")
    if any(tokens != answers["cpu"] for tokens in answers.values()):
        raise SystemExit("The answers differ.")
    print("All three are the same.")


if __name__ == "__main__":
    main()
