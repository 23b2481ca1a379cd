# Written by `make generate`, from the operators' declarations. Do not edit.

from torch_npu._signatures import (
    _npu_flash_attention_prefix_v2,
    _npu_flash_attention_v2,
    _npu_multi_head_latent_attention_get_workspace,
    _npu_paged_attention_v2,
    _npu_paged_attention_v2_get_workspace,
    npu_multi_head_latent_attention,
    npu_paged_cache_load,
    npu_ring_mla,
    npu_self_attention_prefix_encoder,
)

__all__ = [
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
