"""Versions for a bug report. `torch-npu info` prints the rest."""

import torch


def get_cann_version() -> str:
    """Upstream's answer on a machine without CANN."""
    return "not known"


def get_torch_npu_version() -> str:
    """Follows torch's version, as upstream's does: projects compare the two."""
    return torch.__version__.partition("+")[0]
