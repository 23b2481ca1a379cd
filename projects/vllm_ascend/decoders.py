"""Greedy decoding by transformers, by vllm's engine and by its server, behind one signature."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Tokens = list[list[int]]
#: Takes prompts and a length, and gives that many new tokens for each.
Decoder = Callable[[list[str], int], Tokens]


def plain(name: str, dtype: str) -> Decoder:
    """transformers on the CPU. Call it in a process that has not imported torch."""
    os.environ["TORCH_NPU_BACKING"] = "off"
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)

    def decode(prompts: list[str], length: int) -> Tokens:
        greedy = {"do_sample": False, "max_new_tokens": length, "eos_token_id": None}
        inputs = [tokenizer(prompt, return_tensors="pt") for prompt in prompts]
        return [model.generate(**one, **greedy)[0, -length:].tolist() for one in inputs]

    return decode


def engine(name: str, dtype: str, **settings: Any) -> Decoder:
    from vllm import LLM, SamplingParams

    llm = LLM(name, dtype=dtype, **settings)

    def decode(prompts: list[str], length: int) -> Tokens:
        greedy = SamplingParams(temperature=0, max_tokens=length, ignore_eos=True)
        answers = llm.generate(prompts, greedy, use_tqdm=False)
        return [list(answer.outputs[0].token_ids) for answer in answers]

    return decode


@contextlib.contextmanager
def server(name: str, dtype: str) -> Iterator[Decoder]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def decode(prompts: list[str], length: int) -> Tokens:
        question = {"prompt": prompts, "temperature": 0, "max_tokens": length, "ignore_eos": True}
        body = json.dumps({"model": name, "return_token_ids": True, **question}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/v1/completions", body, headers)
        with urllib.request.urlopen(request) as answer:
            return [choice["token_ids"] for choice in json.load(answer)["choices"]]

    options = ["--host=127.0.0.1", f"--port={port}", f"--dtype={dtype}", "--enforce-eager"]
    with subprocess.Popen(["torch-npu", "run", "vllm", "serve", name, *options]) as process:
        try:
            while not _answers(f"{url}/health"):
                if process.poll() is not None:
                    raise RuntimeError(f"vllm serve ended with status {process.returncode}")
                time.sleep(1)
            yield decode
        finally:
            process.terminate()


def _answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url).close()
    except OSError:
        return False
    return True
