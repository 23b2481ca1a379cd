"""Copies the next batch to the npu while the model works on this one."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from torch_npu import npu


class Prefetcher:
    """`next()` gives each (input, target) of `loader` on the npu, and then (None, None)."""

    def __init__(
        self, loader: Iterable[Sequence[Tensor]], stream: npu.Stream | None = None
    ) -> None:
        self.loader = iter(loader)
        self.stream = stream or npu.Stream()
        self.preload()

    def preload(self) -> None:
        batch = next(self.loader, (None, None))
        with npu.stream(self.stream):
            self.next_input, self.next_target = (
                None if tensor is None else tensor.to("npu", non_blocking=True) for tensor in batch
            )

    def next(self) -> tuple[Tensor | None, Tensor | None]:
        consumer: torch.Stream = npu.current_stream()
        consumer.wait_stream(self.stream)
        batch = self.next_input, self.next_target
        for tensor in batch:
            if tensor is not None:
                tensor.record_stream(consumer)  # or a later copy could reuse memory that it reads
        self.preload()
        return batch
