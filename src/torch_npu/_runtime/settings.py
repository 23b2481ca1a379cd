"""Environment variables, parsed once."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import platformdirs

MAX_DEVICES = 16


class Settings(NamedTuple):
    backing: str | None  #: "cpu", "cuda", "off", or None when the user has not chosen
    visible_devices: tuple[int, ...] | None
    local_ranks: int
    memory: int | None  #: bytes on each npu, or None for the chip's
    limits: str
    tune_bank: Path
    #: Where `torch-npu check` collects findings. It sets this for the program that it runs.
    check_folder: Path | None
    #: Likewise for `--dry-run` and `--ranks`.
    dry_run: bool
    dry_run_ranks: int | None
    sanitizer: bool

    @classmethod
    def parse(cls, environ: Mapping[str, str]) -> "Settings":
        bank = environ.get("TUNE_BANK_PATH", "").strip()
        dry_run = environ.get("TORCH_NPU_CHECK_DRY", "")
        return cls(
            backing=choice(environ, "TORCH_NPU_BACKING", ("cpu", "cuda", "off")),
            visible_devices=None if (ids := listed_devices(environ)) is None else tuple(ids),
            memory=_memory(environ),
            local_ranks=_local_ranks(environ),
            limits=choice(environ, "TORCH_NPU_LIMITS", ("error", "strict", "warn", "off"))
            or "error",
            tune_bank=Path(bank).expanduser() if bank else cache_folder() / "bank",
            check_folder=Path(findings) if (findings := environ.get("TORCH_NPU_CHECK")) else None,
            dry_run=bool(dry_run),
            dry_run_ranks=int(dry_run) if dry_run.isdecimal() else None,
            sanitizer=environ.get("TORCH_NPU_SANITIZER", "").strip() not in ("", "0"),
        )


@functools.cache
def settings() -> Settings:
    return Settings.parse(os.environ)


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME", "").strip())  # platformdirs may keep the spaces
    return (home if home.is_absolute() else platformdirs.user_cache_path()) / "torch-npu-anywhere"


def choice(
    environ: Mapping[str, str], variable: str, choices: Iterable[str], optional_prefix: str = ""
) -> str | None:
    """Which of `choices` the variable holds, in any letter case. None if it is not set."""
    text = environ.get(variable, "").strip()
    if not text:
        return None
    for choice in choices:
        if choice.lower() in (text.lower(), (optional_prefix + text).lower()):
            return choice
    raise ValueError(f"{variable}={text!r} is not one of {', '.join(choices)}")


def listed_devices(environ: Mapping[str, str]) -> list[int] | None:
    variable = "ASCEND_RT_VISIBLE_DEVICES"
    if variable not in environ:
        return None
    text = environ[variable].strip()
    if not text:
        return []  # as with CUDA_VISIBLE_DEVICES, an empty list hides every device
    ids = [part.strip() for part in text.removesuffix(",").split(",")]
    if not all(part.isdecimal() for part in ids) or len({int(part) for part in ids}) < len(ids):
        raise ValueError(f"{variable}={text!r} is not a list of distinct ids, such as 0,1,2,3")
    if len(ids) > MAX_DEVICES:
        raise ValueError(f"{variable}={text!r} has {len(ids)} ids, and the limit is {MAX_DEVICES}")
    return [int(part) for part in ids]


def _memory(environ: Mapping[str, str]) -> int | None:
    text = environ.get("TORCH_NPU_MEMORY", "").strip()
    if not text:
        return None
    if size := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([mgt])(?:i?b?)", text.lower()):
        count = int(float(size[1]) * 1024 ** (2 + "mgt".index(size[2])))
        if 0 < count < 2**60:
            return count
    raise ValueError(f"TORCH_NPU_MEMORY={text!r} is not a size such as 8GiB or 512MiB")


def _local_ranks(environ: Mapping[str, str]) -> int:
    text = environ.get("LOCAL_WORLD_SIZE", "").strip() or "1"
    if not text.isdecimal():
        raise ValueError(f"LOCAL_WORLD_SIZE={text!r} is not a number of ranks")
    return min(max(int(text), 1), MAX_DEVICES)
