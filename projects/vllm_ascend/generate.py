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
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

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
Generate = Callable[[list[str], int], Tokens]


class Result(NamedTuple):
    tokens: Tokens
    rate: float | None = None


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


def measure(generate: Generate, timed: bool) -> Result:
    """The tokens, and the best of three rates of decoding one sequence, without its prefill."""

    def seconds(length: int) -> float:
        start = time.perf_counter()
        generate(PROMPTS[:1], length)
        return time.perf_counter() - start

    tokens = generate(PROMPTS, LENGTH)
    if not timed:
        return Result(tokens)
    long, short = (min(seconds(length) for _ in range(3)) for length in (1 + LENGTH, 1))
    return Result(tokens, LENGTH / (long - short))


def from_transformers(name: str, dtype: str, timed: bool) -> Result:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)

    def generate(prompts: list[str], length: int) -> Tokens:
        greedy = {"do_sample": False, "max_new_tokens": length, "eos_token_id": None}
        inputs = [tokenizer(prompt, return_tensors="pt") for prompt in prompts]
        return [model.generate(**one, **greedy)[0, -length:].tolist() for one in inputs]

    return measure(generate, timed)


def from_engine(name: str, dtype: str, timed: bool, settings: dict[str, Any]) -> Result:
    from vllm import LLM, SamplingParams

    engine = LLM(name, dtype=dtype, **settings)

    def generate(prompts: list[str], length: int) -> Tokens:
        greedy = SamplingParams(temperature=0, max_tokens=length, ignore_eos=True)
        answers = engine.generate(prompts, greedy, use_tqdm=False)
        return [list(answer.outputs[0].token_ids) for answer in answers]

    return measure(generate, timed)


@contextlib.contextmanager
def server(name: str, dtype: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = ["--host=127.0.0.1", f"--port={port}", f"--dtype={dtype}", "--enforce-eager"]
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


def from_server(name: str, dtype: str, timed: bool) -> Result:
    def generate(prompts: list[str], length: int) -> Tokens:
        question = {"prompt": prompts, "temperature": 0, "max_tokens": length, "ignore_eos": True}
        body = json.dumps({"model": name, "return_token_ids": True, **question}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/v1/completions", body, headers)
        with urllib.request.urlopen(request) as answer:
            return [choice["token_ids"] for choice in json.load(answer)["choices"]]

    with server(name, dtype) as url:
        return measure(generate, timed)


def without_npu() -> None:
    os.environ["TORCH_NPU_BACKING"] = "off"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*CASES, "serve"])
    parser.add_argument("--dtype", default="float32", help="tokens are compared in float32 only")
    parser.add_argument("--speed", action="store_true", help="print both sides' tokens a second")
    options = parser.parse_args()
    case = options.case
    with tempfile.TemporaryDirectory() as folder:
        job = folder if case == "moe" else SMOL, options.dtype, options.speed
        # vllm forks, so no threads may start here.
        with ProcessPoolExecutor(1, initializer=without_npu) as elsewhere:
            if case == "moe":
                os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "0,1"
                elsewhere.submit(save_tiny_moe, folder).result()
            plain = elsewhere.submit(from_transformers, *job).result()
        vllm = from_server(*job) if case == "serve" else from_engine(*job, CASES[case])
    if options.speed:
        print(f"{case}: vllm decodes {vllm.rate:.2f} tokens/s, and transformers {plain.rate:.2f}")
    if options.dtype == "float32":
        if vllm.tokens != plain.tokens:
            raise SystemExit(f"{case}: vllm gave {vllm.tokens}, and transformers {plain.tokens}")
        print(f"{case}: all {LENGTH * len(PROMPTS)} tokens are transformers'")


if __name__ == "__main__":
    main()
