"""Times the decoding of one SmolLM2 sequence: vllm-ascend on the npu, transformers on the CPU.

Each side has a process, with the same dtype and threads, and they take turns. A turn times a long
answer and an answer of one token, so that their difference leaves out the prefill.
"""

import argparse
import contextlib
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import decoders

PROMPT = "Once upon a time, by the sea, lived"
#: These shorten the start. One sequence runs the same graph whatever they are.
SMALL = {"max_num_seqs": 1, "max_num_batched_tokens": 256}
SIDES = {
    "transformers": decoders.plain,
    "vllm eager": partial(decoders.engine, enforce_eager=True, **SMALL),
    "vllm graph": partial(decoders.engine, **SMALL),
}
_decode: decoders.Decoder


def start(side: str, dtype: str, threads: int, tokens: int) -> None:
    global _decode
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that the threads below are the engine's
    _decode = SIDES[side](decoders.SMOL, dtype)
    import torch

    torch.set_num_threads(threads)
    _decode([PROMPT], 1 + tokens)  # compiles what is used first


def seconds(length: int) -> float:
    before = time.perf_counter()
    _decode([PROMPT], length)
    return time.perf_counter() - before


def main(dtype: str, threads: int, tokens: int, turns: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    times: dict[str, list[float]] = {side: [] for side in SIDES}
    with contextlib.ExitStack() as stack:
        pools = {
            side: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for side in SIDES
        }
        for side, pool in pools.items():
            pool.submit(start, side, dtype, threads, tokens).result()
        for _ in range(turns):
            for side, pool in pools.items():
                long, short = pool.map(seconds, (1 + tokens, 1))
                times[side].append(1000 * (long - short) / tokens)
    print(f"{dtype}, {threads} threads: the median of {turns} turns of {tokens} tokens")
    plain = statistics.median(times["transformers"])
    for side, found in times.items():
        median, spread = statistics.median(found), f"{min(found):.1f} to {max(found):.1f}"
        print(f"{side}: {median:.1f} ms a token ({spread}), {plain / median:.2f}x as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--turns", type=int, default=5)
    main(**vars(parser.parse_args()))
