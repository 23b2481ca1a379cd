"""Answers the libraries that look for upstream's distribution before they use their NPU code."""

import importlib.metadata as metadata
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from torch_npu.utils.collect_env import get_torch_npu_version


class _Alias(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: torch_npu\nVersion: {get_torch_npu_version()}\n"
        return (
            f"{fields}Summary: provided by torch-npu-anywhere\n" if filename == "METADATA" else None
        )

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent.parent / path


class _AliasFinder(metadata.DistributionFinder):
    """Answers only by name, so a listing of what is installed stays true."""

    def find_spec(self, *_: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        if context and re.fullmatch("torch[-_.]npu", context.name or "", re.IGNORECASE):
            yield _Alias()


def answer_to_torch_npu() -> None:
    # As torch.version.cuda is in a build without CUDA.
    torch.version.cann = None  # type: ignore[attr-defined]
    sys.meta_path.append(_AliasFinder())
