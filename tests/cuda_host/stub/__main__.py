"""Runs Python on the stub, in an environment that has a CUDA build of torch.

python tests/cuda_host/stub -m pytest tests/cuda_host
"""

import hashlib
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from filelock import FileLock

SOURCES = Path(__file__).parent
PACKAGES = Path(sysconfig.get_path("purelib"))
# NVIDIA's wheel lacks the headers in crt/, which Triton carries.
HEADERS = PACKAGES / "nvidia/cu13/include", PACKAGES / "triton/backends/nvidia/include"
CALLERS = "torch_cuda", "c10_cuda", "torch_python", "caffe2_nvrtc"
ENTRY_POINT = re.compile(r"cuda[A-Z]|cudnn[A-Z]|cublas|nccl[A-Z]|cu[A-Z]")
LAUNCHES = re.compile(r"cublas.*(gemm|Gemm|gemv|dot|Dot)|cudnnBatchNorm|cudnnBackendExecute")


def symbols(option, *files):
    listing = subprocess.check_output(["nm", "-D", "-j", option, *files], text=True)
    return {line.partition("@")[0] for line in listing.splitlines()}


def entry_points():
    """All that torch links to, and all of the driver, which is also looked up by name."""
    linked = symbols("-u", *(PACKAGES / f"torch/lib/lib{name}.so" for name in CALLERS))
    header = (HEADERS[0] / "cuda.h").read_text()
    return {*filter(ENTRY_POINT.match, linked), *re.findall(r"\bcu[A-Z]\w+", header)}


def default_for(name):
    """An entry point that nobody needs an answer from succeeds, and is logged if it computes."""
    body = f'stub_library_launch("{name}", *handle)' if LAUNCHES.match(name) else "0"
    return f"__attribute__((weak)) int {name}(void** handle) {{ return {body}; }}\n"


def build(library):
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        Path(folder, "defaults.c").write_text(
            "int stub_library_launch(const char*, void*);\n"
            + "".join(map(default_for, sorted(entry_points())))
        )
        subprocess.run(["cc", "-fPIC", "-c", "defaults.c"], cwd=folder, check=True)
        flags = ["-std=c++20", "-O1", "-fPIC", "-shared", f"-Wl,-soname,{library.name}"]
        flags += [f"-isystem{path}" for path in HEADERS]
        inputs = [*SOURCES.resolve().glob("*.cpp"), "defaults.o"]
        subprocess.run(["c++", *flags, *inputs, "-o", "built"], cwd=folder, check=True)
        for alias in ("libcuda.so", "libnvidia-ml.so.1"):
            library.with_name(alias).unlink(missing_ok=True)
            library.with_name(alias).symlink_to(library.name)
        Path(folder, "built").rename(library)


def main():
    sources = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.*")))
    folder = Path(sys.prefix, "stub", hashlib.sha256(sources).hexdigest()[:16])
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "libcuda.so.1"
    with FileLock(folder / "lock"):
        if not library.exists():
            build(library)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # torch is slow to import without it
    os.environ.update(
        LD_PRELOAD=str(library),
        LD_LIBRARY_PATH=str(folder),
        TRITON_LIBCUDA_PATH=str(folder),
        TORCH_NPU_BACKING="cuda",
        STUB_GPUS="2",
        # Inductor would take the stub's timings for a real GPU's, and store what it chose.
        TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"),
        TRITON_CACHE_DIR=str(Path(sys.prefix, "stub", "triton")),
        TORCHINDUCTOR_COMPILE_THREADS="1",
    )
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])


main()
