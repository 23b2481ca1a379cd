"""The operators that upstream publishes as `torch_npu.atb.<name>`."""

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

globals().update({name: public_function(name) for name in _NAMES})
