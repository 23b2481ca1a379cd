"""vllm-ascend must give the greedy float32 tokens that transformers gives on the CPU.

Each case leaves every engine setting that it does not name at its default.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import decoders
from decoders import SMOL, Tokens

PROMPTS = ["The capital of France is", "def fibonacci(n):", "Once upon a time, by the sea, lived"]
LENGTH = 16
ENGINES: dict[str, dict[str, Any]] = {
    "eager": {"enforce_eager": True},
    "graph": {},
    "moe": {"enforce_eager": True, "tensor_parallel_size": 2, "enable_expert_parallel": True},
}


def save_tiny_moe(folder: str) -> None:
    os.environ["TORCH_NPU_BACKING"] = "off"
    import torch
    from transformers import AutoTokenizer, Qwen3MoeConfig, Qwen3MoeForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(1)
    sizes = {"hidden_size": 128, "moe_intermediate_size": 64, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": True}
    # Weights this large make the tokens depend on the experts.
    rest = {"vocab_size": len(tokenizer), "max_position_embeddings": 512, "initializer_range": 0.2}
    Qwen3MoeForCausalLM(Qwen3MoeConfig(**sizes, **heads, **experts, **rest)).save_pretrained(folder)


def from_transformers(model: str) -> Tokens:
    return decoders.plain(model, "float32")(PROMPTS, LENGTH)


def from_vllm(model: str, case: str) -> Tokens:
    if case != "serve":
        return decoders.engine(model, "float32", **ENGINES[case])(PROMPTS, LENGTH)
    with decoders.server(model, "float32") as decode:
        return decode(PROMPTS, LENGTH)


def main(case: str, folder: str) -> None:
    model = folder if case == "moe" else SMOL
    with ProcessPoolExecutor(1) as elsewhere:  # vllm forks, so no threads may start here
        if case == "moe":
            os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "0,1"
            elsewhere.submit(save_tiny_moe, folder).result()
        expected = elsewhere.submit(from_transformers, model).result()
    found = from_vllm(model, case)
    if found != expected:
        raise SystemExit(f"{case}: vllm gave {found}, and transformers {expected}")
    print(f"{case}: all {LENGTH * len(PROMPTS)} tokens are transformers'")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*ENGINES, "serve"])
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().case, folder)
