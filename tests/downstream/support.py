"""Tiny models with random weights, and a way to see which `npu_*` operators they reach."""

import contextlib
from collections import Counter

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from torch_npu._runtime.observers import set_observer

LAYERS = 2
VOCABULARY = 64


@contextlib.contextmanager
def npu_calls():
    """Yields a counter of the calls that each operator gets on npu tensors."""
    calls = Counter()
    set_observer("calls", lambda schema, _: calls.update([schema.name.removeprefix("npu::")]))
    try:
        yield calls
    finally:
        set_observer("calls", None)


def tiny_llama(attention, dtype):
    """The same weights on every call, on the CPU."""
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.15,  # with the default, attention is too flat to show a wrong mask
        pad_token_id=0,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention, dtype=dtype)


def counting_sequences(count, length=12):
    """A data set that is quickly learned: each token is one more than the last."""
    rows = torch.arange(count)[:, None] + torch.arange(1, length + 1)
    return [{"input_ids": row, "labels": row} for row in rows]


def relative_error(result, exact):
    result, exact = result.detach().cpu().float(), exact.detach().cpu().float()
    return ((result - exact).norm() / exact.norm()).item()
