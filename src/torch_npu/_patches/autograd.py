"""Autograd."""

from typing import Any

import torch

from torch_npu._backing import backing, count_gpus
from torch_npu._patches import Function, patch, wrap
from torch_npu._runtime.untraced import keep_untraced


@patch("torch.autograd:set_multithreading_enabled")
def _(autograd: Any) -> None:
    """On the CPU backing, turned off in the importing thread. Autograd would give each npu a
    thread, and with it a second OpenMP pool that fights the first for the same cores."""
    if backing().is_synchronous:
        autograd.set_multithreading_enabled(False)


class _EngineInCallersThread(torch._C._ImperativeEngine):
    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return super().run_backward(*args, **kwargs)


@patch("torch.autograd:Variable._execution_engine")
def _(autograd: Any) -> None:
    """On the CPU backing, any other thread runs its own backward passes too. Autograd's threads do
    not survive a fork, and one that is still tidying up at exit aborts the process."""
    if backing().is_synchronous:
        keep_untraced(_EngineInCallersThread.run_backward, with_callees=False)
        autograd.Variable._execution_engine = _EngineInCallersThread()


@wrap("torch.autograd:_engine_run_backward", when=count_gpus)
def _(original: Function, *args: Any, **kwargs: Any) -> Any:
    """On a machine with a GPU, explains why a backward pass through cuda tensors fails. Autograd
    looks for streams only on the one accelerator, and asserts that it found them."""
    try:
        return original(*args, **kwargs)
    except RuntimeError as error:
        if "opt_ready_stream && opt_parent_stream" not in str(error):
            raise
        raise RuntimeError(
            "PyTorch does not support a backward pass through cuda tensors while torch_npu is on: "
            "it allows one accelerator in a process. Move the tensors with .npu(), or set "
            "TORCH_NPU_BACKING=off to use cuda instead."
        ) from error
