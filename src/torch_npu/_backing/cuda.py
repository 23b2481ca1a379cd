"""npu on NVIDIA GPUs."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._backing.base import Backing


def count_gpus() -> int:
    return torch.cuda.device_count()  # asks NVML, so unlike is_available() it leaves forks working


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

    def device(self, npu: int) -> torch.device:
        return torch.device("cuda", npu % self.device_count)

    def hardware(self) -> str:
        return f"{torch.cuda.get_device_name(0)}, cuDNN {torch.backends.cudnn.version()}"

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

    def nccl_gpus(self) -> list[str]:
        count = self.device_count if torch.distributed.is_nccl_available() else 0
        return [str(torch.cuda.get_device_properties(index).uuid) for index in range(count)]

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
