"""All that differs between backings. Other code asks what a backing can do, never which it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

Job = Callable[[], None]
Tunable = Literal["threads", "precision", "convolution algorithm", "tiles"]


@dataclass
class Backing(ABC):
    device_count: int = 0  #: CPUs count as one
    ids: tuple[int, ...] = ()  #: of each npu, as in ASCEND_RT_VISIBLE_DEVICES

    #: PyTorch's name for the device: for messages, file names and the keys of tables.
    type: ClassVar[str]
    #: PyTorch's module for the device, with its streams.
    runtime: ClassVar[Any]
    #: An operator has finished when it returns, so reading its values waits for nothing.
    is_synchronous: ClassVar[bool]
    uses_host_memory: ClassVar[bool]
    #: Attention scores in one tile.
    tile_size: ClassVar[int]
    #: From this many elements a tuned kernel is at least as fast as Inductor's code. None: never.
    kernel_beats_inductor_from: ClassVar[int | None] = None
    tunable: ClassVar[tuple[Tunable, ...]]
    #: What a profile needs beside the host's activity to time the kernels.
    profiler_activities: ClassVar[tuple[torch.profiler.ProfilerActivity, ...]] = ()

    @property
    def npu_count(self) -> int:
        return len(self.ids)

    def start(self) -> None:  # noqa: B027
        """Prepare the backing device. This waits for the npu's first use."""

    @abstractmethod
    def device(self, npu: int) -> torch.device:
        """The device behind an npu."""

    @abstractmethod
    def hardware(self) -> str:
        """All that a timing depends on. Tuning banks are filed under it."""

    @abstractmethod
    def default_generator(self, device: torch.device) -> torch.Generator: ...

    @abstractmethod
    def stream_handle(self, npu: int, stream_id: int) -> int: ...

    def may_have_stream(self, stream_id: int) -> bool:
        return True

    def is_in_bad_fork(self) -> bool:
        return False

    def ipc_collect(self) -> None:  # noqa: B027
        """Free memory that other processes have finished with, unless the system does."""

    def allow_short_float32(self, products: Literal["matmul", "conv"], allow: bool) -> None:  # noqa: B027
        """Let float32 products use a shorter mantissa, if the hardware has one."""

    def graph_recorder(self, npu: int) -> Callable[[Job], Job | None] | None:
        """If the device has graphs: what records a job's kernels, without running them.

        It answers with a job that launches them all at once, or with None if it cannot. Its graphs
        share memory, and so must be launched in the order of their recording.
        """
        return None

    def nccl_gpus(self) -> list[str]:
        """The UUID of the GPU behind each npu, if NCCL can serve them."""
        return []

    def is_slow_in(self, dtype: torch.dtype) -> bool:
        """Whether matrix products of this dtype are faster by way of float32."""
        return False

    def float_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        """left @ right, in their own dtype."""
        return left @ right

    def integer_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        """left @ right for integers of any rank, in int32 or wider."""
        return (left.double() @ right.double()).long()  # exact up to 2 ** 53

    def int8_mm(self, left: Tensor, right: Tensor) -> Tensor:
        """The exact int32 product of two int8 matrices, neither of them empty."""
        return Backing.integer_matmul(self, left, right).int()
