"""The operators that upstream publishes as `torch_npu.atb.<name>`."""

from typing import TYPE_CHECKING, Any

from torch_npu._ops import public_function

_NAMES = [
    "_npu_flash_attention_prefix_v2",
    "_npu_flash_attention_v2",
    "_npu_multi_head_latent_attention_get_workspace",
    "_npu_paged_attention_v2",
    "_npu_paged_attention_v2_get_workspace",
    "npu_multi_head_latent_attention",
    "npu_paged_cache_load",
    "npu_ring_mla",
    "npu_self_attention_prefix_encoder",
]
__all__ = [name for name in _NAMES if not name.startswith("_")]


def _on_first_use(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, public_function(name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_NAMES})


if TYPE_CHECKING:
    from torch_npu._atb_signatures import *  # noqa: F403
else:
    __getattr__ = _on_first_use
