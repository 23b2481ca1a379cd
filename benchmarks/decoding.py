"""Decoding with the fused operators under NPUGraph against llama.cpp

Both decode one sequence greedily from the same bfloat16 weights, with the same threads. The peer
needs `pip install gguf llama-cpp-python`, which builds llama.cpp for the machine.
"""

import importlib.util
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import _llamas
from benchmarks._timing import medians, print_header, print_row
from examples.paged_decoding import Decoder

_PROMPT, _ROUNDS, _TOKENS_A_ROUND = list(range(100, 132)), 9, 8
_LENGTH = 2 + _ROUNDS * _TOKENS_A_ROUND


def _write_gguf(model: Any, path: Path) -> None:
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(float(config.rope_parameters["rope_theta"]))
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        name = names.get_name(key, try_suffixes=[".weight"])
        if "q_proj" in key or "k_proj" in key:  # llama.cpp turns neighbouring channels
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        if weight.dim() == 1:
            writer.add_tensor(name, weight.float().numpy())
        else:
            bits = weight.view(torch.uint8).numpy()
            writer.add_tensor(name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _llama_cpp_steps(path: Path, vocabulary: int) -> Iterator[int]:
    import llama_cpp as llama
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx = len(_PROMPT) + _LENGTH
    settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
    context, tokens = llama.llama_init_from_model(model, settings), _PROMPT
    try:
        while True:
            array = (llama.llama_token * len(tokens))(*tokens)
            if status := llama.llama_decode(context, llama.llama_batch_get_one(array, len(tokens))):
                raise RuntimeError(f"llama_decode gave {status}")
            logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), [vocabulary])
            tokens = [int(logits.argmax())]
            yield tokens[0]
    finally:
        llama.llama_free(context)
        llama.llama_model_free(model)


@torch.no_grad()
def _compare(name: str, path: Path) -> None:
    model = _llamas.load(name, torch.bfloat16)
    _write_gguf(model, path)
    ours = map(int, Decoder(model).steps([_PROMPT], _LENGTH))
    theirs = _llama_cpp_steps(path, model.config.vocab_size)
    agree = next(ours) == next(theirs)
    steps = {"llama.cpp": theirs.__next__, "npu": ours.__next__}
    times = medians(steps, _ROUNDS, _TOKENS_A_ROUND, warm_ups=1)
    rates = (f"{1 / time:.1f}" for time in times.values())
    print_row(name, *rates, f"{times['llama.cpp'] / times['npu']:.2f}", "yes" if agree else "no")


def main(only: str) -> None:
    if not all(map(importlib.util.find_spec, ("gguf", "llama_cpp"))):
        return print("Skipped: it needs gguf and llama-cpp-python.")
    print_header("Model", "llama.cpp, tokens/s", "npu", "npu / llama.cpp", "Same first token")
    for name in _llamas.NAMES:
        if only in name:
            with tempfile.TemporaryDirectory() as folder:
                _compare(name, Path(folder, "model.gguf"))
