"""Autograd."""

from typing import Any

from torch_npu._backing import backing, count_gpus
from torch_npu._patches import Function, patch, wrap


@patch("torch.autograd:set_multithreading_enabled")
def _(autograd: Any) -> None:
    """On the CPU backing, turned off in the importing thread. Autograd would give each npu a
    thread, and with it a second OpenMP pool that fights the first for the same cores."""
    if backing().is_synchronous:
        autograd.set_multithreading_enabled(False)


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
            "A backward pass through cuda tensors is impossible while torch_npu is on, because "
            "PyTorch allows one accelerator in a process. Move the tensors with .npu(), or set "
            "TORCH_NPU_BACKING=off to use cuda instead."
        ) from error
