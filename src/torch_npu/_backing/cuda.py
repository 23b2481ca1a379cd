"""npu on NVIDIA GPUs."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._backing.base import Backing, Job
from torch_npu._runtime.native import core


def count_gpus() -> int:
    return torch.cuda.device_count()  # asks NVML, so unlike is_available() it leaves forks working


@functools.cache
def gpus_for(ids: tuple[int, ...], gpu_count: int) -> list[int]:
    """Each id names a GPU, counting round. If that crowds some and leaves others idle, the npus
    take the GPUs in turn: CUDA_VISIBLE_DEVICES may list the same ids, and has renumbered them."""
    named = [number % gpu_count for number in ids]
    if len(set(named)) == min(len(ids), gpu_count):
        return named
    return [npu % gpu_count for npu in range(len(ids))]


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    """PyTorch then raises before a wait, which would spoil a capture beyond a clean end."""
    usual = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(usual)


class Cuda(Backing):
    type = "cuda"
    runtime: ClassVar[Any] = torch.cuda
    is_synchronous = False
    uses_host_memory = False
    tile_size = 2**26  # for few launches
    tunable = ("tiles",)
    profiler_activities = (torch.profiler.ProfilerActivity.CUDA,)

    def start(self) -> None:
        torch.cuda.init()
        self.device_count = count_gpus()  # CUDA_VISIBLE_DEVICES may have changed since the import
        for npu in range(self.npu_count):
            core().set_gpu(npu, self.device(npu).index)

    def device(self, npu: int) -> torch.device:
        return torch.device("cuda", gpus_for(self.ids, self.device_count)[npu])

    def hardware(self) -> str:
        name = torch.cuda.get_device_name(self.device(0) if self.ids else 0)
        return f"{name}, cuDNN {torch.backends.cudnn.version()}"

    def default_generator(self, device: torch.device) -> torch.Generator:
        return torch.cuda.default_generators[device.index]

    def stream_handle(self, npu: int, stream_id: int) -> int:
        index, kind = self.device(npu).index, torch.autograd.DeviceType.CUDA.value
        stream = torch.cuda.Stream(stream_id=stream_id, device_index=index, device_type=kind)
        return stream.cuda_stream

    def is_in_bad_fork(self) -> bool:
        return torch.cuda._is_in_bad_fork()

    def ipc_collect(self) -> None:
        torch.cuda.ipc_collect()

    def allow_short_float32(self, products: str, allow: bool) -> None:
        if products == "matmul":
            torch.backends.cuda.matmul.allow_tf32 = allow
        else:
            torch.backends.cudnn.allow_tf32 = allow

    def graph_recorder(self, npu: int) -> Callable[[Job], Job | None]:
        recorded: list[torch.cuda.CUDAGraph] = []

        def record(job: Job) -> Job | None:
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.device(self.device(npu)), _refusing_waits():
                    graph.capture_begin(recorded[0].pool() if recorded else None, "thread_local")
                    try:
                        job()
                    finally:
                        graph.capture_end()
            except RuntimeError:
                return None
            recorded.append(graph)
            return graph.replay

        return record

    def nccl_gpus(self) -> list[str]:
        npus = range(self.npu_count if torch.distributed.is_nccl_available() else 0)
        return [str(torch.cuda.get_device_properties(self.device(npu)).uuid) for npu in npus]

    def int8_mm(self, left: Tensor, right: Tensor) -> Tensor:
        # cuBLAS wants over 16 rows, other sizes in eights, and both operands contiguous along K.
        (m, k), n = left.shape, right.shape[1]

        def padded(matrix: Tensor, extra_rows: int) -> Tensor:
            if extra_rows or k % 8:
                matrix = F.pad(matrix, (0, -k % 8, 0, extra_rows))
            if matrix.storage_offset() % 16:
                return matrix.new_empty(matrix.shape).copy_(matrix)
            return matrix.contiguous()

        return torch._int_mm(padded(left, max(17 - m, 0)), padded(right.T, -n % 8).T)[:m, :n]
