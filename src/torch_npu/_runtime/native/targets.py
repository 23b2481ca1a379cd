"""The shared libraries that `csrc` is built into, with the flags that each needs."""

import sysconfig
from pathlib import Path
from typing import NamedTuple

import torch

from torch_npu._runtime.torch_versions import pybind_flags

SOURCES = Path(__file__).parents[2] / "csrc"

# at::vec picks its implementation from the CPU_CAPABILITY macros. Arm's NEON needs no flag.
_ISA_FLAGS = {
    "AVX512": ("-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq", "-mfma", "-mf16c"),
    "AVX2": ("-mavx2", "-mfma", "-mf16c"),
}


class Target(NamedTuple):
    name: str
    #: Each group compiles as one translation unit, so that PyTorch's headers are parsed once.
    units: tuple[tuple[Path, ...], ...]
    headers: tuple[Path, ...]
    flags: tuple[str, ...]
    libraries: tuple[str, ...] = ("c10", "torch_cpu")
    needs_python: bool = False


def core_target() -> Target:
    device = SOURCES / "device"
    return Target(
        name="core",
        units=(tuple(sorted(device.glob("*.cpp"))), (SOURCES / "module.cpp",)),
        headers=tuple(sorted(device.glob("*.h"))),
        flags=(
            "-O2",
            "-fopenmp-simd",
            f"-DNPU_PYTHON_ABI={sysconfig.get_config_var('SOABI')}",
            *pybind_flags(),
        ),
        libraries=("c10", "torch_cpu", "torch_python"),
        needs_python=True,
    )


def hccl_target() -> Target:
    """Apart from the core, since only distributed programs need it."""
    return core_target()._replace(
        name="hccl",
        units=((SOURCES / "hccl" / "backend.cpp",),),
        headers=(SOURCES / "device" / "TorchVersions.h",),
    )


def torchscript_target() -> Target:
    """Apart from the core, since only `jit.optimize` needs it."""
    return core_target()._replace(
        name="torchscript", units=((SOURCES / "torchscript.cpp",),), headers=()
    )


def kernel_target(name: str) -> Target:
    """One library for each source file, so that a program compiles only what it calls."""
    kernels = SOURCES / "kernels"
    isa = torch.backends.cpu.get_cpu_capability()
    isa_flags: tuple[str, ...] = ("-DCPU_CAPABILITY=DEFAULT",)
    if isa in _ISA_FLAGS:
        isa_flags = (f"-DCPU_CAPABILITY={isa}", f"-DCPU_CAPABILITY_{isa}", *_ISA_FLAGS[isa])
    return Target(
        name=name,
        units=((kernels / f"{name}.cpp",),),
        headers=tuple(sorted(kernels.glob("*.h"))),
        flags=("-O2", "-fopenmp", "-fno-math-errno", *isa_flags),
    )


def all_targets() -> list[Target]:
    kernels = sorted((SOURCES / "kernels").glob("*.cpp"))
    modules = core_target(), hccl_target(), torchscript_target()
    return [*modules, *(kernel_target(source.stem) for source in kernels)]
