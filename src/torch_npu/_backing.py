"""Chooses what stands behind the device: the CPU, the GPUs, or nothing."""

import functools
from typing import NamedTuple

import torch

from torch_npu._runtime.settings import MAX_DEVICES, Settings, settings

GPU_RULE = (
    "torch_npu is off, because this machine has a GPU and PyTorch allows one accelerator in a "
    "process. Set TORCH_NPU_BACKING=cuda or cpu to get the npu device, or off to hide this warning."
)


class Backing(NamedTuple):
    type: str  #: "cpu", "cuda" or "off"
    device_count: int = 0  #: CPUs count as one
    npu_count: int = 0
    off_unasked: bool = False

    @classmethod
    def choose(cls, wanted: Settings, gpus: int, other_accelerator: bool = False) -> "Backing":
        if wanted.backing is None and (gpus or other_accelerator):
            return cls("off", off_unasked=True)
        if wanted.backing == "off":
            return cls("off")
        if wanted.backing == "cuda" and not gpus:
            raise RuntimeError(
                f"TORCH_NPU_BACKING=cuda, but torch {torch.__version__} sees no NVIDIA GPU. "
                "Use a CUDA build of torch on a machine that has one, or set TORCH_NPU_BACKING=cpu."
            )
        kind, count = ("cuda", gpus) if wanted.backing == "cuda" else ("cpu", 1)
        if wanted.visible_devices is not None:
            return cls(kind, count, wanted.visible_devices)
        return cls(kind, count, min(max(count, wanted.local_ranks), MAX_DEVICES))


@functools.cache
def backing() -> Backing:
    # device_count() asks NVML, so unlike is_available() it leaves the process free to fork.
    return Backing.choose(settings(), torch.cuda.device_count(), torch.xpu.is_available())


def has_matrix_units(dtype: torch.dtype) -> bool:
    """Whether this CPU multiplies float16 or bfloat16 matrices in hardware."""
    capabilities = torch.cpu.get_capabilities()
    if (
        capabilities["architecture"] == "x86_64"
        and torch.backends.cpu.get_cpu_capability() != "AVX512"
    ):
        return False
    features = {
        torch.float16: ("amx_fp16", "avx512_fp16", "fp16_arith"),
        torch.bfloat16: ("amx_bf16", "avx512_bf16", "bf16"),
    }
    return any(capabilities.get(feature) for feature in features[dtype])
