"""Upstream's `npugraph_ex` backend, on torch-npu-anywhere's compiler."""

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule

from npugraph_ex.configs.compiler_config import CompilerConfig
from torch_npu._compile.air.backend import npugraph_ex_backend as get_npu_backend
from torch_npu._compile.air.backend import register_replacement
from torchair import inference, logger, scope

__all__ = [
    "CompilerConfig",
    "compile_fx",
    "get_npu_backend",
    "inference",
    "logger",
    "register_replacement",
    "scope",
]


def compile_fx(
    gm: GraphModule, example_inputs: Sequence[Any] = (), options: dict[str, Any] | None = None
) -> Any:
    """Compile one graph, for a backend of the caller's own."""
    return get_npu_backend()(gm, example_inputs, options=options)
