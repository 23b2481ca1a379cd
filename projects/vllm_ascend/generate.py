"""vllm-ascend must give the greedy float32 tokens that transformers gives on the CPU.

Each case leaves every engine setting that it does not name at its default.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "def fibonacci(n):", "Once upon a time, by the sea, lived"]
LENGTH = 16
CASES: dict[str, dict[str, Any]] = {
    "eager": {"enforce_eager": True},
    "graph": {},
    "small-graph": {"max_num_seqs": 4, "max_num_batched_tokens": 256},
    "moe": {"enforce_eager": True, "tensor_parallel_size": 2, "enable_expert_parallel": True},
}
Tokens = list[list[int]]


def save_tiny_moe(folder: str) -> None:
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


def from_transformers(name: str) -> Tokens:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    greedy = {"do_sample": False, "max_new_tokens": LENGTH, "eos_token_id": None}
    prompts = [tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS]
    return [model.generate(**prompt, **greedy)[0, -LENGTH:].tolist() for prompt in prompts]


def from_engine(name: str, settings: dict[str, Any]) -> Tokens:
    from vllm import LLM, SamplingParams

    greedy = SamplingParams(temperature=0, max_tokens=LENGTH, ignore_eos=True)
    answers = LLM(name, dtype="float32", **settings).generate(PROMPTS, greedy)
    return [list(answer.outputs[0].token_ids) for answer in answers]


@contextlib.contextmanager
def server(name: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = ["--host=127.0.0.1", f"--port={port}", "--dtype=float32", "--enforce-eager"]
    with subprocess.Popen(["torch-npu", "run", "vllm", "serve", name, *options]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def from_server(name: str) -> Tokens:
    question = {"prompt": PROMPTS, "temperature": 0, "max_tokens": LENGTH, "ignore_eos": True}
    body = json.dumps({"model": name, "return_token_ids": True, **question}).encode()
    with server(name) as url:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/v1/completions", body, headers)
        with urllib.request.urlopen(request) as answer:
            return [choice["token_ids"] for choice in json.load(answer)["choices"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*CASES, "serve"])
    case = parser.parse_args().case
    with tempfile.TemporaryDirectory() as folder:
        name = folder if case == "moe" else SMOL
        with ProcessPoolExecutor(1) as elsewhere:  # vllm forks, so no threads may start here
            if case == "moe":
                os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "0,1"
                elsewhere.submit(save_tiny_moe, folder).result()
            expected = elsewhere.submit(from_transformers, name).result()
        actual = from_server(name) if case == "serve" else from_engine(name, CASES[case])
    if actual != expected:
        raise SystemExit(f"{case}: vllm gave {actual}, and transformers {expected}")
    print(f"{case}: all {LENGTH * len(PROMPTS)} tokens are transformers'")


if __name__ == "__main__":
    main()
