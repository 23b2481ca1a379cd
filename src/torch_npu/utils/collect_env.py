"""Versions for a bug report. `torch-npu info` prints the rest."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torch_npu.utils._path_manager import PathManager

check_directory_path_readable = PathManager.check_directory_path_readable


class SystemEnv(NamedTuple):
    torch_version: str
    torch_npu_version: str
    is_debug_build: str
    gcc_version: str | None
    clang_version: str | None
    cmake_version: str | None
    os: str | None
    libc_version: str
    python_version: str
    python_platform: str
    pip_version: str
    pip_packages: str | None
    conda_packages: str | None
    caching_allocator_config: Any
    is_xnnpack_available: str
    cpu_info: str
    cann_version: str


def check_path_owner_consistent(path: str) -> None:
    """Warn if `path` is another user's."""
    if not os.path.exists(path):
        raise RuntimeError(f"{path} does not exist")
    if os.stat(path).st_uid != os.getuid():
        warnings.warn(f"{path} belongs to another user", stacklevel=2)


def get_cann_version() -> str:
    """Upstream's answer on a machine without CANN."""
    return "not known"


def get_torch_npu_version() -> str:
    """Follows torch's version, as upstream's does: projects compare the two."""
    return torch.__version__.partition("+")[0]


def get_torch_npu_install_path() -> str:
    """The folder that holds the package."""
    return str(Path(__file__).resolve().parents[2])


def get_env_info() -> SystemEnv:
    from torch.utils import collect_env

    found = collect_env.get_env_info()._asdict()
    found |= {"torch_npu_version": get_torch_npu_version(), "cann_version": get_cann_version()}
    return SystemEnv(*map(found.get, SystemEnv._fields))


def pretty_str(envinfo: SystemEnv) -> str:
    return "\n".join(f"{name}: {value}" for name, value in envinfo._asdict().items())


def get_pretty_env_info() -> str:
    return pretty_str(get_env_info())


def main() -> None:
    print(get_pretty_env_info())


if __name__ == "__main__":
    main()
