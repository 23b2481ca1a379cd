"""The two ONNX exporters."""

from typing import Any

import torch

from torch_npu._patches import Function, wrap


@wrap("torch.onnx._internal.exporter._fx_passes:decompose_with_registry")
def _(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Replaces `npu::` operators with their references. The exporter takes translations only as an
    argument of each call."""
    from torch_npu._compile.onnx import Translating

    with Translating():
        return original(*args, **kwargs)


@wrap("torch.jit:_get_trace_graph")
def _(original: Function, *args: Any, **kwargs: Any) -> Any:
    """The same for `torch.onnx.export(dynamo=False)`, whose hook cannot run PyTorch code."""
    from torch_npu._compile.onnx import translating_traces

    if not torch.onnx.is_in_onnx_export():
        return original(*args, **kwargs)
    with translating_traces():
        return original(*args, **kwargs)
