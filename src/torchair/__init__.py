"""Upstream's graph compiler, on torch-npu-anywhere's. No graph is built for a chip."""

from torch_npu._compile.air.backend import register_replacement
from torch_npu._compile.air.backend import torchair_backend as get_npu_backend
from torchair import ge, inference, scope
from torchair.configs.compiler_config import CompilerConfig
from torchair.core.utils import logger
from torchair.ge import register_fx_node_ge_converter

__all__ = [
    "CompilerConfig",
    "ge",
    "get_npu_backend",
    "inference",
    "logger",
    "patch_for_hcom",
    "register_fx_node_ge_converter",
    "register_replacement",
    "scope",
]


def patch_for_hcom() -> None:
    """Let collectives into graphs. Dynamo traces those of `hccl` as they are."""
