"""Each attention path at its usual length, and at ten times that

In bfloat16, with heads of size 128. Training is causal, forward and backward, with one sequence and
head: its work grows a hundredfold. Decoding has 32 sequences of 8 heads that share a key head: one
is of the length given, or all share a prefix of it, and the rest have 128 tokens. Memory is how far
the process's peak rises over one call, so it counts temporaries, and needs Linux.
"""

import ctypes
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_npu
from benchmarks._timing import medians, print_header, print_row

#: A call, and the number of distinct keys that it uses.
Case = tuple[Callable[[], object], int]

SIZE, BLOCK, BATCH, HEADS = 128, 128, 32, 8
TRAINING_LENGTH, DECODING_LENGTH = 1024, 4096


def _random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randint(-2, 3, shape, dtype=dtype, device="npu")


def _training(attend: Callable[..., Tensor], length: int, value_size: int = SIZE) -> Case:
    inputs = [_random(1, 1, length, size).requires_grad_() for size in (SIZE, SIZE, value_size)]
    return lambda: torch.autograd.grad(attend(*inputs).sum(), inputs), length


def _sdpa(length: int, p: float = 0, value_size: int = SIZE) -> Case:
    attend = functools.partial(F.scaled_dot_product_attention, dropout_p=p, is_causal=True)
    return _training(attend, length, value_size)


def _fusion(length: int, p: float = 0) -> Case:
    triangle = torch.ones(2048, 2048, dtype=torch.bool, device="npu").triu(1)
    options = {"atten_mask": triangle, "sparse_mode": 3, "scale": SIZE**-0.5, "keep_prob": 1 - p}
    return _training(
        lambda *inputs: torch_npu.npu_fusion_attention(*inputs, 1, "BNSD", **options)[0], length
    )


def _ragged(length: int) -> tuple[list[int], Tensor, int]:
    """The lengths, a block table for them, and the number of blocks."""
    count = length // BLOCK
    table = torch.full((BATCH, count), -1, dtype=torch.int32)
    table[0], table[1:, 0] = torch.arange(count), count + torch.arange(BATCH - 1)
    return [length] + [BLOCK] * (BATCH - 1), table.npu(), count + BATCH - 1


def _infer(cache: Tensor, lengths: list[int], **options: Any) -> Callable[[], object]:
    if cache.dtype == torch.int8:
        options["antiquant_scale"] = _random(2, SIZE)
    return functools.partial(
        torch_npu.npu_fused_infer_attention_score,
        *(_random(BATCH, HEADS, 1, SIZE), cache, cache),
        actual_seq_lengths_kv=lengths,
        num_heads=HEADS,
        num_key_value_heads=1,
        input_layout="BNSD",
        scale=SIZE**-0.5,
        **options,
    )


def _paged(length: int, block: tuple[int, ...] = (BLOCK, SIZE), **dtype: torch.dtype) -> Case:
    lengths, table, blocks = _ragged(length)
    cache = _random(blocks, *block, **dtype)
    return _infer(cache, lengths, block_table=table, block_size=BLOCK), sum(lengths)


def _shared_blocks(length: int) -> Case:
    _, table, blocks = _ragged(length + BLOCK)
    table = torch.cat([table[:1, :-1].expand(BATCH, -1), table.amax(1, keepdim=True)], dim=1)
    cache = _random(blocks, BLOCK, SIZE, dtype=torch.int8)
    run = _infer(cache, [length + BLOCK] * BATCH, block_table=table, block_size=BLOCK)
    return run, blocks * BLOCK


def _unpaged(length: int, **dtype: torch.dtype) -> Case:
    lengths = _ragged(length)[0]
    cache = _random(1, 1, length, SIZE, **dtype).repeat(BATCH, 1, 1, 1)
    return _infer(cache, lengths), sum(lengths)


def _shared_prefix(length: int) -> Case:
    prefix, own = _random(1, 1, length, SIZE), _random(BATCH, 1, BLOCK, SIZE)
    run = _infer(own, [BLOCK], key_shared_prefix=prefix, value_shared_prefix=prefix)
    return run, length + BATCH * BLOCK


def _atb(length: int, block: tuple[int, ...] = (BLOCK, 1, SIZE), **dtype: torch.dtype) -> Case:
    lengths, table, blocks = _ragged(length)
    query, cache = _random(BATCH, HEADS, SIZE), _random(blocks, *block, **dtype)
    attend, scale = torch_npu._npu_paged_attention, _random(SIZE).float()
    arguments = [query, cache, cache, 1, HEADS, SIZE**-0.5, table, torch.tensor(lengths).int()]
    if cache.dtype == torch.int8:
        attend, arguments = torch_npu._npu_paged_attention_quant, [*arguments, 1, 27, scale, scale]
    return functools.partial(attend, *arguments, torch.empty_like(query)), sum(lengths)


def _compressed(length: int) -> Case:
    lengths, table, blocks = _ragged(length)
    cache = _random(blocks, BLOCK, SIZE)
    run = functools.partial(
        torch_npu.npu_nsa_compress_attention_infer,
        *(_random(BATCH, HEADS, SIZE), cache, cache, SIZE**-0.5, HEADS, 1, 64, 16, BLOCK, 32, 16),
        block_table=table,
        actual_cmp_seq_kvlen=lengths,
    )
    return run, sum(lengths)


TRAINING: dict[str, Callable[[int], Case]] = {
    "SDPA": _sdpa,
    "SDPA, dropout": functools.partial(_sdpa, p=0.1),
    "SDPA, narrower value": functools.partial(_sdpa, value_size=SIZE // 2),
    "npu_fusion_attention": _fusion,
    "npu_fusion_attention, dropout": functools.partial(_fusion, p=0.1),
}
DECODING: dict[str, Callable[[int], Case]] = {
    "unpaged": _unpaged,
    "unpaged, int8": functools.partial(_unpaged, dtype=torch.int8),
    "unpaged, shared prefix": _shared_prefix,
    "paged": _paged,
    "paged, NZ": functools.partial(_paged, block=(1, SIZE // 16, BLOCK, 16)),
    "paged, int8": functools.partial(_paged, dtype=torch.int8),
    "paged, int8, shared blocks": _shared_blocks,
    "ATB paged": _atb,
    "ATB paged, NZ": functools.partial(_atb, block=(SIZE // 16, BLOCK, 16)),
    "ATB paged, int8": functools.partial(_atb, dtype=torch.int8),
    "NSA compressed": _compressed,
}


def _megabytes(run: Callable[[], object]) -> float:
    def status(name: str) -> int:
        return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    torch.npu.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse what earlier ones freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    run()
    return (status("VmHWM") - before) / 1024


def main(only: str) -> None:
    print_header("Path", "Length", "ms", "At ten times, ms", "MiB", "At ten times, MiB")
    for work, paths, length in (
        ("Training", TRAINING, TRAINING_LENGTH),
        ("Decoding", DECODING, DECODING_LENGTH),
    ):
        for path, prepare in paths.items():
            if only in (name := f"{work}: {path}"):
                runs = {"usual": prepare(length)[0], "tenfold": prepare(10 * length)[0]}
                times = [f"{1000 * time:.1f}" for time in medians(runs, rounds=5).values()]
                sizes = [f"{_megabytes(run):.1f}" for run in runs.values()]
                print_row(name, str(length), *times, *sizes)
