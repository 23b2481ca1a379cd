"""Changes that are made only under `torch-npu run`, `env` and `check`."""

from typing import Any

from torch_npu._backing import backing
from torch_npu._patches import Function, install_wrapper, patch, wrap
from torch_npu._runtime.settings import settings
from torch_npu._runtime.torch_versions import accelerator_memory
from torch_npu._stand_ins import are_wanted, mindspeed
from torch_npu._stand_ins.memory import share_of_host


def _on_the_host() -> bool:
    return are_wanted() and backing().uses_host_memory


@patch("torch.accelerator:get_memory_info")
def _(accelerator: Any) -> None:
    """Only with the stand-ins. It offers a share of the host's memory, since vllm fills it all."""
    if _on_the_host() and not settings().memory:
        install_wrapper(accelerator_memory, "get_memory_info", _offer_share)


def _offer_share(original: Function, *args: Any, **kwargs: Any) -> tuple[int, int]:
    free, total = original(*args, **kwargs)
    offered = min(total, share_of_host())
    return max(offered - (total - free), 0), offered


@patch("triton:runtime.interpreter")
def _(triton: Any) -> None:
    """Only with the stand-ins. Triton 3.5 to 3.8 stands in for triton-ascend."""
    is_known = triton.__version__.startswith(("3.5.", "3.6.", "3.7.", "3.8."))
    if _on_the_host() and is_known and triton.knobs.runtime.interpret:
        from torch_npu._stand_ins.triton import install

        install()


@wrap("mindspeed.op_builder.builder:MindSpeedOpBuilder.load", when=are_wanted)
def _(original: Function, builder: Any, *args: Any, **kwargs: Any) -> Any:
    """Only with the stand-ins. An extension that needs CANN's headers is replaced, not compiled."""
    if any("/cann/" in source or "/atb/" in source for source in builder.sources()):
        return mindspeed.extension(builder.name)
    return original(builder, *args, **kwargs)
