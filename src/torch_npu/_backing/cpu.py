"""npu on the CPU."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from torch_npu._backing.base import Backing
from torch_npu._runtime.native import BuildError, core, load_kernels
from torch_npu._runtime.torch_versions import cpu_capabilities

_STREAM_IDS = {0, *range(3 * 32, 5 * 32)}  # the pools of csrc/device/Guard.cpp
_MATRIX_UNITS = {
    torch.float16: ("amx_fp16", "avx512_fp16", "fp16_arith"),
    torch.bfloat16: ("amx_bf16", "avx512_bf16", "bf16"),
}


class Cpu(Backing):
    type = "cpu"
    runtime: ClassVar[Any] = torch.cpu
    is_synchronous = True
    uses_host_memory = True
    tile_size = 2**20  # to stay in the cache
    # Measured for activations, norms and rotary, between two products or convolutions.
    kernel_beats_inductor_from = 2**19
    tunable = ("threads", "precision", "convolution algorithm")

    def start(self) -> None:
        is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        core().route_products(_load_product_kernel if is_x86 else None, *_rows_that_beat_mkl())

    def device(self, npu: int) -> torch.device:
        return torch.device("cpu")

    def hardware(self) -> str:
        name = cpu_capabilities().get("cpu_name")
        return f"{name}, {torch.backends.cpu.get_cpu_capability()}"

    def default_generator(self, device: torch.device) -> torch.Generator:
        return torch.default_generator

    def stream_handle(self, npu: int, stream_id: int) -> int:
        return (npu + 1) << 16 | stream_id

    def may_have_stream(self, stream_id: int) -> bool:
        return stream_id in _STREAM_IDS

    def is_slow_in(self, dtype: torch.dtype) -> bool:
        return dtype in _MATRIX_UNITS and not has_matrix_units(dtype)

    def float_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        wide = (x if x.dtype == torch.float64 else x.float() for x in (left, right))
        return torch.matmul(*wide).to(left.dtype)  # most CPUs are much slower at half

    def integer_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        return left.int() @ right.int()

    def int8_mm(self, left: Tensor, right: Tensor) -> Tensor:
        if torch.cpu._is_vnni_supported():
            return torch._int_mm(_dense(left), _dense(right))
        return super().int8_mm(left, right)


@dataclass
class Off(Cpu):
    """There is no npu. What works without one runs on the host."""

    type = "off"
    unasked: bool = False
    failure: Exception | None = None  #: why the device could not start


def has_matrix_units(dtype: torch.dtype) -> bool:
    """Whether this CPU multiplies float16 or bfloat16 matrices in hardware."""
    capabilities = cpu_capabilities()
    is_x86 = capabilities["architecture"] == "x86_64"
    if is_x86 and torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return any(capabilities.get(feature) for feature in _MATRIX_UNITS[dtype])


def _load_product_kernel() -> bool:
    try:
        load_kernels("matmul")
    except BuildError as error:  # a cache with only the core, and no compiler
        warnings.warn(f"Matrix products will be slower: {error}", stacklevel=1)
        return False
    return True


def _rows_that_beat_mkl() -> tuple[int, int]:
    """Up to how many rows our kernel, and then oneDNN, is faster in float32, as measured."""
    is_amd = "AMD" in cpu_capabilities().get("cpu_name", "")
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    if not (is_amd and has_both):
        return 96, 0
    # MKL uses AVX-512 only on Intel's CPUs. On a Zen 5 that halves its float32 products.
    return (96, 2**62) if torch.backends.cpu.get_cpu_capability() == "AVX512" else (384, 160)


def _dense(matrix: Tensor) -> Tensor:
    """With the strides of a matrix or of its transpose: oneDNN misreads any others."""
    rows, columns = matrix.shape
    if min(rows, columns) > 1 and matrix.stride() == (1, rows):
        return matrix
    return matrix.contiguous().as_strided((rows, columns), (columns, 1))
