"""Looking for upstream's package."""

import importlib.metadata as metadata
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_npu._patches import patch
from torch_npu.utils.collect_env import get_torch_npu_version


class _Alias(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: torch_npu\nVersion: {get_torch_npu_version()}\n"
        return (
            f"{fields}Summary: provided by torch-npu-anywhere\n" if filename == "METADATA" else None
        )

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[2] / path


class _AliasFinder(metadata.DistributionFinder):
    """Answers only by name, so a listing of what is installed stays true."""

    def find_spec(self, *_: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        if context and re.fullmatch("torch[-_.]npu", context.name or "", re.IGNORECASE):
            yield _Alias()


@patch("sys:meta_path")
def _(sys: Any) -> None:
    """`importlib.metadata` finds `torch_npu` by name. Libraries ask before they use NPU code."""
    sys.meta_path.append(_AliasFinder())


@patch("torch.version:cann")
def _(version: Any) -> None:
    """Added as `None`, as `torch.version.cuda` is in a build without CUDA. Libraries read it."""
    version.cann = None
