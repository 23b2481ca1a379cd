"""Unmodified transformers and diffusers on npu against plain PyTorch"""

import copy
import functools
import math
import timeit
from collections.abc import Callable
from typing import Any

import torch
from transformers import BertConfig, BertModel

from benchmarks import _llamas
from benchmarks._networks import NETWORKS
from benchmarks._timing import medians, print_header, print_row

Step = Callable[[], object]
_PROMPT, _NEW_TOKENS = 128, 8
_MOST_ROUNDS, _SECONDS_FOR_PLAIN = 15, 12


def _tokens(model: Any, count: int) -> torch.Tensor:
    return torch.arange(100, 100 + count, device=model.device).unsqueeze(0)


def _decoding(model: Any) -> Step:
    prompt = _tokens(model, 1)
    return lambda: model.generate(prompt, min_new_tokens=_NEW_TOKENS, max_new_tokens=_NEW_TOKENS)


def _prefill(model: Any) -> Step:
    return torch.no_grad()(lambda: model(_tokens(model, _PROMPT), logits_to_keep=1))


def _training(model: Any) -> Step:
    tokens, optimizer = _tokens(model, _PROMPT), torch.optim.SGD(model.parameters(), lr=1e-6)

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


_WORK = {
    "decoding": (_decoding, _NEW_TOKENS),
    "prefill": (_prefill, _PROMPT),
    "training": (_training, _PROMPT),
}
# Without bfloat16 instructions, one plain step of this takes many minutes.
_TOO_SLOW = (
    set() if torch.ops.mkldnn._is_mkldnn_bf16_supported() else {"random 1.1B, bfloat16, training"}
)
_OTHERS = {
    **{name: NETWORKS[name] for name in ("ResNet-50, 224x224", "UNet, 32x32")},
    "BERT-base, 128 tokens": lambda: (BertModel(BertConfig()), torch.randint(1000, (1, 128))),
}


def _compare(name: str, plain: Step, ours: Step, count: int) -> None:
    ours()
    rounds = min(math.ceil(_SECONDS_FOR_PLAIN / timeit.timeit(plain, number=1)), _MOST_ROUNDS)
    times = medians({"plain": plain, "npu": ours}, rounds, warm_ups=0)
    rates = (f"{count / time:.1f}" for time in times.values())
    print_row(name, *rates, f"{times['plain'] / times['npu']:.2f}")


def main(only: str) -> None:
    print_header("Work", "Plain, tokens or images/s", "npu", "Speed-up")
    for name in _llamas.NAMES:
        for dtype in (torch.bfloat16, torch.float32):
            rows = {f"{name}, {str(dtype)[6:]}, {work}": _WORK[work] for work in _WORK}
            if rows := {row: rows[row] for row in rows if only in row and row not in _TOO_SLOW}:
                plain = _llamas.load(name, dtype)
                ours = copy.deepcopy(plain).npu()
                for row, (step, count) in rows.items():
                    _compare(row, step(plain), step(ours), count)
                del plain, ours
                torch.npu.empty_cache()
    for name, make in _OTHERS.items():
        if only in name:
            with torch.no_grad():
                plain, x = make()
                ours, on_npu = copy.deepcopy(plain.eval()).npu(), x.npu()
                steps = functools.partial(plain, x), functools.partial(ours, on_npu)
                _compare(f"{name}, float32 inference", *steps, 1)
