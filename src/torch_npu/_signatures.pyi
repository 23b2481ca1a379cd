# Written by `make generate`, from the operators' declarations. Do not edit.

from collections.abc import Sequence
from typing import Protocol, overload

import torch
from torch import Generator, Tensor

from torch_npu import contrib, optim, profiler
from torch_npu._chip.formats import Format

__all__ = [
    "_add_rms_norm_backward",
    "_dropout_with_byte_mask",
    "_group_norm_swish_nhwc",
    "_npu_dropout",
    "_npu_dropout_gen_mask",
    "_npu_dtype_cast",
    "_npu_flash_attention",
    "_npu_flash_attention_prefix_v2",
    "_npu_flash_attention_qlens",
    "_npu_flash_attention_unpad",
    "_npu_flash_attention_unpad_v2",
    "_npu_flash_attention_v2",
    "_npu_flash_attention_v3",
    "_npu_format_cast",
    "_npu_fused_infer_attention_score_get_max_workspace",
    "_npu_fused_infer_attention_score_infer_output",
    "_npu_fused_infer_attention_score_v2_get_max_workspace",
    "_npu_fused_infer_attention_score_v2_infer_output",
    "_npu_matmul_add_fp32",
    "_npu_moe_token_unpermute_with_routing_map",
    "_npu_multi_head_latent_attention_get_workspace",
    "_npu_paged_attention",
    "_npu_paged_attention_get_workspace",
    "_npu_paged_attention_mla",
    "_npu_paged_attention_quant",
    "_npu_paged_attention_splitfuse",
    "_npu_paged_attention_splitfuse_v2",
    "_npu_paged_attention_v2",
    "_npu_paged_attention_v2_get_workspace",
    "_npu_quantize_per_tensor",
    "_npu_reshape_and_cache",
    "_npu_reshape_and_cache_siso",
    "_npu_rms_norm_backward_quant",
    "_npu_rotary_embedding",
    "_npu_swiglu_backward_mx_quant_with_dual_axis",
    "_rotary_mul_input_backward",
    "batch_norm_gather_stats_update",
    "batch_norm_reduce",
    "contrib",
    "copy_memory_",
    "dropout_with_byte_mask",
    "fast_gelu",
    "get_npu_format",
    "get_storage_size",
    "npu_add_layer_norm",
    "npu_add_quant_gmm",
    "npu_add_quant_gmm_",
    "npu_add_quant_matmul",
    "npu_add_quant_matmul_",
    "npu_add_rms_norm",
    "npu_add_rms_norm_cast",
    "npu_add_rms_norm_dynamic_mx_quant",
    "npu_add_rms_norm_dynamic_quant",
    "npu_add_rms_norm_quant",
    "npu_add_rms_norm_v2",
    "npu_add_rms_norm_v2_functional",
    "npu_advance_step_flashattn",
    "npu_all_gather_base_mm",
    "npu_all_gather_quant_mm",
    "npu_all_to_all_matmul",
    "npu_alloc_float_status",
    "npu_alltoallv_gmm",
    "npu_alltoallv_quant_gmm",
    "npu_anchor_response_flags",
    "npu_anti_mx_quant",
    "npu_anti_quant",
    "npu_apply_adam",
    "npu_apply_adam_w",
    "npu_apply_rotary_pos_emb",
    "npu_attention_update",
    "npu_attn_softmax_",
    "npu_attn_softmax_backward_",
    "npu_batch_gather_matmul",
    "npu_batch_gather_matmul_",
    "npu_batch_nms",
    "npu_bert_apply_adam",
    "npu_block_sparse_attention",
    "npu_block_sparse_attention_backward",
    "npu_bmmV2",
    "npu_bounding_box_decode",
    "npu_bounding_box_encode",
    "npu_broadcast",
    "npu_chunk_gated_delta_rule",
    "npu_ciou",
    "npu_clear_float_status",
    "npu_clipped_swiglu",
    "npu_confusion_transpose",
    "npu_conv2d",
    "npu_conv2d_backward",
    "npu_conv3d",
    "npu_conv_transpose2d",
    "npu_convert_weight_to_int4pack",
    "npu_convolution",
    "npu_convolution_transpose",
    "npu_cross_entropy_loss",
    "npu_cross_entropy_loss_backward",
    "npu_deep_norm",
    "npu_deformable_conv2d",
    "npu_deformable_conv2dbk",
    "npu_dense_lightning_indexer_grad_kl_loss",
    "npu_dense_lightning_indexer_softmax_lse",
    "npu_dequant_bias",
    "npu_dequant_swiglu_quant",
    "npu_diou",
    "npu_dropout_do_mask",
    "npu_dropout_with_add_softmax",
    "npu_dtype_cast",
    "npu_dual_level_quant_matmul",
    "npu_dynamic_block_mx_quant",
    "npu_dynamic_block_quant",
    "npu_dynamic_dual_level_mx_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_mx_quant_with_dual_axis",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_fast_gelu",
    "npu_fast_gelu_backward",
    "npu_ffn",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_fused_attention_score",
    "npu_fused_attention_score_fwd",
    "npu_fused_causal_conv1d",
    "npu_fused_cross_entropy_loss_with_max_sum",
    "npu_fused_floyd_attention",
    "npu_fused_floyd_attention_backward",
    "npu_fused_infer_attention_score",
    "npu_fused_infer_attention_score_v2",
    "npu_fused_linear_cross_entropy_loss_with_max_sum_backward",
    "npu_fused_linear_online_max_sum",
    "npu_fused_matmul",
    "npu_fusion_attention",
    "npu_fusion_attention_grad",
    "npu_fusion_attention_grad_v2",
    "npu_fusion_attention_grad_v3",
    "npu_fusion_attention_v2",
    "npu_fusion_attention_v3",
    "npu_gather_pa_kv_cache",
    "npu_gather_pa_kv_cache_functional",
    "npu_gather_sparse_index",
    "npu_geglu",
    "npu_gelu",
    "npu_gelu_backward",
    "npu_gelu_mul",
    "npu_gelu_quant",
    "npu_gemma_rms_norm",
    "npu_get_float_status",
    "npu_giou",
    "npu_gmm_alltoallv",
    "npu_grid_assign_positive",
    "npu_group_norm_silu",
    "npu_group_norm_swish",
    "npu_group_norm_swish_grad",
    "npu_group_quant",
    "npu_grouped_dynamic_block_quant",
    "npu_grouped_dynamic_mx_quant",
    "npu_grouped_matmul",
    "npu_grouped_matmul_add",
    "npu_grouped_matmul_add_",
    "npu_grouped_matmul_finalize_routing",
    "npu_grouped_matmul_swiglu_quant",
    "npu_grouped_matmul_swiglu_quant_v2",
    "npu_gru",
    "npu_hans_decode",
    "npu_hans_encode",
    "npu_incre_flash_attention",
    "npu_indexing",
    "npu_interleave_rope",
    "npu_iou",
    "npu_kronecker_quant",
    "npu_kv_quant_sparse_flash_attention",
    "npu_kv_rmsnorm_rope_cache",
    "npu_kv_rmsnorm_rope_cache_v2",
    "npu_kv_rmsnorm_rope_cache_v2_functional",
    "npu_layer_norm_eval",
    "npu_lightning_indexer",
    "npu_lightning_indexer_grad",
    "npu_linear",
    "npu_lstm",
    "npu_lstm_cell",
    "npu_masked_causal_conv1d",
    "npu_masked_causal_conv1d_backward",
    "npu_masked_fill_range",
    "npu_masked_softmax_with_rel_pos_bias",
    "npu_matmul_all_to_all",
    "npu_max",
    "npu_max_backward",
    "npu_mhc_post",
    "npu_mhc_post_backward",
    "npu_mhc_pre",
    "npu_mhc_pre_backward",
    "npu_mhc_sinkhorn",
    "npu_mhc_sinkhorn_backward",
    "npu_min",
    "npu_mish",
    "npu_mla_prolog",
    "npu_mla_prolog_v2",
    "npu_mla_prolog_v3",
    "npu_mla_prolog_v3_functional",
    "npu_mm_all_reduce_base",
    "npu_mm_reduce_scatter_base",
    "npu_moe_compute_expert_tokens",
    "npu_moe_distribute_combine",
    "npu_moe_distribute_combine_add_rms_norm",
    "npu_moe_distribute_combine_v2",
    "npu_moe_distribute_dispatch",
    "npu_moe_distribute_dispatch_v2",
    "npu_moe_finalize_routing",
    "npu_moe_gating_top_k",
    "npu_moe_gating_top_k_backward",
    "npu_moe_gating_top_k_softmax",
    "npu_moe_gating_top_k_softmax_v2",
    "npu_moe_init_routing",
    "npu_moe_init_routing_quant",
    "npu_moe_init_routing_v2",
    "npu_moe_re_routing",
    "npu_moe_token_permute",
    "npu_moe_token_permute_grad",
    "npu_moe_token_permute_with_routing_map",
    "npu_moe_token_permute_with_routing_map_grad",
    "npu_moe_token_unpermute",
    "npu_moe_token_unpermute_grad",
    "npu_moe_token_unpermute_with_routing_map",
    "npu_moe_token_unpermute_with_routing_map_grad",
    "npu_moe_update_expert",
    "npu_mrope",
    "npu_multi_head_attention",
    "npu_multi_head_latent_attention",
    "npu_nms_rotated",
    "npu_nms_v4",
    "npu_nms_with_mask",
    "npu_normalize_batch",
    "npu_nsa_compress",
    "npu_nsa_compress_attention",
    "npu_nsa_compress_attention_infer",
    "npu_nsa_compress_grad",
    "npu_nsa_compress_infer",
    "npu_nsa_select_attention",
    "npu_nsa_select_attention_grad",
    "npu_nsa_select_attention_infer",
    "npu_one_hot",
    "npu_pad",
    "npu_paged_cache_load",
    "npu_prefetch",
    "npu_prompt_flash_attention",
    "npu_ps_roi_pooling",
    "npu_ptiou",
    "npu_qkv_rms_norm_rope_cache",
    "npu_qkv_rms_norm_rope_cache_functional",
    "npu_quant_conv2d",
    "npu_quant_gmm_alltoallv",
    "npu_quant_grouped_matmul_dequant",
    "npu_quant_lightning_indexer",
    "npu_quant_matmul",
    "npu_quant_matmul_dequant",
    "npu_quant_matmul_gelu",
    "npu_quant_matmul_reduce_sum",
    "npu_quant_max",
    "npu_quant_mm_reduce_scatter",
    "npu_quant_scatter",
    "npu_quant_scatter_",
    "npu_quantize",
    "npu_random_choice_with_mask",
    "npu_recurrent_gated_delta_rule",
    "npu_recurrent_gated_delta_rule_functional",
    "npu_renorm_backward",
    "npu_reshape",
    "npu_ring_attention_update",
    "npu_ring_mla",
    "npu_rms_norm",
    "npu_rms_norm_backward",
    "npu_rms_norm_dynamic_mx_quant",
    "npu_rms_norm_quant",
    "npu_rms_norm_quant_v2",
    "npu_roi_align",
    "npu_roi_alignbk",
    "npu_rotary_mul",
    "npu_rotary_mul_backward",
    "npu_rotate_quant",
    "npu_rotated_box_decode",
    "npu_rotated_box_encode",
    "npu_rotated_iou",
    "npu_rotated_overlaps",
    "npu_scaled_masked_softmax",
    "npu_scatter_list",
    "npu_scatter_list_",
    "npu_scatter_nd_update",
    "npu_scatter_nd_update_",
    "npu_scatter_pa_cache",
    "npu_scatter_pa_kv_cache",
    "npu_scatter_pa_kv_cache_functional",
    "npu_self_attention_prefix_encoder",
    "npu_sign_bits_pack",
    "npu_sign_bits_unpack",
    "npu_silu",
    "npu_silu_",
    "npu_sim_exponential_",
    "npu_slice",
    "npu_softmax_cross_entropy_with_logits",
    "npu_sort_v2",
    "npu_sparse_flash_attention",
    "npu_sparse_flash_attention_grad",
    "npu_sparse_lightning_indexer_grad_kl_loss",
    "npu_stride_add",
    "npu_stride_copy",
    "npu_swiglu",
    "npu_swiglu_backward",
    "npu_swiglu_group_quant",
    "npu_swiglu_group_quant_backward",
    "npu_swiglu_mx_quant",
    "npu_swiglu_mx_quant_with_dual_axis",
    "npu_swiglu_quant",
    "npu_top_k_top_p",
    "npu_top_k_top_p_sample",
    "npu_trans_quant_param",
    "npu_transpose",
    "npu_transpose_batchmatmul",
    "npu_transpose_quant_batchmatmul",
    "npu_weight_quant_batchmatmul",
    "npu_yolo_boxes_encode",
    "one_",
    "optim",
    "profiler",
    "scatter_update",
    "scatter_update_",
]

def _add_rms_norm_backward(
    dy: Tensor, dsum: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    """`npu_rms_norm_backward`, with the gradient of the sum added in the same pass. Internal."""

def _dropout_with_byte_mask(self: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Like `_npu_dropout`, but the mask has the shape of `self`, with a byte for each element."""

def _group_norm_swish_nhwc(
    input: Tensor, num_groups: int, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """Return silu(group_norm(input)) for an `input` that is (N, ..., C). Only fusion calls it."""

def _npu_dropout(self: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Zero each element with probability `p`, scale the rest by 1 / (1 - p), and add the mask.

    The mask is uint8 with a bit for each element, lowest first, padded to 128 bits.
    """

class _NpuDropoutGenMask(Protocol):
    """The dropout mask that `seed` and `offset` stand for, with one bit for each element.

    A bit is 0 with probability `p`. The result is uint8 on the device of `self`, lowest bit first,
    and padded to 128 bits. `npu_fusion_attention` draws the same bits; a chip draws others.
    """
    def __call__(
        _,
        /,
        self: Tensor,
        size: Sequence[int],
        p: float,
        seed: int,
        offset: int,
        *,
        parallel: bool | None = True,
        sync: bool | None = None,
    ) -> Tensor: ...
    def Tensor(
        _,
        /,
        self: Tensor,
        size: Sequence[int],
        p: float,
        seed: int,
        offset: int,
        *,
        parallel: bool | None = True,
        sync: bool | None = None,
    ) -> Tensor: ...

_npu_dropout_gen_mask: _NpuDropoutGenMask

def _npu_dtype_cast(self: Tensor, dtype: torch.dtype | int) -> Tensor:
    """A copy of `self.to(dtype)`."""

def _npu_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
) -> None:
    """Write softmax(scale_value * query @ key.T) @ value to `out`, for each sequence.

    The tensors are [tokens, heads, size], where sequences of `seq_len` tokens follow one another.
    `mask` is [rows, columns] or [sequences, rows, columns], and hides a key where it is not zero.
    Each sequence uses its top left corner.
    """

class _NpuFlashAttentionPrefixV2(Protocol):
    """`_npu_flash_attention_qlens`, which is `mask_type` 3, with lengths in lists."""
    def __call__(
        _,
        /,
        query: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        block_table: Tensor,
        mask: Tensor,
        seq_len: Sequence[int],
        context_lens: Sequence[int],
        *,
        slopes: Tensor | None = None,
        kernel_type: int = 1,
        mask_type: int = 3,
        num_kv_heads: int = 0,
        num_heads: int = 0,
        scale_value: float = 1.0,
        out: Tensor,
    ) -> Tensor: ...
    def out(
        _,
        /,
        query: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        block_table: Tensor,
        mask: Tensor,
        seq_len: Sequence[int],
        context_lens: Sequence[int],
        *,
        slopes: Tensor | None = None,
        kernel_type: int = 1,
        mask_type: int = 3,
        num_kv_heads: int = 0,
        num_heads: int = 0,
        scale_value: float = 1.0,
        out: Tensor,
    ) -> Tensor: ...

_npu_flash_attention_prefix_v2: _NpuFlashAttentionPrefixV2

def _npu_flash_attention_qlens(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    context_lens: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    out: Tensor,
) -> None:
    """Causal `_npu_paged_attention`, for the last `seq_len[i]` tokens of sequence i.

    `mask` is taken to be the usual small triangle, and its values are not read.
    """

def _npu_flash_attention_unpad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
) -> None:
    """`_npu_flash_attention` without a mask."""

def _npu_flash_attention_unpad_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    *,
    kernel_type: int | None = 0,
    out: Tensor,
) -> None:
    """`_npu_flash_attention` without a mask. `kernel_type` chooses only a chip's precision."""

class _NpuFlashAttentionV2(Protocol):
    """`_npu_flash_attention`, with a choice of masks.

    With `mask_type` 0 there is none, with 1 it hides keys, and with 2 it is added to the scores,
    as an ALiBi bias is. 3 is causal, and does not read the mask's values.
    """
    def __call__(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        seq_len: Sequence[int],
        *,
        mask: Tensor | None = None,
        slopes: Tensor | None = None,
        kernel_type: int = 0,
        mask_type: int = 2,
        scale_value: float = 1.0,
        num_heads: int = 0,
        num_kv_heads: int = 0,
        out: Tensor,
    ) -> Tensor: ...
    def out(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        seq_len: Sequence[int],
        *,
        mask: Tensor | None = None,
        slopes: Tensor | None = None,
        kernel_type: int = 0,
        mask_type: int = 2,
        scale_value: float = 1.0,
        num_heads: int = 0,
        num_kv_heads: int = 0,
        out: Tensor,
    ) -> Tensor: ...

_npu_flash_attention_v2: _NpuFlashAttentionV2

def _npu_flash_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    *,
    mask_type: int | None = 3,
    out: Tensor,
) -> None:
    """Causal `_npu_flash_attention`. `mask` is taken to be the usual triangle, and is not read."""

def _npu_format_cast(self: Tensor, acl_format: int) -> Tensor:
    """Return a copy of `self` in the format `acl_format`."""

def _npu_fused_infer_attention_score_get_max_workspace(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: Sequence[int] | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> Tensor:
    """The `workspace` for `npu_fused_infer_attention_score.out`: empty, as it needs none here."""

def _npu_fused_infer_attention_score_infer_output(
    query: Tensor,
    value: Tensor,
    *,
    input_layout: str = "BSH",
    quant_scale2: Tensor | None = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_lse_flag: bool = False,
    query_rope: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Two tensors of the shapes and dtypes that `npu_fused_infer_attention_score` returns."""

def _npu_fused_infer_attention_score_v2_get_max_workspace(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    block_table: Tensor | None = None,
    dequant_scale_query: Tensor | None = None,
    dequant_scale_key: Tensor | None = None,
    dequant_offset_key: Tensor | None = None,
    dequant_scale_value: Tensor | None = None,
    dequant_offset_value: Tensor | None = None,
    dequant_scale_key_rope: Tensor | None = None,
    quant_scale_out: Tensor | None = None,
    quant_offset_out: Tensor | None = None,
    quant_scale_p: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
    query_dtype: torch.dtype | int | None = None,
    key_dtype: torch.dtype | int | None = None,
    value_dtype: torch.dtype | int | None = None,
    query_rope_dtype: torch.dtype | int | None = None,
    key_rope_dtype: torch.dtype | int | None = None,
    key_shared_prefix_dtype: torch.dtype | int | None = None,
    value_shared_prefix_dtype: torch.dtype | int | None = None,
    dequant_scale_query_dtype: torch.dtype | int | None = None,
    dequant_scale_key_dtype: torch.dtype | int | None = None,
    dequant_scale_value_dtype: torch.dtype | int | None = None,
    dequant_scale_key_rope_dtype: torch.dtype | int | None = None,
    out_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """The `workspace` for `npu_fused_infer_attention_score_v2.out`: empty, as it needs none."""

def _npu_fused_infer_attention_score_v2_infer_output(
    query: Tensor,
    value: Tensor,
    *,
    query_dtype: torch.dtype | int | None = None,
    value_dtype: torch.dtype | int | None = None,
    input_layout: str = "BSH",
    quant_scale_out: Tensor | None = None,
    block_table: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    return_softmax_lse: bool = False,
    query_rope: Tensor | None = None,
    out_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor]:
    """Two tensors of the shapes and dtypes that `npu_fused_infer_attention_score_v2` returns."""

def _npu_matmul_add_fp32(x: Tensor, weight: Tensor, C: Tensor) -> None:
    """Add x.T @ weight to the float32 matrix `C`, without rounding the product first."""

def _npu_moe_token_unpermute_with_routing_map(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    restore_shape: Sequence[int],
    *,
    probs: Tensor | None = None,
    routing_map: Tensor | None = None,
    drop_and_pad: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`npu_moe_token_unpermute_with_routing_map`, with what its gradient needs.

    The further results are the rows in order of token, their tokens, and the `probs` in the order
    of `sorted_indices`.
    """

class _NpuMultiHeadLatentAttentionGetWorkspace(Protocol):
    """The `workspace` for `npu_multi_head_latent_attention`: empty, as it needs none here."""
    def __call__(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        return_lse: bool,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
    ) -> Tensor: ...
    def lse(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        return_lse: bool,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
    ) -> Tensor: ...

_npu_multi_head_latent_attention_get_workspace: _NpuMultiHeadLatentAttentionGetWorkspace

def _npu_paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    *,
    workspace: Tensor | None = None,
) -> None:
    """Write softmax(scale_value * query @ key.T) @ value to `out`, for one token of each sequence.

    `query` is [sequences, heads, size], and a cache is [blocks, block_size, kv_heads, size] or NZ's
    [blocks, kv_heads * size / 16, block_size, 16]. Sequence i has `context_lens[i]` tokens, in the
    blocks that row i of `block_table` lists. No other block is read.
    """

def _npu_paged_attention_get_workspace(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
) -> Tensor:
    """The `workspace` for `_npu_paged_attention`: empty, as it needs none here."""

def _npu_paged_attention_mla(
    query: Tensor,
    key_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    mla_vheadsize: int,
    out: Tensor,
) -> None:
    """`_npu_paged_attention`, where a value is the first `mla_vheadsize` channels of its key."""

def _npu_paged_attention_quant(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    quant_type: int,
    outdata_type: int,
    k_descale: Tensor,
    v_descale: Tensor,
    out: Tensor,
) -> None:
    """`_npu_paged_attention` over an int8 cache. The result has the dtype of `out`.

    With `quant_type` 1, `k_descale` and `v_descale` scale each channel of the cache. With 3 the
    query is int8 too, and they scale each query head's scores and result. A chip then also rounds
    the probabilities to int8, and this does not.
    """

def _npu_paged_attention_splitfuse(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    out: Tensor,
) -> None:
    """`_npu_paged_attention` for `seq_len[i]` tokens of sequence i, with `mask` added to scores.

    `mask` is [tokens of all sequences, keys], with a large negative number where a key is hidden.
    """

def _npu_paged_attention_splitfuse_v2(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    *,
    mask_type: int | None = 5,
    out: Tensor,
) -> None:
    """`_npu_flash_attention_qlens`, with the arguments of `_npu_paged_attention_splitfuse`."""

class _NpuPagedAttentionV2(Protocol):
    """`_npu_paged_attention`. With `mask_type` 2, `mask` [sequences, heads, 1, keys] is added."""
    def __call__(
        _,
        /,
        query: Tensor,
        key_cache: Tensor,
        block_table: Tensor,
        context_lens: Sequence[int],
        *,
        value_cache: Tensor | None = None,
        mask: Tensor | None = None,
        num_kv_heads: int = 0,
        num_heads: int = 0,
        scale_value: float = 1.0,
        mask_type: int = 0,
        workspace: Tensor | None = None,
        out: Tensor,
    ) -> Tensor: ...
    def out(
        _,
        /,
        query: Tensor,
        key_cache: Tensor,
        block_table: Tensor,
        context_lens: Sequence[int],
        *,
        value_cache: Tensor | None = None,
        mask: Tensor | None = None,
        num_kv_heads: int = 0,
        num_heads: int = 0,
        scale_value: float = 1.0,
        mask_type: int = 0,
        workspace: Tensor | None = None,
        out: Tensor,
    ) -> Tensor: ...

_npu_paged_attention_v2: _NpuPagedAttentionV2

def _npu_paged_attention_v2_get_workspace(
    query: Tensor,
    key_cache: Tensor,
    block_table: Tensor,
    context_lens: Sequence[int],
    *,
    value_cache: Tensor | None = None,
    mask: Tensor | None = None,
    num_kv_heads: int = 0,
    num_heads: int = 0,
    scale_value: float = 1.0,
    mask_type: int = 0,
    out: Tensor,
) -> Tensor:
    """The `workspace` for `_npu_paged_attention_v2`: empty, as it needs none here."""

def _npu_quantize_per_tensor(x: Tensor, scale: Tensor, zero_point: Tensor, y: Tensor) -> None:
    """Write round(x / scale) + zero_point to the int8 `y`, saturating.

    Despite the name, `scale` and `zero_point` broadcast to `x`. An empty `zero_point` is zero.
    """

def _npu_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    """Write token i of `key` and `value`, [tokens, heads, size], to slot `slot_indices[i]`.

    A slot is block * block_size + offset, and a negative one skips its token. A cache is
    [blocks, block_size, heads, size], or NZ's [blocks, heads * size / 16, block_size, 16].
    """

def _npu_reshape_and_cache_siso(key: Tensor, key_cache: Tensor, slot_indices: Tensor) -> None:
    """`_npu_reshape_and_cache` for a single cache."""

def _npu_rms_norm_backward_quant(
    dy: Tensor,
    x: Tensor,
    rstd: Tensor,
    gamma: Tensor,
    scale_x: Tensor,
    *,
    offset_x: Tensor | None = None,
    div_mode: bool | None = True,
    quant_mode: str = "static",
    dst_type: torch.dtype | int | None = 1,
) -> tuple[Tensor, Tensor]:
    """`npu_rms_norm_backward`, with x's gradient g as g / scale_x + offset_x in `dst_type`.

    g is first rounded to x's dtype. Without `div_mode`, `scale_x` multiplies it.
    """

def _npu_rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox_style: bool,
) -> None:
    """Turn each pair (a, b) of `query` and `key` into (a cos - b sin, b cos + a sin), in place.

    Row `positions[i]` of `cos_sin_cache` holds token i's cosines and then its sines. The pairs are
    a head's two halves if `is_neox_style`, and else neighbouring channels.
    """

def _npu_swiglu_backward_mx_quant_with_dual_axis(
    x: Tensor,
    y_grad: Tensor,
    *,
    group_index: Tensor | None = None,
    activate_left: bool = True,
    round_mode: str = "rint",
    scale_alg: int = 1,
    dst_type: torch.dtype | int = 24,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """SwiGLU's gradient with respect to `x`, quantized as `npu_swiglu_mx_quant_with_dual_axis`."""

def _rotary_mul_input_backward(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """The gradient of `npu_rotary_mul`'s input alone, from its result's, `self`. Internal."""

def batch_norm_gather_stats_update(
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the mean and 1 / sqrt(variance + eps) over all ranks, and update the running ones.

    Despite their names, `mean` and `invstd` are the two results of `batch_norm_reduce`, with a row
    for each rank. Unlike in PyTorch, the running variance follows the biased one.
    """

def batch_norm_reduce(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Return the float32 sums of x and of x ** 2 for each channel of an input (N, C, ...)."""

def copy_memory_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Fill `self` with the first elements of `src`. Both are contiguous, of any shape."""

def dropout_with_byte_mask(self: Tensor, p: float, train: bool) -> Tensor:
    """The same as `F.dropout(self, p, train)`."""

def fast_gelu(self: Tensor) -> Tensor:
    """Return x * sigmoid(1.702 * x), which is within 0.021 of GELU."""

def get_npu_format(self: Tensor) -> Format:
    """The `torch_npu.Format` of the storage behind `self`."""

def get_storage_size(self: Tensor) -> int:
    """The elements of the storage behind `self` on a chip, with the padding of its format."""

def npu_add_layer_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float = 1e-05,
    additional_output: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return (y, mean, rstd, x), where x = x1 + x2 and y = (x - mean) * rstd * gamma + beta.

    The float32 statistics are over the last `gamma.dim()` dimensions, which become one of size 1.
    """

def npu_add_quant_gmm(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    group_list: Tensor,
    *,
    x1_scale: Tensor | None = None,
    group_list_type: int | None = 0,
    group_sizes: Sequence[int] | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    x1_scale_dtype: torch.dtype | int | None = None,
    x2_scale_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return self[g] + x1[:, run g] @ x2[run g] for each group g, from quantized operands.

    `x1` is [M, K] and `x2` is [K, N]. Float scales are [groups] and [groups, N]. MX scales are
    [M, K // 64 + groups, 2] and [K // 64 + groups, N, 2].
    """

def npu_add_quant_gmm_(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    group_list: Tensor,
    *,
    x1_scale: Tensor | None = None,
    group_list_type: int | None = 0,
    group_sizes: Sequence[int] | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    x1_scale_dtype: torch.dtype | int | None = None,
    x2_scale_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """`npu_add_quant_gmm`, in place."""

def npu_add_quant_matmul(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    *,
    x1_scale: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    x1_scale_dtype: torch.dtype | int | None = None,
    x2_scale_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """`npu_add_quant_matmul_` on copies of `self`, returned last."""

def npu_add_quant_matmul_(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    *,
    x1_scale: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    x1_scale_dtype: torch.dtype | int | None = None,
    x2_scale_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Add (x1 * x1_scale) @ (x2 * x2_scale) to the float32 `self`, as gradients accumulate.

    The operands and scales are those of `npu_quant_matmul`.
    """

def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y, rstd, x), where x = x1 + x2 and (y, rstd) = npu_rms_norm(x, gamma, epsilon)."""

def npu_add_rms_norm_cast(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return (y as float32, y, rstd, x), where `npu_add_rms_norm` gives (y, rstd, x)."""

def npu_add_rms_norm_dynamic_mx_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    beta: Tensor | None = None,
    epsilon: float = 1e-06,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = 296,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return (y, x, scales, rstd): `npu_rms_norm_dynamic_mx_quant` of x = x1 + x2."""

def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-06,
    output_mask: Sequence[bool] | None = None,
    y_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return (y1, y2, x, scale1, scale2): `npu_dynamic_quant` of rms_norm(x) * gamma + beta, twice.

    x = x1 + x2, and each branch has its own smoothing. `output_mask` chooses the branches; by
    default the second runs only if both have smoothing. One that does not run gives 0-dim zeros.
    """

def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None = None,
    scales2: Tensor | None = None,
    zero_points2: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-06,
    div_mode: bool = True,
    dst_type: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y1, y2, x), where x = x1 + x2 and each y quantizes rms_norm(x) * gamma + beta.

    As in `npu_quantize`, each is divided by its scales (or multiplied, without `div_mode`), moved
    by its zero points, and rounded to int8 or `dst_type`. Missing scales count as one.
    """

def npu_add_rms_norm_v2(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-06) -> Tensor:
    """`npu_add_rms_norm` in place: write the norm to `x1` and the sum to `x2`, and return rstd."""

def npu_add_rms_norm_v2_functional(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (rstd, y, x), where `npu_add_rms_norm` gives (y, rstd, x)."""

def npu_advance_step_flashattn(
    input_tokens: Tensor,
    sampled_token_ids: Tensor,
    input_positions: Tensor,
    seq_lens: Tensor,
    slot_mapping: Tensor,
    block_tables: Tensor,
    num_seqs: int,
    num_queries: int,
    block_size: int,
    *,
    spec_token: Tensor | None = None,
    accepted_num: Tensor | None = None,
) -> None:
    """Move tokens, positions, lengths and cache slots on to the next step, in place.

    Each of the first `num_queries` sequences takes its sampled token and grows by one. Sequence i
    at position p gets slot (block_tables[0, p // block_size] + i * table_width) * block_size
    + p % block_size. The other sequences are padding: token 0, position 0 and slot -1.

    With `spec_token`, a sequence has one entry for its last sampled token that is not -1 and one
    for each speculated token. Positions advance by `accepted_num` + 1, and slots come from each
    sequence's own row of `block_tables`.
    """

def npu_all_gather_base_mm(
    self: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    gather_index: int = 0,
    gather_output: bool = True,
    comm_turn: int = 0,
    output_dtype: torch.dtype | int | None = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return (x @ x2 + bias, x), where x is the rows of all ranks' `self`, in the order of rank.

    For int8, `x1_scale` scales this rank's rows and `x2_scale` the columns. The product is then
    float16 for a packed `x2_scale`, or else `output_dtype`, which defaults to bfloat16.
    Without `gather_output`, the second result is empty.
    """

def npu_all_gather_quant_mm(
    self: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    quant_scale: Tensor | None = None,
    block_size: int = 0,
    gather_index: int = 0,
    gather_output: bool = True,
    comm_turn: int = 0,
    group_sizes: Sequence[int] | None = None,
    amax_output: bool = False,
    y_dtype: torch.dtype | int | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    x1_scale_dtype: torch.dtype | int | None = None,
    x2_scale_dtype: torch.dtype | int | None = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`npu_all_gather_base_mm` for the formats and scales of `npu_quant_matmul`.

    Quantized matrices need a `y_dtype`. The third result, the product's maximum, is None.
    """

def npu_all_to_all_matmul(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None = None,
    all2all_axes: Sequence[int] | None = None,
    all2all_out_flag: bool = True,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return (x @ x2 + bias, x), where x is this rank's share of the rows, with all the columns.

    Each rank starts with all the rows and its share of the columns. Without `all2all_out_flag`,
    the second result is None.
    """

def npu_alloc_float_status(self: Tensor) -> Tensor:
    """Return eight float32 zeros, for `npu_get_float_status` to write to."""

def npu_alltoallv_gmm(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    hcom: str,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    trans_gmm_weight: bool = False,
    trans_mm_weight: bool = False,
    permute_out_flag: bool = False,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Send tokens to their experts' ranks, and multiply those that arrive by their expert's weight.

    With e experts on each rank, `send_counts[r * e + j]` tokens go to expert j of rank r, and
    `recv_counts[r * e + j]` come from rank r for local expert j. Returns the products, sorted by
    expert and then by rank; mm_x @ mm_weight, or None; and, with `permute_out_flag`, the tokens
    that arrived, in the products' order.
    """

def npu_alltoallv_quant_gmm(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    gmm_x_scale: Tensor,
    gmm_weight_scale: Tensor,
    hcom: str,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    gmm_y_dtype: torch.dtype | int,
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    mm_x_scale: Tensor | None = None,
    mm_weight_scale: Tensor | None = None,
    gmm_x_quant_mode: int | None = None,
    gmm_weight_quant_mode: int | None = None,
    mm_x_quant_mode: int | None = None,
    mm_weight_quant_mode: int | None = None,
    permute_out_flag: bool = False,
    group_size: Sequence[int] | None = None,
    gmm_x_dtype: torch.dtype | int | None = None,
    gmm_weight_dtype: torch.dtype | int | None = None,
    gmm_x_scale_dtype: torch.dtype | int | None = None,
    gmm_weight_scale_dtype: torch.dtype | int | None = None,
    mm_x_dtype: torch.dtype | int | None = None,
    mm_weight_dtype: torch.dtype | int | None = None,
    mm_x_scale_dtype: torch.dtype | int | None = None,
    mm_weight_scale_dtype: torch.dtype | int | None = None,
    mm_y_dtype: torch.dtype | int | None = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`npu_alltoallv_gmm` for quantized matrices, with results of `gmm_y_dtype` and `mm_y_dtype`.

    A scale is one value (quant mode 1), which the expert's rank applies to every token that
    arrives, or MX exponents (quant mode 6), which travel with their tokens.
    """

def npu_anchor_response_flags(
    self: Tensor,
    featmap_size: int | Sequence[int],
    stride: int | Sequence[int],
    num_base_anchors: int,
) -> Tensor:
    """A uint8 flag for each anchor of an (h, w) grid: 1 in the cells that hold a box's centre.

    `stride` is a cell's width and then its height.
    """

def npu_anti_mx_quant(
    x: Tensor,
    mxscale: Tensor,
    *,
    axis: int | None = -1,
    dst_type: torch.dtype | int | None = 15,
    src_type: torch.dtype | int | None = 292,
) -> Tensor:
    """Undo `npu_dynamic_mx_quant`: x * 2 ** (mxscale - 127), in blocks of 32 along `axis`."""

def npu_anti_quant(
    x: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: torch.dtype | int | None = None,
    src_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return (x + offset) * scale, in float16 unless `dst_dtype` is given.

    The parameters run along the last dimension. An int32 `x` holds eight int4 values in each
    element, and a uint8 `x` holds HiFloat8.
    """

def npu_apply_adam(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    use_locking: bool | None,
    use_nesterov: bool | None,
    out: tuple[Tensor, Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Update `out=(var, m, v)` in place with one Adam step, and return it.

    var -= lr * sqrt(1 - beta2_power) / (1 - beta1_power) * m / (sqrt(v) + epsilon), with the
    updated moments. Nesterov's form uses beta1 * m + (1 - beta1) * grad in place of m.
    """

def npu_apply_adam_w(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: Tensor | None,
    amsgrad: bool | None,
    maximize: bool | None,
    out: tuple[Tensor, Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Update `out=(var, m, v)` in place with one AdamW step, and return it.

    For step t, counted from 1, pass beta ** (t - 1) as each power: this is then the step of
    `torch.optim.AdamW`. With `amsgrad`, `max_grad_norm` is the largest v of earlier steps. It is
    only read, so the caller keeps it up to date.
    """

def npu_apply_rotary_pos_emb(
    query: Tensor,
    key: Tensor,
    cos: Tensor,
    sin: Tensor,
    layout: str = "BSND",
    rotary_mode: str = "half",
) -> tuple[Tensor, Tensor]:
    """Apply `npu_rotary_mul` to `query` and `key` in place, and return them.

    "quarter" applies "half" to each half of the features. Features past the tables' width stay as
    they are. Unlike upstream's schema, this one declares the writes, so compilers keep them.
    """

def npu_attention_update(
    lse: Sequence[Tensor], local_out: Sequence[Tensor], update_type: int
) -> tuple[Tensor, Tensor]:
    """Return (sum_i local_out[i] * exp(lse[i] - total), total), for total = logsumexp_i(lse[i]).

    A part whose `lse` is infinite had no keys, and is left out. With `update_type` 0, the second
    result is empty.
    """

def npu_attn_softmax_(self: Tensor) -> Tensor:
    """Softmax over the last dimension, in place."""

def npu_attn_softmax_backward_(self: Tensor, grad_output: Tensor, values: Tensor) -> Tensor:
    """Replace the probabilities `self` by the scores' gradient, from that of self @ values."""

def npu_batch_gather_matmul(
    self: Tensor,
    x: Tensor,
    weight_b: Tensor,
    indices: Tensor,
    weight_a: Tensor | None = None,
    layer_idx: int = 0,
    scale: float = 0.001,
    y_offset: int = 0,
    y_slice_size: int = -1,
) -> Tensor:
    """The same as `npu_batch_gather_matmul_`: it updates `self` and returns it, as upstream's does.

    The operator in `torch.ops.npu`, whose schema promises no write, returns an updated copy.
    """

def npu_batch_gather_matmul_(
    self: Tensor,
    x: Tensor,
    weight_b: Tensor,
    indices: Tensor,
    weight_a: Tensor | None = None,
    layer_idx: int = 0,
    scale: float = 0.001,
    y_offset: int = 0,
    y_slice_size: int = -1,
) -> Tensor:
    """Add scale * B @ A @ x[i] to row i of `self`, in the columns from `y_offset` on.

    A and B are `weight_a[indices[i], layer_idx]` and the same of `weight_b`. Without `weight_a`,
    A is left out. An index of -1 leaves the row alone.
    """

def npu_batch_nms(
    self: Tensor,
    scores: Tensor,
    score_threshold: float,
    iou_threshold: float,
    max_size_per_class: int,
    max_total_size: int,
    change_coordinate_frame: bool = False,
    transpose_box: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Suppress within each class, and return each image's best boxes, scores, classes and count.

    `scores` has shape (images, boxes, classes), and `self` (images, boxes, 1 or classes, 4).
    The results are padded with zeros to `max_total_size`.
    """

def npu_bert_apply_adam(
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: float,
    global_grad_norm: float,
    weight_decay: float,
    step_size: float | None = None,
    adam_mode: int = 0,
    out: tuple[Tensor, Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Update `out=(var, m, v)` in place with one Adam step without bias correction, and return it.

    m = beta1 * m + (1 - beta1) * g, v = beta2 * v + (1 - beta2) * g ** 2, and
    var -= step * m / (sqrt(v) + epsilon) + lr * weight_decay * var.

    In mode 0 the step is `lr`, and g is `grad` divided by `global_grad_norm` if that exceeds 1 and
    `max_grad_norm` is positive. In other modes the step is `step_size`, and g is `grad`.
    """

def npu_block_sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    block_sparse_mask: Tensor,
    block_shape: Sequence[int],
    *,
    q_input_layout: str = "TND",
    kv_input_layout: str = "TND",
    num_key_value_heads: int = 1,
    scale_value: float = 0.0,
    inner_precise: int = 1,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    softmax_lse_flag: int | None = 0,
) -> tuple[Tensor, Tensor]:
    """Return softmax(scale_value * query @ key.T) @ value over chosen blocks, and its log-sum-exp.

    `block_sparse_mask` is [batch, heads, query blocks, key blocks], and is 1 for a block of
    `block_shape` that takes part. The lengths are each sequence's own, in TND too. Here, hidden
    blocks take as long as the others.
    """

def npu_block_sparse_attention_backward(
    d_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_out: Tensor,
    softmax_lse: Tensor,
    block_sparse_mask: Tensor,
    block_shape: Sequence[int] | None,
    actual_seq_lengths: Sequence[int] | None,
    actual_seq_lengths_kv: Sequence[int] | None,
    q_input_layout: str,
    kv_input_layout: str,
    num_key_value_heads: int,
    scale_value: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_block_sparse_attention` for query, key and value."""

def npu_bmmV2(self: Tensor, mat2: Tensor, output_sizes: Sequence[int]) -> Tensor:
    """Return self @ mat2, summed over batch dimensions to `output_sizes` unless that is empty."""

def npu_bounding_box_decode(
    rois: Tensor,
    deltas: Tensor,
    means0: float,
    means1: float,
    means2: float,
    means3: float,
    stds0: float,
    stds1: float,
    stds2: float,
    stds3: float,
    max_shape: int | Sequence[int],
    wh_ratio_clip: float,
) -> Tensor:
    """The inverse of `npu_bounding_box_encode`, clamped to an image of `max_shape` (h, w).

    A side grows or shrinks by at most the factor `wh_ratio_clip`.
    """

def npu_bounding_box_encode(
    anchor_box: Tensor,
    ground_truth_box: Tensor,
    means0: float,
    means1: float,
    means2: float,
    means3: float,
    stds0: float,
    stds1: float,
    stds2: float,
    stds3: float,
) -> Tensor:
    """Faster R-CNN's (dx, dy, dw, dh), less the means and over the stds.

    (dx, dy) is the move of the centre in anchor sizes, and (dw, dh) the log of the growth. A side
    from x1 to x2 has x2 - x1 + 1 pixels. As on a chip, the result has float16's precision.
    """

class _NpuBroadcast(Protocol):
    """A contiguous copy of `self.expand(size)`."""
    @overload
    def __call__(_, /, self: Tensor, size: Sequence[int]) -> Tensor: ...
    @overload
    def __call__(_, /, self: Tensor, size: Sequence[int], *, out: Tensor) -> Tensor: ...
    def default(_, /, self: Tensor, size: Sequence[int]) -> Tensor: ...
    def out(_, /, self: Tensor, size: Sequence[int], *, out: Tensor) -> Tensor: ...

npu_broadcast: _NpuBroadcast

def npu_chunk_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    beta: Tensor | None = None,
    initial_state: Tensor | None = None,
    actual_seq_lengths: Tensor | None = None,
    scale: float | None = None,
    g: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Run the gated delta rule over packed sequences, and return the outputs and the last states.

    For each token and value head, S *= exp(g), then S += beta * outer(v - S @ k, k), and the
    output is scale * S @ q. The states S have shape (sequences, value heads, Dv, Dk). `scale` is 1
    by default.
    """

def npu_ciou(
    self: Tensor,
    gtboxes: Tensor,
    trans: bool = False,
    is_cross: bool = True,
    mode: int = 0,
    atan_sub_flag: bool = False,
) -> Tensor:
    """`npu_diou`, less alpha * v for the difference in aspect ratio.

    v = (2 / pi * difference of atan(w / h)) ** 2. The gradient treats alpha = v / (1 - IoU + v)
    as a constant.
    """

def npu_clear_float_status(self: Tensor, mode: int = 0) -> Tensor:
    """Lower the overflow flag of `self`'s device, and return eight zeros."""

def npu_clipped_swiglu(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Tensor:
    """Return a * sigmoid(alpha * a) * (b + bias), with a <= limit and |b| <= limit by clamping.

    Each row is `x` flattened from `dim` on. a and b are its even and odd elements, or its halves
    if not `interleaved`. `group_index` holds row counts: rows past their sum are zero.
    """

def npu_confusion_transpose(
    self: Tensor, perm: Sequence[int], shape: Sequence[int], transpose_first: bool
) -> Tensor:
    """Reshape and then permute, or the other way round if `transpose_first`, into a copy."""

class _NpuConv2D(Protocol):
    """The same as `F.conv2d` or `F.conv3d`."""
    @overload
    def __call__(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
    ) -> Tensor: ...
    @overload
    def __call__(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        *,
        out: Tensor,
    ) -> Tensor: ...
    def default(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
    ) -> Tensor: ...
    def out(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        *,
        out: Tensor,
    ) -> Tensor: ...

npu_conv2d: _NpuConv2D

def npu_conv2d_backward(
    input: Tensor,
    grad_output: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_conv2d`'s input, weight and bias, where `output_mask` asks for them."""

class _NpuConv3D(Protocol):
    """The same as `F.conv2d` or `F.conv3d`."""
    @overload
    def __call__(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
    ) -> Tensor: ...
    @overload
    def __call__(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        *,
        out: Tensor,
    ) -> Tensor: ...
    def default(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
    ) -> Tensor: ...
    def out(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        *,
        out: Tensor,
    ) -> Tensor: ...

npu_conv3d: _NpuConv3D

def npu_conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Sequence[int],
    output_padding: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """The same as `F.conv_transpose2d` or `F.conv_transpose3d`, with the paddings first."""

def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Tensor:
    """Pack each eight values along the last dimension into one element, the first lowest.

    An int32 weight gives the low four bits of each value. A float32 weight gives float4 (E2M1)
    codes, and the result keeps the float32 dtype although its bits are not numbers.
    """

def npu_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """The same as `F.conv2d` or `F.conv3d`."""

def npu_convolution_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Sequence[int],
    output_padding: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """The same as `F.conv_transpose2d` or `F.conv_transpose3d`, with the paddings first."""

def npu_cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
    return_zloss: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return `F.cross_entropy` of (N, C) logits, their log-softmax, and two empty tensors.

    A reduced loss has shape (1,). The empty tensors are for the z-loss, which upstream does not
    support either.
    """

def npu_cross_entropy_loss_backward(
    grad_loss: Tensor,
    log_prob: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    grad_zloss: Tensor | None = None,
    lse_for_zloss: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
) -> Tensor:
    """The gradient of `npu_cross_entropy_loss` with respect to its logits."""

def npu_deep_norm(
    x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, alpha: float = 0.3, epsilon: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (mean, rstd, y), where y is the layer norm of alpha * x + gx, as in DeepNet."""

def npu_deformable_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    kernel_size: int | Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int | Sequence[int] = [1, 1, 1, 1],
    groups: int = 1,
    deformable_groups: int = 1,
    modulated: bool = True,
) -> tuple[Tensor, Tensor]:
    """Convolve with taps that `offset` moves. Return the result and the samples, in float32.

    The channels of `offset` hold all moves in x, then all in y, then if `modulated` a factor for
    each sample. `stride` and `dilation` are in NCHW order, and `padding` is (top, bottom, left,
    right). The samples form an image with one kernel-sized tile for each result.
    """

def npu_deformable_conv2dbk(
    input: Tensor,
    grad_output: Tensor,
    offset_out: Tensor,
    weight: Tensor,
    offset: Tensor,
    kernel_size: int | Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int | Sequence[int] = [1, 1, 1, 1],
    groups: int = 1,
    deformable_groups: int = 1,
    modulated: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_deformable_conv2d`'s input, weight, offset and bias."""

def npu_dense_lightning_indexer_grad_kl_loss(
    query: Tensor,
    key: Tensor,
    query_index: Tensor,
    key_index: Tensor,
    weights: Tensor,
    softmax_max: Tensor,
    softmax_sum: Tensor,
    softmax_max_index: Tensor,
    softmax_sum_index: Tensor,
    scale_value: float,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_klen: Sequence[int] | None = None,
    layout: str | None = "BSND",
    sparse_mode: int | None = 3,
    pre_tokens: int | None = 9223372036854775807,
    next_tokens: int | None = 9223372036854775807,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gradients of the sum of KL(p || softmax(I)) over queries, and then that loss.

    p is the causal attention of `query` to `key`, with their rope parts, averaged over heads. I is
    the indexer's scores. Each softmax uses the maxima and sums given for it. The gradients are for
    `query_index`, `key_index` and `weights`.
    """

def npu_dense_lightning_indexer_softmax_lse(
    query_index: Tensor,
    key_index: Tensor,
    weights: Tensor,
    *,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_klen: Sequence[int] | None = None,
    layout: str | None = "BSND",
    sparse_mode: int | None = 3,
    pre_tokens: int | None = 9223372036854775807,
    next_tokens: int | None = 9223372036854775807,
) -> tuple[Tensor, Tensor]:
    """Return the maximum m of each query's causal indexer scores I, and the sum of exp(I - m).

    The scores are `npu_lightning_indexer`'s. Both results are float32, [B, 1, S] or [1, T].
    """

def npu_dequant_bias(
    x: Tensor,
    weight_scale: Tensor,
    activation_scale: Tensor | None,
    bias: Tensor | None,
    *,
    output_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return x * weight_scale[column] * activation_scale[row] + bias[column], for an int32 x.

    An int32 bias is added before the scaling. The result is float16 unless told otherwise.
    """

def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: torch.dtype | int | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Dequantize `x`, apply SwiGLU, and return the quantized result with its scales.

    1. An int32 x is scaled as in `npu_dequant_bias`. A floating x is taken as it is.
    2. Its halves along `activate_dim` are a gate g (the left one if `activate_left`) and a value v.
       `swiglu_mode` 0 gives z = silu(g) * v. Mode 2 gives g * sigmoid(glu_alpha * g) *
       (v + glu_bias), with g <= clamp_limit and |v| <= clamp_limit. So does mode 1, whose g and v
       are the even and odd positions.
    3. `quant_mode` 0 rounds z / quant_scale + quant_offset, and returns zero scales. Mode 1 is
       `npu_dynamic_quant` of z * quant_scale. `round_mode` counts rint, round, floor, ceil, trunc.

    `group_index` holds the sizes of groups of rows, and then the parameters have a row for each
    group. Rows past the last group come out as zeros.
    """

def npu_diou(
    self: Tensor, gtboxes: Tensor, trans: bool = False, is_cross: bool = False, mode: int = 0
) -> Tensor:
    """IoU, less (distance of the centres / diagonal of the enclosing box) ** 2.

    Boxes are columns of (x1, y1, x2, y2), or with `trans` of (x, y, w, h). The result has shape
    (1, boxes), or with `is_cross` (gtboxes, boxes). Mode 1 divides by the gtbox, not the union.
    """

def npu_dropout_do_mask(self: Tensor, mask: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Repeat the dropout that a mask from `_npu_dropout` records, and return the mask too."""

def npu_dropout_with_add_softmax(
    self: Tensor, x1: Tensor, alpha: int | float, prob: float, dim: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (mask, y, dropout(y)), where y = softmax(alpha * self + x1) along `dim`.

    Dropout zeroes an element with probability `prob`. The mask is that of `_npu_dropout`.
    """

def npu_dtype_cast(
    self: Tensor, dtype: torch.dtype | int, input_dtype: torch.dtype | int | None = None
) -> Tensor:
    """A copy of `self` in `dtype`, a `torch.dtype` or a constant such as `torch_npu.hifloat8`.

    HiFloat8, float4 and int4 values are held in uint8, two to a byte if they have four bits.
    `input_dtype` says that `self` holds one of those.
    """

def npu_dual_level_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    x1_level0_scale: Tensor,
    x2_level0_scale: Tensor,
    x1_level1_scale: Tensor,
    x2_level1_scale: Tensor,
    *,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | int = 15,
) -> Tensor:
    """Return x1 @ x2.T + bias, for results of `npu_dynamic_dual_level_mx_quant`.

    `x1` is [M, K / 2] and `x2` is [N, K / 2]. Level 0 has a float for each 512 values, as [M,
    K / 512] and, transposed, [K / 512, N]. Level 1 has MX scales.
    """

def npu_dynamic_block_mx_quant(
    input: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = 296,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`npu_dynamic_mx_quant` with a scale for each 32 x 32 tile, so that y can be transposed.

    Returns y and the scales twice: laid out as for blocks along axis -1, and along axis -2.
    """

def npu_dynamic_block_quant(
    x: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Return (x / scale in `dst_type`, scale), with a scale for each tile of the matrices.

    scale = max(max|tile| / highest, min_scale), where highest is `dst_type_max` or else the
    format's largest value. Tiles at the edges may be smaller.
    """

def npu_dynamic_dual_level_mx_quant(
    input: Tensor, *, smooth_scale: Tensor | None = None, round_mode: str = "rint"
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y, outer scales, MX scales): float4 under two levels of scales.

    Each 512 values along the last dimension are divided by max|x| / 6 and rounded to the input's
    dtype, and `npu_dynamic_mx_quant` quantizes the quotients.
    """

def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Return (x / 2**e in `dst_type`, e + 127), with an e for each block along `axis`.

    With m = max|block| and h the format's largest value, `scale_alg` 0 takes
    e = floor(log2(m)) - floor(log2(h)). Algorithms 1 (float8, with m at least `max_low_bound`) and
    2 (float4, with `dst_type_max` for h) take e = ceil(log2(m / h)).

    float4 comes two to a uint8 along the last dimension. The scales are uint8, and those of
    neighbouring blocks pair up in an extra last dimension of size 2.
    """

def npu_dynamic_mx_quant_with_dual_axis(
    input: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = 296,
    scale_alg: int = 0,
    dst_type_max: float | None = 0.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the results of `npu_dynamic_mx_quant` along axis -1, then those along axis -2."""

def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: torch.dtype | int | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Return (round(x / scale), scale), where scale = max|x| / 127 for each token.

    x is `input` times `smooth_scales`, which has a row for each group of tokens if `group_index`
    gives their ends. For another `dst_type` (packed int4 or an 8-bit float), its largest value or
    `dst_type_max` takes the place of 127. The maximum is over dimension -1 for `pertoken`, -2 for
    `perchannel`, or everything for `pertensor`. Zeros get the scale zero.
    """

def npu_dynamic_quant_asymmetric(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: torch.dtype | int | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (round(x / scale + offset), scale, offset), which spans the whole of `dst_type`.

    For int8, scale = (max - min) / 255 and offset = 127 - max / scale. A constant x gets the scale
    1. The options are those of `npu_dynamic_quant`.
    """

def npu_fast_gelu(self: Tensor) -> Tensor:
    """Return x * sigmoid(1.702 * x), which is within 0.021 of GELU."""

def npu_fast_gelu_backward(grad: Tensor, self: Tensor) -> Tensor:
    """The gradient of `npu_fast_gelu` with respect to `self`."""

def npu_ffn(
    x: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    activation: str,
    *,
    expert_tokens: Sequence[int] | None = None,
    expert_tokens_index: Sequence[int] | None = None,
    bias1: Tensor | None = None,
    bias2: Tensor | None = None,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    deq_scale1: Tensor | None = None,
    deq_scale2: Tensor | None = None,
    antiquant_scale1: Tensor | None = None,
    antiquant_scale2: Tensor | None = None,
    antiquant_offset1: Tensor | None = None,
    antiquant_offset2: Tensor | None = None,
    inner_precise: int | None = None,
    output_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return activation(x @ weight1 + bias1) @ weight2 + bias2.

    `activation` is fastgelu, gelu, relu or silu, or geglu, swiglu or reglu, which multiply the
    activated first half by the second. With experts, every weight and term has a leading expert
    dimension, and `expert_tokens` counts each one's rows (or `expert_tokens_index` their ends).

    For float x, int8 weights stand for (weight + antiquant_offset) * antiquant_scale. For int8 x,
    each product is multiplied by its `deq_scale`, the hidden values h become int8
    h * scale + offset, and the result is in `output_dtype`, by default float16.
    """

def npu_format_cast(
    self: Tensor,
    acl_format: int,
    customize_dtype: torch.dtype | int | None = None,
    input_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return `self` in the format `acl_format`: a `torch_npu.Format`, its number, or a tensor.

    A cast to the same format or between base formats relabels `self` and returns it. Any other
    makes a copy. Internal formats need `torch.npu.config.allow_internal_format`.
    """

class _NpuFormatCast(Protocol):
    """Copy `src` into `self`, which keeps its format."""
    @overload
    def __call__(
        _,
        /,
        self: Tensor,
        src: Tensor,
        *,
        customize_dtype: torch.dtype | int | None = None,
        input_dtype: torch.dtype | int | None = None,
    ) -> Tensor: ...
    @overload
    def __call__(
        _,
        /,
        self: Tensor,
        acl_format: int,
        *,
        customize_dtype: torch.dtype | int | None = None,
        input_dtype: torch.dtype | int | None = None,
    ) -> Tensor: ...
    def default(
        _,
        /,
        self: Tensor,
        src: Tensor,
        *,
        customize_dtype: torch.dtype | int | None = None,
        input_dtype: torch.dtype | int | None = None,
    ) -> Tensor: ...
    def acl_format(
        _,
        /,
        self: Tensor,
        acl_format: int,
        *,
        customize_dtype: torch.dtype | int | None = None,
        input_dtype: torch.dtype | int | None = None,
    ) -> Tensor: ...

npu_format_cast_: _NpuFormatCast

def npu_fused_attention_score(
    query_layer: Tensor,
    key_layer: Tensor,
    value_layer: Tensor,
    attention_mask: Tensor,
    scale: int | float,
    keep_prob: float,
    query_transpose: bool = False,
    key_transpose: bool = False,
    bmm_score_transpose_a: bool = False,
    bmm_score_transpose_b: bool = False,
    value_transpose: bool = False,
    dx_transpose: bool = False,
) -> Tensor:
    """Return dropout(softmax(scale * query @ key.T + attention_mask)) @ value.

    The inputs are [batch, heads, tokens, size], and the result is [batch * tokens, heads * size].
    Upstream advises `npu_fusion_attention` instead.
    """

def npu_fused_attention_score_fwd(
    query_layer: Tensor,
    key_layer: Tensor,
    value_layer: Tensor,
    attention_mask: Tensor,
    scale: int | float,
    keep_prob: float,
    query_transpose: bool = False,
    key_transpose: bool = False,
    bmm_score_transpose_a: bool = False,
    bmm_score_transpose_b: bool = False,
    value_transpose: bool = False,
    dx_transpose: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result of `npu_fused_attention_score`, then its softmax and its dropout mask."""

def npu_fused_causal_conv1d(
    x: Tensor,
    weight: Tensor,
    conv_states: Tensor,
    *,
    query_start_loc: Tensor | None = None,
    cache_indices: Tensor | None = None,
    initial_state_mode: Tensor | None = None,
    bias: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    activation: str | None = "None",
    pad_slot_id: int | None = -1,
    run_mode: int | None = 0,
    residual_connection: int | None = 0,
    max_query_len: int | None = -1,
    num_computed_tokens: Tensor | None = None,
    block_idx_first_scheduled_token: Tensor | None = None,
    block_idx_last_scheduled_token: Tensor | None = None,
    initial_state_idx: Tensor | None = None,
    block_size: int | None = 128,
    conv_mode: str | None = "default",
) -> Tensor:
    """Convolve packed sequences with a (K, channels) weight, and cache their last tokens.

    A sequence follows the K - 1 tokens that end its line of `conv_states`, or those from
    `num_accepted_tokens` - 1 on, or zeros if `num_computed_tokens` is 0. One whose line is
    `pad_slot_id` is skipped and gives zeros. "pangu" zeroes the first K - 1 results of a sequence's
    life. `residual_connection` adds `x`.

    For prefix caching, `cache_indices` has a line for each block of `block_size` tokens. The state
    is read from block `initial_state_idx`, and written for every scheduled block.
    """

def npu_fused_cross_entropy_loss_with_max_sum(
    logits_max: Tensor,
    sum_exp_logits: Tensor,
    predicted_logits: Tensor,
    *,
    label_smoothing: float | None = 0.0,
    input: Tensor | None = None,
    weight: Tensor | None = None,
    vocab_parallel_logits: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row's loss from the all-reduced statistics, and this rank's softmax or None."""

def npu_fused_floyd_attention(
    query_ik: Tensor,
    key_ij: Tensor,
    value_ij: Tensor,
    key_jk: Tensor,
    value_jk: Tensor,
    *,
    atten_mask: Tensor | None = None,
    scale_value: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (softmax_max, softmax_sum, output) of attention whose keys are key_ij + key_jk.

    output_ik = sum_j softmax_j(scale_value * query_ik . (key_ij + key_jk)) * (value_ij + value_jk).
    Each tensor is [batch, heads, first index, second index, size]. `atten_mask` is
    [batch, 1, i, 1, j], and hides a path where it is not zero.
    """

def npu_fused_floyd_attention_backward(
    grad_output: Tensor,
    query_ik: Tensor,
    key_ij: Tensor,
    value_ij: Tensor,
    key_jk: Tensor,
    value_jk: Tensor,
    attention_out: Tensor,
    softmax_max: Tensor,
    softmax_sum: Tensor,
    *,
    atten_mask: Tensor | None = None,
    scale_value: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_fused_floyd_attention` for its five inputs, in their order."""

class _NpuFusedInferAttentionScore(Protocol):
    """Return softmax(scale * query @ key.T + pse_shift) @ value, and the scores' log-sum-exp.

    `input_layout` is BSH, BSND, BNSD, NSD, TND or NTD, and may go on to name another layout for the
    result, as BNSD_BSND does. `actual_seq_lengths` and `actual_seq_lengths_kv` give each sequence's
    lengths, as running sums in TND and NTD. `query_rope @ key_rope.T` is added to the product.

    With a `block_table`, key and value are a paged cache, and their lengths are never running sums.
    The cache is [blocks, block_size, heads * size], [blocks, heads, block_size, size] or NZ's
    [blocks, heads, size / 16, block_size, 16]. Only the blocks in use are read.

    Masks and sparse modes 0 to 4 are those of `npu_fusion_attention`. As on a chip, a sparse mode
    does nothing where S is 1, unless there are rotary channels. A query that sees no key gives
    zeros and a log-sum-exp of minus infinity. That second result is float32 [B, N, S, 1] or
    [T, N, 1], and is empty without `softmax_lse_flag`.

    An int8 or int4 cache stands for (cache + offset) * scale. The antiquant modes give a scale for
    each channel (0), token (1), head (2), token and head (3), cache slot (4), or slot and head (5).
    `quant_scale2` makes the result round(output * quant_scale2 + quant_offset2), in int8. An int8
    query scales the scores by `dequant_scale1` and the output by `quant_scale1 * dequant_scale2`;
    a chip also rounds the probabilities to int8, and this does not.

    `.out(..., out=[output, lse])` writes to the given tensors.
    """
    def __call__(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        pse_shift: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_lengths: Sequence[int] | None = None,
        actual_seq_lengths_kv: Sequence[int] | None = None,
        dequant_scale1: Tensor | None = None,
        quant_scale1: Tensor | None = None,
        dequant_scale2: Tensor | None = None,
        quant_scale2: Tensor | None = None,
        quant_offset2: Tensor | None = None,
        antiquant_scale: Tensor | None = None,
        antiquant_offset: Tensor | None = None,
        key_antiquant_scale: Tensor | None = None,
        key_antiquant_offset: Tensor | None = None,
        value_antiquant_scale: Tensor | None = None,
        value_antiquant_offset: Tensor | None = None,
        block_table: Tensor | None = None,
        query_padding_size: Tensor | None = None,
        kv_padding_size: Tensor | None = None,
        key_shared_prefix: Tensor | None = None,
        value_shared_prefix: Tensor | None = None,
        actual_shared_prefix_len: Sequence[int] | None = None,
        query_rope: Tensor | None = None,
        key_rope: Tensor | None = None,
        key_rope_antiquant_scale: Tensor | None = None,
        num_heads: int = 1,
        scale: float = 1.0,
        pre_tokens: int = 2147483647,
        next_tokens: int = 2147483647,
        input_layout: str = "BSH",
        num_key_value_heads: int = 0,
        sparse_mode: int = 0,
        inner_precise: int = 0,
        block_size: int = 0,
        antiquant_mode: int = 0,
        key_antiquant_mode: int = 0,
        value_antiquant_mode: int = 0,
        softmax_lse_flag: bool = False,
    ) -> tuple[Tensor, Tensor]: ...
    def default(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        pse_shift: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_lengths: Sequence[int] | None = None,
        actual_seq_lengths_kv: Sequence[int] | None = None,
        dequant_scale1: Tensor | None = None,
        quant_scale1: Tensor | None = None,
        dequant_scale2: Tensor | None = None,
        quant_scale2: Tensor | None = None,
        quant_offset2: Tensor | None = None,
        antiquant_scale: Tensor | None = None,
        antiquant_offset: Tensor | None = None,
        key_antiquant_scale: Tensor | None = None,
        key_antiquant_offset: Tensor | None = None,
        value_antiquant_scale: Tensor | None = None,
        value_antiquant_offset: Tensor | None = None,
        block_table: Tensor | None = None,
        query_padding_size: Tensor | None = None,
        kv_padding_size: Tensor | None = None,
        key_shared_prefix: Tensor | None = None,
        value_shared_prefix: Tensor | None = None,
        actual_shared_prefix_len: Sequence[int] | None = None,
        query_rope: Tensor | None = None,
        key_rope: Tensor | None = None,
        key_rope_antiquant_scale: Tensor | None = None,
        num_heads: int = 1,
        scale: float = 1.0,
        pre_tokens: int = 2147483647,
        next_tokens: int = 2147483647,
        input_layout: str = "BSH",
        num_key_value_heads: int = 0,
        sparse_mode: int = 0,
        inner_precise: int = 0,
        block_size: int = 0,
        antiquant_mode: int = 0,
        key_antiquant_mode: int = 0,
        value_antiquant_mode: int = 0,
        softmax_lse_flag: bool = False,
    ) -> tuple[Tensor, Tensor]: ...
    def out(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        pse_shift: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_lengths: Sequence[int] | None = None,
        actual_seq_lengths_kv: Sequence[int] | None = None,
        dequant_scale1: Tensor | None = None,
        quant_scale1: Tensor | None = None,
        dequant_scale2: Tensor | None = None,
        quant_scale2: Tensor | None = None,
        quant_offset2: Tensor | None = None,
        antiquant_scale: Tensor | None = None,
        antiquant_offset: Tensor | None = None,
        key_antiquant_scale: Tensor | None = None,
        key_antiquant_offset: Tensor | None = None,
        value_antiquant_scale: Tensor | None = None,
        value_antiquant_offset: Tensor | None = None,
        block_table: Tensor | None = None,
        query_padding_size: Tensor | None = None,
        kv_padding_size: Tensor | None = None,
        key_shared_prefix: Tensor | None = None,
        value_shared_prefix: Tensor | None = None,
        actual_shared_prefix_len: Sequence[int] | None = None,
        query_rope: Tensor | None = None,
        key_rope: Tensor | None = None,
        key_rope_antiquant_scale: Tensor | None = None,
        num_heads: int = 1,
        scale: float = 1.0,
        pre_tokens: int = 2147483647,
        next_tokens: int = 2147483647,
        input_layout: str = "BSH",
        num_key_value_heads: int = 0,
        sparse_mode: int = 0,
        inner_precise: int = 0,
        block_size: int = 0,
        antiquant_mode: int = 0,
        key_antiquant_mode: int = 0,
        value_antiquant_mode: int = 0,
        softmax_lse_flag: bool = False,
        workspace: Tensor | None = None,
        attention_out: Tensor,
        softmax_lse: Tensor,
    ) -> tuple[Tensor, Tensor]: ...

npu_fused_infer_attention_score: _NpuFusedInferAttentionScore

class _NpuFusedInferAttentionScoreV2(Protocol):
    """`npu_fused_infer_attention_score`, with clearer names for the arguments.

    `learnable_sink` is one more score for each head, whose value is zero. `out_dtype` may ask for
    a float8 result in place of int8.
    """
    def __call__(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        query_rope: Tensor | None = None,
        key_rope: Tensor | None = None,
        pse_shift: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Sequence[int] | None = None,
        actual_seq_kvlen: Sequence[int] | None = None,
        block_table: Tensor | None = None,
        dequant_scale_query: Tensor | None = None,
        dequant_scale_key: Tensor | None = None,
        dequant_offset_key: Tensor | None = None,
        dequant_scale_value: Tensor | None = None,
        dequant_offset_value: Tensor | None = None,
        dequant_scale_key_rope: Tensor | None = None,
        quant_scale_out: Tensor | None = None,
        quant_offset_out: Tensor | None = None,
        quant_scale_p: Tensor | None = None,
        learnable_sink: Tensor | None = None,
        num_query_heads: int = 1,
        num_key_value_heads: int = 0,
        softmax_scale: float = 1.0,
        pre_tokens: int = 2147483647,
        next_tokens: int = 2147483647,
        input_layout: str = "BSH",
        sparse_mode: int = 0,
        block_size: int = 0,
        query_quant_mode: int = 0,
        key_quant_mode: int = 0,
        value_quant_mode: int = 0,
        inner_precise: int = 0,
        return_softmax_lse: bool = False,
        query_dtype: torch.dtype | int | None = None,
        key_dtype: torch.dtype | int | None = None,
        value_dtype: torch.dtype | int | None = None,
        query_rope_dtype: torch.dtype | int | None = None,
        key_rope_dtype: torch.dtype | int | None = None,
        key_shared_prefix_dtype: torch.dtype | int | None = None,
        value_shared_prefix_dtype: torch.dtype | int | None = None,
        dequant_scale_query_dtype: torch.dtype | int | None = None,
        dequant_scale_key_dtype: torch.dtype | int | None = None,
        dequant_scale_value_dtype: torch.dtype | int | None = None,
        dequant_scale_key_rope_dtype: torch.dtype | int | None = None,
        out_dtype: torch.dtype | int | None = None,
    ) -> tuple[Tensor, Tensor]: ...
    def default(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        query_rope: Tensor | None = None,
        key_rope: Tensor | None = None,
        pse_shift: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Sequence[int] | None = None,
        actual_seq_kvlen: Sequence[int] | None = None,
        block_table: Tensor | None = None,
        dequant_scale_query: Tensor | None = None,
        dequant_scale_key: Tensor | None = None,
        dequant_offset_key: Tensor | None = None,
        dequant_scale_value: Tensor | None = None,
        dequant_offset_value: Tensor | None = None,
        dequant_scale_key_rope: Tensor | None = None,
        quant_scale_out: Tensor | None = None,
        quant_offset_out: Tensor | None = None,
        quant_scale_p: Tensor | None = None,
        learnable_sink: Tensor | None = None,
        num_query_heads: int = 1,
        num_key_value_heads: int = 0,
        softmax_scale: float = 1.0,
        pre_tokens: int = 2147483647,
        next_tokens: int = 2147483647,
        input_layout: str = "BSH",
        sparse_mode: int = 0,
        block_size: int = 0,
        query_quant_mode: int = 0,
        key_quant_mode: int = 0,
        value_quant_mode: int = 0,
        inner_precise: int = 0,
        return_softmax_lse: bool = False,
        query_dtype: torch.dtype | int | None = None,
        key_dtype: torch.dtype | int | None = None,
        value_dtype: torch.dtype | int | None = None,
        query_rope_dtype: torch.dtype | int | None = None,
        key_rope_dtype: torch.dtype | int | None = None,
        key_shared_prefix_dtype: torch.dtype | int | None = None,
        value_shared_prefix_dtype: torch.dtype | int | None = None,
        dequant_scale_query_dtype: torch.dtype | int | None = None,
        dequant_scale_key_dtype: torch.dtype | int | None = None,
        dequant_scale_value_dtype: torch.dtype | int | None = None,
        dequant_scale_key_rope_dtype: torch.dtype | int | None = None,
        out_dtype: torch.dtype | int | None = None,
    ) -> tuple[Tensor, Tensor]: ...
    def out(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        query_rope: Tensor | None = None,
        key_rope: Tensor | None = None,
        pse_shift: Tensor | None = None,
        atten_mask: Tensor | None = None,
        actual_seq_qlen: Sequence[int] | None = None,
        actual_seq_kvlen: Sequence[int] | None = None,
        block_table: Tensor | None = None,
        dequant_scale_query: Tensor | None = None,
        dequant_scale_key: Tensor | None = None,
        dequant_offset_key: Tensor | None = None,
        dequant_scale_value: Tensor | None = None,
        dequant_offset_value: Tensor | None = None,
        dequant_scale_key_rope: Tensor | None = None,
        quant_scale_out: Tensor | None = None,
        quant_offset_out: Tensor | None = None,
        quant_scale_p: Tensor | None = None,
        learnable_sink: Tensor | None = None,
        num_query_heads: int = 1,
        num_key_value_heads: int = 0,
        softmax_scale: float = 1.0,
        pre_tokens: int = 2147483647,
        next_tokens: int = 2147483647,
        input_layout: str = "BSH",
        sparse_mode: int = 0,
        block_size: int = 0,
        query_quant_mode: int = 0,
        key_quant_mode: int = 0,
        value_quant_mode: int = 0,
        inner_precise: int = 0,
        return_softmax_lse: bool = False,
        query_dtype: torch.dtype | int | None = None,
        key_dtype: torch.dtype | int | None = None,
        value_dtype: torch.dtype | int | None = None,
        query_rope_dtype: torch.dtype | int | None = None,
        key_rope_dtype: torch.dtype | int | None = None,
        key_shared_prefix_dtype: torch.dtype | int | None = None,
        value_shared_prefix_dtype: torch.dtype | int | None = None,
        dequant_scale_query_dtype: torch.dtype | int | None = None,
        dequant_scale_key_dtype: torch.dtype | int | None = None,
        dequant_scale_value_dtype: torch.dtype | int | None = None,
        dequant_scale_key_rope_dtype: torch.dtype | int | None = None,
        out_dtype: torch.dtype | int | None = None,
        workspace: Tensor | None = None,
        attention_out: Tensor,
        softmax_lse: Tensor,
    ) -> tuple[Tensor, Tensor]: ...

npu_fused_infer_attention_score_v2: _NpuFusedInferAttentionScoreV2

def npu_fused_linear_cross_entropy_loss_with_max_sum_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    target_mask: Tensor,
    masked_target: Tensor,
    label_smoothing: float = 0.0,
    logits_max: Tensor | None = None,
    sum_exp_logits: Tensor | None = None,
    softmax: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The gradients of `input` and `weight`, from `softmax` or else from its statistics."""

def npu_fused_linear_online_max_sum(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    vocab_start_index: int,
    vocab_end_index: int,
    return_logits: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The softmax statistics of this rank's logits, input @ weight.T, ready to be all-reduced.

    Returns each row's maximum; its sum of exp(logit - maximum); the target's logit less the
    maximum; packed bits that flag targets outside [vocab_start_index, vocab_end_index]; the
    targets' local numbers; and the logits or None. Flagged targets have logit and number 0.
    """

def npu_fused_matmul(
    x1: Tensor,
    x2: Tensor,
    *,
    bias: Tensor | None = None,
    x3: Tensor | None = None,
    fused_op_type: str = "",
) -> Tensor:
    """Return x1 @ x2 + bias, followed by what `fused_op_type` names.

    "add" and "mul" take `x3`. The others are "relu", "gelu_erf", "gelu_tanh", and "16cast32",
    which keeps the product in float32.
    """

def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """Return dropout(softmax(scale * (query @ key.T + pse))) @ value, and what backward needs.

    `input_layout` is BSH, SBH, BSND, BNSD or TND. In TND the sequences follow one another, and
    `actual_seq_qlen` and `actual_seq_kvlen` are the running sums of their lengths. Key and value
    may have fewer heads than the query. `sink` is one more score for each head, with a zero value.

    Without `atten_mask` nothing is hidden, whatever `sparse_mode` is. With it, the modes show:

    - 0: where the mask is 0, from `pre_tockens` before to `next_tockens` after the diagonal.
    - 1: where the mask is 0.
    - 2, 3: a causal triangle from the top left corner (2) or the bottom right one (3).
    - 4: the band of mode 0, around the diagonal from the bottom right.
    - 5, 6: mode 3's triangle, and each sequence's first `prefix` keys. Mode 5 also reads the mask.
    - 7, 8: mode 3 with mode 4 for the last sequence, and mode 2 with mode 4 for the first.

    Modes 2 to 4 and 6 to 8 take the mask to be the usual triangle, and do not read its values.
    A query that sees no key gives zeros.

    The results are (output, softmax_max, softmax_sum, an empty tensor, seed, offset, the number of
    scores). The statistics are float32 [B, N, S, 8], each value eight times. In TND they are
    [T, N, 8], but hold each sequence as [N, S, 8] unless `softmax_layout` is "TND". Backward
    replays dropout from `seed` and `offset`, so a `dropout_mask` must have been made from those.
    """

def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_fusion_attention` for (query, key, value, pse, sink).

    `attention_in`, `softmax_max` and `softmax_sum` are the forward results, which may come from
    more keys than these, as in ring attention. The gradient of an absent input is empty.
    """

def npu_fusion_attention_grad_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    pse_type: int = 1,
    q_start_idx: Sequence[int] | None = None,
    kv_start_idx: Sequence[int] | None = None,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_fusion_attention_v2`.

    They are for (query, key, value, pse, query_rope, key_rope, sink).
    """

def npu_fusion_attention_grad_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    seed: Tensor | None = None,
    offset: Tensor | None = None,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_fusion_attention_v3` for (query, key, value, pse, sink)."""

def npu_fusion_attention_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    pse_type: int = 1,
    q_start_idx: Sequence[int] | None = None,
    kv_start_idx: Sequence[int] | None = None,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """`npu_fusion_attention`, with query_rope @ key_rope.T added to query @ key.T.

    `pse` is added before scaling if `pse_type` is 1, and after it if that is 0.
    """

def npu_fusion_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`npu_fusion_attention` for graphs: the lengths, the seed and the offset are tensors."""

def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    """Fill `key` and `value`, [T, heads, size], with one cached sequence after another.

    `seq_lens` holds the lengths, or with `is_seq_lens_cumsum` their running totals from 0. Sequence
    b starts at entry seq_offset[b] // block size of its row of `block_tables`. Rows after the last
    sequence are left alone. The caches have either layout of `npu_scatter_pa_kv_cache`.
    """

def npu_gather_pa_kv_cache_functional(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> tuple[Tensor, Tensor]:
    """`npu_gather_pa_kv_cache` on copies of `key`, `value`, returned last."""

def npu_gather_sparse_index(input: Tensor, index: Tensor) -> Tensor:
    """Return `input[index]`, for indices that are not negative."""

def npu_geglu(
    self: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False
) -> tuple[Tensor, Tensor]:
    """Split `self` into halves a and b along `dim`, and return a * gelu(b) and gelu(b).

    `activate_left` swaps a and b. `approximate` is 0 for exact GELU and 1 for the tanh form.
    """

def npu_gelu(self: Tensor, *, approximate: str = "none") -> Tensor:
    """Return x * Phi(x) for the normal distribution Phi, or its "tanh" approximation."""

def npu_gelu_backward(grad_output: Tensor, self: Tensor, *, approximate: str = "none") -> Tensor:
    """The gradient of `npu_gelu` with respect to `self`."""

def npu_gelu_mul(input: Tensor, *, approximate: str = "none") -> Tensor:
    """Split the last dimension into halves a and b, and return gelu(a) * b."""

def npu_gelu_quant(
    self: Tensor,
    *,
    input_scale: Tensor | None = None,
    input_offset: Tensor | None = None,
    approximate: str = "none",
    quant_mode: str = "dynamic",
    dst_type: torch.dtype | int | None = None,
    round_mode: str = "rint",
) -> tuple[Tensor, Tensor]:
    """Quantize z = gelu(x) * input_scale to int8 or `dst_type`.

    The `dynamic` mode is `npu_dynamic_quant` of z. The `static` mode returns z + input_offset,
    rounded, and None; only that mode uses the offset.
    """

def npu_gemma_rms_norm(
    self: Tensor, gamma: Tensor, epsilon: float = 1e-06
) -> tuple[Tensor, Tensor]:
    """`npu_rms_norm` with the gain 1 + gamma, added in float32."""

def npu_get_float_status(self: Tensor, mode: int = 0) -> Tensor:
    """Return eight numbers, the first of which is 1 after an overflow on `self`'s device.

    The 910A and 310P write them to `self` too. Later chips have no flag, and give int32 zeros.
    """

def npu_giou(
    self: Tensor, gtboxes: Tensor, trans: bool = False, is_cross: bool = False, mode: int = 0
) -> Tensor:
    """IoU, less the share of the enclosing box that neither box covers.

    The arguments are those of `npu_diou`, and the result has the transpose of its shape.
    """

def npu_gmm_alltoallv(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    hcom: str,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    trans_gmm_weight: bool = False,
    trans_mm_weight: bool = False,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Multiply tokens by their expert's weight, and send the products back to the tokens' ranks.

    This is the way back from `npu_alltoallv_gmm`: `gmm_x` is in the order of that one's result,
    and the two lists of counts swap places. The second result is mm_x @ mm_weight, or None.
    """

def npu_grid_assign_positive(
    self: Tensor,
    overlaps: Tensor,
    box_responsible_flags: Tensor,
    max_overlaps: Tensor,
    argmax_overlaps: Tensor,
    gt_max_overlaps: Tensor,
    gt_argmax_overlaps: Tensor,
    num_gts: int,
    pos_iou_thr: float,
    min_pos_iou: float,
    gt_max_assign_all: bool,
) -> Tensor:
    """A copy of `self` in which flagged anchors get the number of a true box, counted from 1.

    An anchor gets its best box if they overlap by more than `pos_iou_thr`. Then each of the first
    `num_gts` boxes in turn takes its best anchor, or with `gt_max_assign_all` all that tie for it,
    if they overlap by more than `min_pos_iou`.
    """

def npu_group_norm_silu(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, group: int, eps: float = 1e-05
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (silu(group_norm(input)), mean, rstd), for an input of shape (N, C, ...).

    `mean` and `rstd` are (N, group), in the parameters' dtype, which may be wider than the input's.
    """

def npu_group_norm_swish(
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    eps: float | None = 1e-05,
    swish_scale: float | None = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y * sigmoid(swish_scale * y), mean, rstd), where y is the group norm of `input`.

    `input` is (N, C, ...). `mean` and `rstd` are (N, num_groups), in the input's dtype.
    """

def npu_group_norm_swish_grad(
    grad: Tensor,
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    rstd: Tensor,
    grad_input_mask: Sequence[bool],
    swish_scale: float | None = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_group_norm_swish` with respect to `input`, `weight` and `bias`."""

def npu_group_quant(
    x: Tensor,
    scale: Tensor,
    group_index: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return round(x * scale[g] + offset) as int8 or packed int4, where g is the row's group.

    Group g ends before row `group_index[g]`.
    """

def npu_grouped_dynamic_block_quant(
    x: Tensor,
    group_list: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = 291,
    row_block_size: int = 1,
    col_block_size: int = 128,
    group_list_type: int = 0,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`npu_dynamic_block_quant`, with tiles that start anew in each group of rows.

    `group_list` holds the groups' ends, or their sizes if `group_list_type` is 1. Group g's scales
    start at row first_row // row_block_size + g, and unused rows are zero. Here a `min_scale`
    caps the scales at its reciprocal, as upstream's manual has it.
    """

def npu_grouped_dynamic_mx_quant(
    x: Tensor,
    group_index: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = 23,
    blocksize: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float | None = 0.0,
) -> tuple[Tensor, Tensor]:
    """`npu_dynamic_mx_quant` along axis 0, with blocks that start anew in each group of rows.

    Group g ends before row `group_index[g]`. The scales are (rows // 64 + groups, columns, 2).
    Group g's start at first_row // 64 + g, and unused ones are zero.
    """

class _NpuGroupedMatmul(Protocol):
    """Return y[g] = x[g] @ weight[g] + bias[g] for each group g.

    `weight` is a list of [K, N] matrices or one [groups, K, N] tensor, and its terms follow suit.
    `group_type` says where the groups of `x` are: -1 for a list of tensors, 0 for runs of one
    tensor's rows, and 2 for runs of its columns and of one weight's rows. `group_list` holds the
    runs' ends, their sizes for `group_list_type=1`, or (group, size) pairs for 2. Rows after the
    last run give zeros. `split_item` 0 and 1 return a tensor for each group; 2 and 3 join them.

    Quantized operands give (x @ weight) * scale * per_token_scale, with an int32 bias added before
    the scales and a float one after. Scales may be per tensor, channel, group of K, 128-wide tile
    or MX block. For float x, a weight is (weight + antiquant_offset) * antiquant_scale. For int8 x
    and int4 weights, `bias` makes y = ((x - 8) @ (weight * scale) + bias + sum(x) * offset) *
    per_token_scale. `act_type` 1, 2, 4 or 5 then applies ReLU, tanh GELU, fast GELU or SiLU.
    """
    @overload
    def __call__(
        _,
        /,
        x: Sequence[Tensor],
        weight: Sequence[Tensor],
        *,
        bias: Sequence[Tensor] | None = None,
        scale: Sequence[Tensor] | None = None,
        offset: Sequence[Tensor] | None = None,
        antiquant_scale: Sequence[Tensor] | None = None,
        antiquant_offset: Sequence[Tensor] | None = None,
        per_token_scale: Sequence[Tensor] | None = None,
        group_list: Tensor | None = None,
        activation_input: Sequence[Tensor] | None = None,
        activation_quant_scale: Sequence[Tensor] | None = None,
        activation_quant_offset: Sequence[Tensor] | None = None,
        split_item: int | None = 0,
        group_type: int | None = None,
        group_list_type: int | None = 0,
        act_type: int | None = 0,
        tuning_config: Sequence[int] | None = None,
        output_dtype: torch.dtype | int | None = None,
        x_dtype: torch.dtype | int | None = None,
        weight_dtype: torch.dtype | int | None = None,
        scale_dtype: torch.dtype | int | None = None,
        per_token_scale_dtype: torch.dtype | int | None = None,
    ) -> list[Tensor]: ...
    @overload
    def __call__(
        _,
        /,
        x: Sequence[Tensor],
        weight: Sequence[Tensor],
        *,
        bias: Sequence[Tensor] | None = None,
        scale: Sequence[Tensor] | None = None,
        offset: Sequence[Tensor] | None = None,
        antiquant_scale: Sequence[Tensor] | None = None,
        antiquant_offset: Sequence[Tensor] | None = None,
        per_token_scale: Sequence[Tensor] | None = None,
        group_list: Sequence[int] | None = None,
        activation_input: Sequence[Tensor] | None = None,
        activation_quant_scale: Sequence[Tensor] | None = None,
        activation_quant_offset: Sequence[Tensor] | None = None,
        split_item: int | None = 0,
        group_type: int | None = None,
        group_list_type: int | None = 0,
        act_type: int | None = 0,
        output_dtype: torch.dtype | int | None = None,
    ) -> list[Tensor]: ...
    def default(
        _,
        /,
        x: Sequence[Tensor],
        weight: Sequence[Tensor],
        *,
        bias: Sequence[Tensor] | None = None,
        scale: Sequence[Tensor] | None = None,
        offset: Sequence[Tensor] | None = None,
        antiquant_scale: Sequence[Tensor] | None = None,
        antiquant_offset: Sequence[Tensor] | None = None,
        per_token_scale: Sequence[Tensor] | None = None,
        group_list: Tensor | None = None,
        activation_input: Sequence[Tensor] | None = None,
        activation_quant_scale: Sequence[Tensor] | None = None,
        activation_quant_offset: Sequence[Tensor] | None = None,
        split_item: int | None = 0,
        group_type: int | None = None,
        group_list_type: int | None = 0,
        act_type: int | None = 0,
        tuning_config: Sequence[int] | None = None,
        output_dtype: torch.dtype | int | None = None,
        x_dtype: torch.dtype | int | None = None,
        weight_dtype: torch.dtype | int | None = None,
        scale_dtype: torch.dtype | int | None = None,
        per_token_scale_dtype: torch.dtype | int | None = None,
    ) -> list[Tensor]: ...
    def List(
        _,
        /,
        x: Sequence[Tensor],
        weight: Sequence[Tensor],
        *,
        bias: Sequence[Tensor] | None = None,
        scale: Sequence[Tensor] | None = None,
        offset: Sequence[Tensor] | None = None,
        antiquant_scale: Sequence[Tensor] | None = None,
        antiquant_offset: Sequence[Tensor] | None = None,
        per_token_scale: Sequence[Tensor] | None = None,
        group_list: Sequence[int] | None = None,
        activation_input: Sequence[Tensor] | None = None,
        activation_quant_scale: Sequence[Tensor] | None = None,
        activation_quant_offset: Sequence[Tensor] | None = None,
        split_item: int | None = 0,
        group_type: int | None = None,
        group_list_type: int | None = 0,
        act_type: int | None = 0,
        output_dtype: torch.dtype | int | None = None,
    ) -> list[Tensor]: ...

npu_grouped_matmul: _NpuGroupedMatmul

def npu_grouped_matmul_add(
    self: Tensor,
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    *,
    transpose_x: bool = True,
    transpose_weight: bool = False,
    group_type: int = 2,
    group_list_type: int | None = 0,
) -> Tensor:
    """Return self[g] + x[rows of g].T @ weight[rows of g] for each group g.

    `x` is [K, M], `weight` is [K, N], and `self` is [groups, M, N] or [groups * M, N].
    """

def npu_grouped_matmul_add_(
    self: Tensor,
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    *,
    transpose_x: bool = True,
    transpose_weight: bool = False,
    group_type: int = 2,
    group_list_type: int | None = 0,
) -> Tensor:
    """`npu_grouped_matmul_add`, in place."""

def npu_grouped_matmul_finalize_routing(
    x: Tensor,
    w: Tensor,
    group_list: Tensor,
    *,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    shared_input: Tensor | None = None,
    logit: Tensor | None = None,
    row_index: Tensor | None = None,
    dtype: torch.dtype | int | None = None,
    shared_input_weight: float | None = 1.0,
    shared_input_offset: int | None = 0,
    output_bs: int | None = 0,
    group_list_type: int | None = 1,
    tuning_config: Sequence[int] | None = None,
    x_dtype: torch.dtype | int | None = None,
    w_dtype: torch.dtype | int | None = None,
    scale_dtype: torch.dtype | int | None = None,
    pertoken_scale_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Multiply each expert's rows by its weight, and add each row to its token, in float32.

    The product y is `npu_grouped_matmul`'s. The result has `output_bs` rows, or as many as `x`,
    and row row_index[i] gains logit[i] * y[i]. The rows from `shared_input_offset` on also gain
    shared_input_weight * shared_input.
    """

def npu_grouped_matmul_swiglu_quant(
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    *,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`npu_grouped_matmul_swiglu_quant_v2` into int8, with `bias` for `weight_assist_matrix`.

    The third result, an offset, is zero.
    """

def npu_grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    smooth_scale: Tensor | None = None,
    weight_assist_matrix: Sequence[Tensor] | None = None,
    bias: Tensor | None = None,
    dequant_mode: int | None = 0,
    dequant_dtype: torch.dtype | int | None = 0,
    quant_mode: int | None = 0,
    quant_dtype: torch.dtype | int | None = 1,
    group_list_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    x_dtype: torch.dtype | int | None = None,
    weight_dtype: torch.dtype | int | None = None,
    weight_scale_dtype: torch.dtype | int | None = None,
    x_scale_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor]:
    """Multiply each expert's rows by its weight, apply SwiGLU, and quantize the result.

    The product is `npu_grouped_matmul`'s, with `weight_assist_matrix` as the bias of int4 weights.
    It is computed in float32, and the scales' shapes and dtypes say how they apply. Its halves a
    and b give a * sigmoid(a) * b * smooth_scale[expert]. That is returned in `quant_dtype`, with a
    float32 scale for each row, or MX scales for `quant_mode=2`. A five-dimensional weight is read
    as FRACTAL_NZ tiles.
    """

def npu_gru(
    input: Tensor,
    hx: Tensor,
    weight_input: Tensor,
    weight_hidden: Tensor,
    bias_input: Tensor,
    bias_hidden: Tensor,
    seq_length: Tensor,
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`nn.GRU`'s layer, given its weights transposed.

    Returns, for every step: the state, twice; the update, reset and new gates; and the state's
    share of the new gate, before the reset.
    """

class _NpuHansDecode(Protocol):
    """Put back into `out` what `npu_hans_encode` stored."""
    def __call__(
        _,
        /,
        mantissa: Tensor,
        fixed: Tensor,
        var: Tensor,
        pdf: Tensor,
        reshuff: bool = False,
        *,
        out: Tensor,
    ) -> Tensor: ...
    def out(
        _,
        /,
        mantissa: Tensor,
        fixed: Tensor,
        var: Tensor,
        pdf: Tensor,
        reshuff: bool = False,
        *,
        out: Tensor,
    ) -> Tensor: ...

npu_hans_decode: _NpuHansDecode

def npu_hans_encode(
    input: Tensor,
    statistic: bool = False,
    reshuff: bool = False,
    *,
    out: tuple[Tensor, Tensor, Tensor, Tensor],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Store the top byte of each value in `fixed` and then `var`, and the rest in `mantissa`.

    With `statistic`, `pdf` counts the top bytes. Pass `out=(pdf, mantissa, fixed, var)`.
    """

def npu_incre_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    pse_shift: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    """The first result of `npu_fused_infer_attention_score`, for one token of each sequence.

    Here `actual_seq_lengths` gives the lengths of the keys.
    """

class _NpuIndexing(Protocol):
    """A copy of `self[begin[0]:end[0]:strides[0], ...]`, where strides may be negative.

    Bit i of a mask changes entry i: it leaves out its begin or its end, or makes it `...`, `None`
    or the single index begin[i]. The earliest of those last three wins.
    """
    @overload
    def __call__(
        _,
        /,
        self: Tensor,
        begin: Sequence[int],
        end: Sequence[int],
        strides: Sequence[int],
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> Tensor: ...
    @overload
    def __call__(
        _,
        /,
        self: Tensor,
        begin: Sequence[int],
        end: Sequence[int],
        strides: Sequence[int],
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
        *,
        out: Tensor,
    ) -> Tensor: ...
    def default(
        _,
        /,
        self: Tensor,
        begin: Sequence[int],
        end: Sequence[int],
        strides: Sequence[int],
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> Tensor: ...
    def out(
        _,
        /,
        self: Tensor,
        begin: Sequence[int],
        end: Sequence[int],
        strides: Sequence[int],
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
        *,
        out: Tensor,
    ) -> Tensor: ...

npu_indexing: _NpuIndexing

def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Put the even features before the odd ones, then apply `npu_rotary_mul` in "half" mode."""

def npu_iou(bboxes: Tensor, gtboxes: Tensor, mode: int = 0) -> Tensor:
    """The (gtboxes, bboxes) matrix of intersection over union, or in mode 1 over the gtbox.

    Boxes are rows of (x1, y1, x2, y2). Their sides count as 0.01 longer, and on an Ascend950 so
    do the intersection's. On other chips the result has float16's precision.
    """

def npu_kronecker_quant(
    x: Tensor,
    kronecker_p1: Tensor,
    kronecker_p2: Tensor,
    clip_ratio: float | None = None,
    dst_dtype: torch.dtype | int | None = None,
    dst_type_max: float | None = None,
) -> tuple[Tensor, Tensor]:
    """FlatQuant: quantize z = p1 @ x @ p2 for each of the matrices in `x`, which is (K, M, N).

    By default, return int4 as (K, M, N / 8) and the K scales clip_ratio * max|z| / 7. For
    `float4_e2m1fn_x2`, return what `npu_dynamic_mx_quant` gives for z as (K, M * N), in PyTorch's
    own float4 and E8M0 dtypes. `clip_ratio` belongs to int4 only, and `dst_type_max` to float4.
    """

def npu_kv_quant_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    scale_value: float,
    key_quant_mode: int,
    value_quant_mode: int,
    *,
    key_dequant_scale: Tensor | None = None,
    value_dequant_scale: Tensor | None = None,
    block_table: Tensor | None = None,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = 9223372036854775807,
    next_tokens: int = 9223372036854775807,
    attention_mode: int = 0,
    quant_scale_repo_mode: int = 1,
    tile_size: int = 128,
    rope_head_dim: int = 64,
    key_dtype: torch.dtype | int | None = None,
    value_dtype: torch.dtype | int | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """`npu_sparse_flash_attention` over a cache of 8-bit latent keys, which are the values too.

    The query's last `rope_head_dim` channels are rotary. The bytes of each key are its latent
    part, then its rotary part in the query's dtype, then a float32 scale for each `tile_size`
    latent channels. As on a chip, `value` is not read.
    """

def npu_kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    k_rope_scale: Tensor | None = None,
    c_kv_scale: Tensor | None = None,
    k_rope_offset: Tensor | None = None,
    c_kv_offset: Tensor | None = None,
    v: Tensor | None = None,
    epsilon: float = 1e-05,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`npu_kv_rmsnorm_rope_cache_v2`, returning both caches before the key and the latent."""

def npu_kv_rmsnorm_rope_cache_v2(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    k_rope_scale: Tensor | None = None,
    c_kv_scale: Tensor | None = None,
    k_rope_offset: Tensor | None = None,
    c_kv_offset: Tensor | None = None,
    v: Tensor | None = None,
    epsilon: float = 1e-05,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
    k_cache_dtype: torch.dtype | int | None = None,
    ckv_cache_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor]:
    """Split `kv` into a latent to normalize and a key to rotate, and write both to their caches.

    `kv` is [B, heads, S, size], and its first len(gamma) values are the latent. The key's even
    elements move to its first half before the rotation. With `v`, the key is all of `kv`
    normalized, with its first values rotated, and `v` takes the latent's place. A quantized cache
    holds value * scale + offset. The results are the key and the latent.

    In mode "Norm" the caches are [B, heads, length, size] and `index` [B, S] holds positions. In
    the "PA" modes they are [blocks, block size, heads, size] and `index` holds a slot for each
    token, or in the "BLK" modes for each block of a sequence. An index of -1 is skipped.
    """

def npu_kv_rmsnorm_rope_cache_v2_functional(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    k_rope_scale: Tensor | None = None,
    c_kv_scale: Tensor | None = None,
    k_rope_offset: Tensor | None = None,
    c_kv_offset: Tensor | None = None,
    v: Tensor | None = None,
    epsilon: float = 1e-05,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
    k_cache_dtype: torch.dtype | int | None = None,
    ckv_cache_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`npu_kv_rmsnorm_rope_cache_v2` on copies of `k_cache`, `ckv_cache`, returned last."""

def npu_layer_norm_eval(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
) -> Tensor:
    """`torch.nn.functional.layer_norm`, without a gradient."""

def npu_lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    *,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    block_table: Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = 9223372036854775807,
    next_tokens: int = 9223372036854775807,
    return_value: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the int32 positions of each query's `sparse_count` best keys, and their scores.

    A key's score is the sum over the query's heads of weights * relu(query . key). Keys have one
    head. `sparse_mode=3` is causal, with the last query level with the last key. Where there are
    too few keys, the position is -1 and the score -inf. The scores are empty unless `return_value`.

    Layouts are "BSND" or "TND", and the keys may be paged, "PA_BSND". The lengths of a TND tensor
    are running totals.
    """

def npu_lightning_indexer_grad(
    query: Tensor,
    key: Tensor,
    dy: Tensor,
    sparse_indices: Tensor,
    weights: Tensor,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    layout: str | None = "BSND",
    sparse_mode: int | None = 3,
    pre_tokens: int | None = 9223372036854775807,
    next_tokens: int | None = 9223372036854775807,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_lightning_indexer`'s scores for `query`, `key` and `weights`.

    The mask is already in `sparse_indices`, whose -1s have no gradient.
    """

def npu_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return input @ weight.T + bias, for two matrices."""

def npu_lstm(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    seq_mask: Tensor,
    h: Tensor,
    c: Tensor,
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    flag_seq: bool,
    direction: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`nn.LSTM`'s layer, given cat([weight_ih, weight_hh], 1).T and the sum of its biases.

    Returns, for every step: h, twice; c; the input, cell, forget and output gates; and tanh(c).
    With `direction`, it runs from the last step to the first.
    """

def npu_lstm_cell(
    input: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    h: Tensor,
    c: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`nn.LSTMCell`, given its weights transposed.

    The results are those of `npu_lstm` for one step, but h and c, the second and third, lack the
    dimension of steps.
    """

def npu_masked_causal_conv1d(
    input: Tensor, weight: Tensor, *, mask: Tensor | None = None
) -> Tensor:
    """Convolve each channel of (S, B, H) tokens with its column of the (W, H) weight.

    The last row of `weight` is for the token itself. False in the (B, S) mask gives 0.
    """

def npu_masked_causal_conv1d_backward(
    grad_output: Tensor, input: Tensor, weight: Tensor, *, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_masked_causal_conv1d` with respect to `input` and `weight`."""

def npu_masked_fill_range(
    self: Tensor, start: Tensor, end: Tensor, value: Tensor, axis: int = -1
) -> Tensor:
    """For each i in turn, fill [start[i, b], end[i, b]) along `axis` of `self[b]` with value[i]."""

def npu_masked_softmax_with_rel_pos_bias(
    x: Tensor,
    atten_mask: Tensor | None,
    relative_pos_bias: Tensor,
    scale_value: float = 1.0,
    inner_precision_mode: int = 0,
) -> Tensor:
    """Return softmax(x * scale_value + atten_mask + relative_pos_bias), as Swin's windows need.

    `x` is [batch, windows, heads, S1, S2], or has its first two dimensions as one. The mask is
    [windows, S1, S2] and the bias [heads, S1, S2], each with any further dimensions of size 1.
    """

def npu_matmul_all_to_all(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None = None,
    all2all_axes: Sequence[int] | None = None,
    comm_mode: str | None = None,
) -> Tensor:
    """Return this rank's share of the columns of x1 @ x2 + bias, for the rows of all ranks."""

class _NpuMax(Protocol):
    """Like `torch.max(self, dim, keepdim)`, but with int32 indices.

    The index is that of the first maximum, and NaN counts as the largest value.
    """
    def __call__(_, /, self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]: ...
    def dim(_, /, self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]: ...

npu_max: _NpuMax

def npu_max_backward(
    grad: Tensor, dim: int, indices: Tensor, sizes: Sequence[int], keepdim: bool
) -> Tensor:
    """The gradient of `npu_max`: zeros of shape `sizes`, with `grad` at `indices` along `dim`."""

def npu_mhc_post(x: Tensor, h_res: Tensor | None, h_out: Tensor, h_post: Tensor) -> Tensor:
    """Return h_res.T @ x + outer(h_post, h_out) for each token's (n, D) streams x.

    Without `h_res`, the streams are not mixed.
    """

def npu_mhc_post_backward(
    grad_y: Tensor, x: Tensor, h_res: Tensor | None, h_out: Tensor, h_post: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_mhc_post`'s four arguments. Without `h_res`, its gradient is 0."""

def npu_mhc_pre(
    x: Tensor,
    phi: Tensor,
    alpha: Tensor,
    bias: Tensor,
    *,
    gamma: Tensor | None = None,
    norm_eps: float = 1e-06,
    hc_eps: float = 1e-06,
    out_flag: int = 0,
    inner_precise: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """From (..., n, D) streams, return h_in, h_post, h_res, inv_rms, h_mix and h_pre.

    With the streams flattened, h_mix = (x * gamma) @ phi.T. Then alpha * inv_rms * h_mix + bias
    splits into n values for h_pre = sigmoid + hc_eps, n for h_post = 2 * sigmoid, and the n * n of
    h_res, each part with its own alpha. h_in is the sum of the streams, weighted by h_pre.

    With two alphas, h_res is one zero. `inner_precise` 1 rounds the product's operands to HF32.
    """

def npu_mhc_pre_backward(
    x: Tensor,
    phi: Tensor,
    alpha: Tensor,
    grad_h_in: Tensor,
    grad_h_post: Tensor,
    grad_h_res: Tensor,
    inv_rms: Tensor,
    h_mix: Tensor,
    h_pre: Tensor,
    h_post: Tensor,
    gamma: Tensor | None = None,
    hc_eps: float = 1e-06,
    grad_x_post: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_mhc_pre`'s x, phi, alpha, bias and gamma. x's adds `grad_x_post`.

    Without `gamma`, its gradient is 0.
    """

def npu_mhc_sinkhorn(
    x: Tensor, *, eps: float = 1e-06, num_iters: int = 20, out_flag: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """From softmax(x) + eps, divide columns and rows by their sums + eps in turn.

    The columns come first and last, `num_iters` times in all. With `out_flag` the other results
    hold the steps, for `npu_mhc_sinkhorn_backward` alone: their order is not a chip's.
    """

def npu_mhc_sinkhorn_backward(grad_y: Tensor, norm: Tensor, sum: Tensor) -> Tensor:
    """The gradient of `npu_mhc_sinkhorn`, from the steps that it saved."""

class _NpuMin(Protocol):
    """Like `torch.min(self, dim, keepdim)`, but with int32 indices."""
    def __call__(_, /, self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]: ...
    def dim(_, /, self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]: ...

npu_min: _NpuMin

def npu_mish(self: Tensor) -> Tensor:
    """Return x * tanh(softplus(x))."""

def npu_mla_prolog(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    cache_index: Tensor,
    kv_cache: Tensor,
    kr_cache: Tensor,
    *,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    quant_scale_ckv: Tensor | None = None,
    quant_scale_ckr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-05,
    rmsnorm_epsilon_ckv: float = 1e-05,
    cache_mode: str = "PA_BSND",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`npu_mla_prolog_v2` for float tokens, without its last result."""

def npu_mla_prolog_v2(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    cache_index: Tensor,
    kv_cache: Tensor,
    kr_cache: Tensor,
    *,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    quant_scale_ckv: Tensor | None = None,
    quant_scale_ckr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-05,
    rmsnorm_epsilon_ckv: float = 1e-05,
    cache_mode: str = "PA_BSND",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`npu_mla_prolog_v3`, returning the query, its rotated part, both caches and its scales."""

def npu_mla_prolog_v3(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    kv_cache: Tensor,
    kr_cache: Tensor,
    *,
    cache_index: Tensor | None = None,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    quant_scale_ckv: Tensor | None = None,
    quant_scale_ckr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    actual_seq_len: Tensor | None = None,
    k_nope_clip_alpha: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-05,
    rmsnorm_epsilon_ckv: float = 1e-05,
    cache_mode: str = "PA_BSND",
    query_norm_flag: bool = False,
    weight_quant_mode: int = 0,
    kv_cache_quant_mode: int = 0,
    query_quant_mode: int = 0,
    ckvkr_repo_mode: int = 0,
    quant_scale_repo_mode: int = 0,
    tile_size: int = 128,
    qc_qr_scale: float = 1.0,
    kc_scale: float = 1.0,
    token_x_dtype: torch.dtype | int | None = None,
    weight_dq_dtype: torch.dtype | int | None = None,
    weight_uq_qr_dtype: torch.dtype | int | None = None,
    weight_dkv_kr_dtype: torch.dtype | int | None = None,
    kv_cache_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Project tokens to the queries of multi-head latent attention, and cache their keys.

    With c = qc_qr_scale * rms_norm(x @ weight_dq), each head of c @ weight_uq_qr splits in two.
    The first part times `weight_uk` is the query, and the second is rotated. x @ weight_dkv_kr
    splits likewise: kc_scale * rms_norm of the first part goes to `kv_cache`, and the rotated
    second part to `kr_cache`. A rotation first moves the even elements to the first half.

    Quantized operands come with their `dequant_scale`. For a quantized `weight_uq_qr`,
    c * smooth_scales_cq is quantized by token. A quantized cache holds value * its `quant_scale`.
    If `token_x` and `kv_cache` are both quantized, so is each head of the query. Only the first
    value of `quant_scale_ckv` then counts, and the rotated part is multiplied by it / that head's
    scale.

    With `kv_cache_quant_mode=3` and both `repo_mode`s 1, `kv_cache` alone gets the records that
    `npu_kv_quant_sparse_flash_attention` reads. Each tile is clipped to `k_nope_clip_alpha` times
    its largest magnitude, and scaled to fill the format.

    `cache_index` holds a slot for each token, or in the "BLK" modes a block for each block of a
    sequence; -1 is skipped. Modes "BSND" and "TND" fill the caches in order. The results are the
    query, its rotated part, its scales, c and c's scales. Those that do not apply are empty.
    """

def npu_mla_prolog_v3_functional(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    kv_cache: Tensor,
    kr_cache: Tensor,
    *,
    cache_index: Tensor | None = None,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    quant_scale_ckv: Tensor | None = None,
    quant_scale_ckr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    actual_seq_len: Tensor | None = None,
    k_nope_clip_alpha: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-05,
    rmsnorm_epsilon_ckv: float = 1e-05,
    cache_mode: str = "PA_BSND",
    query_norm_flag: bool = False,
    weight_quant_mode: int = 0,
    kv_cache_quant_mode: int = 0,
    query_quant_mode: int = 0,
    ckvkr_repo_mode: int = 0,
    quant_scale_repo_mode: int = 0,
    tile_size: int = 128,
    qc_qr_scale: float = 1.0,
    kc_scale: float = 1.0,
    token_x_dtype: torch.dtype | int | None = None,
    weight_dq_dtype: torch.dtype | int | None = None,
    weight_uq_qr_dtype: torch.dtype | int | None = None,
    weight_dkv_kr_dtype: torch.dtype | int | None = None,
    kv_cache_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`npu_mla_prolog_v3` on copies of the caches, which are its last two results."""

def npu_mm_all_reduce_base(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    x3: Tensor | None = None,
    dequant_scale: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    comm_quant_scale_1: Tensor | None = None,
    comm_quant_scale_2: Tensor | None = None,
    antiquant_group_size: int = 0,
    comm_turn: int = 0,
    group_sizes: Sequence[int] | None = None,
    y_dtype: torch.dtype | int | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    dequant_scale_dtype: torch.dtype | int | None = None,
    pertoken_scale_dtype: torch.dtype | int | None = None,
    comm_quant_mode: int = 0,
    comm_mode: str | None = None,
) -> Tensor:
    """Return the sum over the group's ranks of x1 @ x2 + bias + x3.

    With `antiquant_scale`, the weight is (x2 + antiquant_offset) * antiquant_scale. With
    `dequant_scale`, both matrices are quantized, and are scaled as in `npu_quant_matmul`; the
    result is then bfloat16 if that scale is, or else float16, unless `y_dtype` says otherwise.

    The two `comm_quant_scale`s round each rank's term, and then the sum, to int8 steps.
    """

def npu_mm_reduce_scatter_base(
    self: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    comm_turn: int = 0,
    output_dtype: torch.dtype | int | None = None,
    comm_mode: str | None = None,
) -> Tensor:
    """Return this rank's share of the rows of the sum over all ranks of self @ x2 + bias.

    The scales and the result's dtype are as in `npu_all_gather_base_mm`.
    """

def npu_moe_compute_expert_tokens(sorted_expert_for_source_row: Tensor, num_expert: int) -> Tensor:
    """For each expert, count the sorted ids that are at most its own.

    The id `num_expert`, which marks a finished token, belongs to no expert.
    """

def npu_moe_distribute_combine(
    expand_x: Tensor,
    expert_ids: Tensor,
    expand_idx: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    activation_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
    group_list: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    out_dtype: torch.dtype | int = 0,
    comm_quant_mode: int = 0,
    group_list_type: int = 0,
) -> Tensor:
    """`npu_moe_distribute_combine_v2`, for the results of `npu_moe_distribute_dispatch`."""

def npu_moe_distribute_combine_add_rms_norm(
    expand_x: Tensor,
    expert_ids: Tensor,
    expand_idx: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    residual_x: Tensor,
    gamma: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    activation_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
    group_list: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    elastic_info: Tensor | None = None,
    ori_x: Tensor | None = None,
    const_expert_alpha_1: Tensor | None = None,
    const_expert_alpha_2: Tensor | None = None,
    const_expert_v: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    out_dtype: torch.dtype | int = 0,
    comm_quant_mode: int = 0,
    group_list_type: int = 0,
    comm_alg: str = "",
    norm_eps: float = 1e-06,
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (x * rstd * gamma, rstd, x), for x = `npu_moe_distribute_combine_v2` + residual_x.

    rstd is 1 / sqrt(mean(x ** 2) + norm_eps), in float32. x has shape [tokens, 1, hidden].
    """

def npu_moe_distribute_combine_v2(
    expand_x: Tensor,
    expert_ids: Tensor,
    assist_info_for_combine: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    elastic_info: Tensor | None = None,
    ori_x: Tensor | None = None,
    const_expert_alpha_1: Tensor | None = None,
    const_expert_alpha_2: Tensor | None = None,
    const_expert_v: Tensor | None = None,
    performance_info: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    comm_quant_mode: int = 0,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> Tensor:
    """Send the experts' results back the way of `npu_moe_distribute_dispatch_v2`, and sum them.

    Each token gets the sum of expert_scales * result over its choices, plus the shared experts'
    results and `shared_expert_x`. A zero expert's result is 0, a copy expert's is `ori_x`, and a
    constant expert's is const_expert_alpha_1 * ori_x + const_expert_alpha_2 * const_expert_v.
    Choices where `x_active_mask` is false add nothing. With `comm_quant_mode`, a chip rounds the
    results to 8 bits on their way, and this does not.
    """

def npu_moe_distribute_dispatch(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expert_scales: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`npu_moe_distribute_dispatch_v2`, for `npu_moe_distribute_combine`.

    Its third result, expand_idx, is each choice's place among this rank's tokens for that expert.
    """

def npu_moe_distribute_dispatch_v2(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expert_scales: Tensor | None = None,
    elastic_info: Tensor | None = None,
    performance_info: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
    y_dtype: torch.dtype | int | None = None,
    x_dtype: torch.dtype | int | None = None,
    scales_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Send each token to the ranks of its `expert_ids`, and return those that arrive here.

    The results are the tokens, sorted by local expert and then by rank, and padded with zeros to
    the most that could arrive; their scales; the assist_info_for_combine; each local expert's
    token count (cumulative, for `expert_token_nums_type` 0); the ep_send_counts and tp_send_counts
    for `npu_moe_distribute_combine_v2`; and the tokens' `expert_scales`.

    `quant_mode` 2 sends int8, with a scale for each token, after multiplying by its expert's row
    of `scales`. An int32 `x` travels as it is, with one of `scales` for each token. The first
    `shared_expert_rank_num` ranks hold shared experts, which see every token. Tokens stay home
    where `x_active_mask` is false, and for the zero, copy and constant experts, whose ids follow
    the others. If ranks hold different numbers of tokens, `global_bs` is the most, times the ranks.
    """

def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int | None = 0,
    k: int | None = 1,
) -> Tensor:
    """Merge the experts' rows: skip1 + skip2 + the sum of scales * (row + bias[expert]).

    The row of token t's choice j is expanded_src_to_dst_row[j * T + t], or [t * K + j] for
    `drop_pad_mode` 2 and 3. A row of -1 counts as zero. `export_for_source_row` [T, K] holds the
    experts. K comes from `scales`, or else from `k`.
    """

def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    input_ids: Tensor | None = None,
    tid2eid: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose k experts from each token's best groups. Return weights, int32 ids and all scores.

    The scores are softmax(x), or sigmoid(x) for `norm_type=1`, and experts are ranked by
    score + bias. Only the best `k_group` of `group_count` groups take part, judged by their best
    expert, or by the sum of their best two for `group_select_mode=1`. With `tid2eid`, the experts
    are tid2eid[input_ids] instead. The weights are the chosen scores times
    `routed_scaling_factor`. Sigmoid scores, and with `renorm=1` any, are first divided by their
    sum + eps.
    """

def npu_moe_gating_top_k_backward(
    x_norm: Tensor,
    grad_y: Tensor,
    expertIdx: Tensor,
    *,
    renorm: int = 0,
    norm_type: int = 0,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> Tensor:
    """The gradient of `npu_moe_gating_top_k` for its logits, from its scores `x_norm`."""

def npu_moe_gating_top_k_softmax(
    x: Tensor, finished: Tensor | None = None, k: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the k largest values of softmax(x), their int32 expert ids, and `row_idx`.

    With T tokens, row_idx[t, j] = j * T + t, as `npu_moe_init_routing` wants it. Tokens that are
    `finished` get the number of experts as their id.
    """

def npu_moe_gating_top_k_softmax_v2(
    x: Tensor,
    *,
    k: int = 1,
    finished: Tensor | None = None,
    renorm: int | None = 0,
    output_softmax: bool | None = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights and int32 ids of each token's k best experts, and softmax(x).

    The softmax runs over all experts, or with `renorm=1` over the chosen ones. The third result is
    empty unless `output_softmax` is set and `renorm` is 0. Tokens that are `finished` get the
    number of experts as their id.
    """

def npu_moe_init_routing(
    x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sort copies of the tokens by expert. Return them, each choice's row, and the sorted ids.

    `row_idx` [T, K] numbers the choices, and choice n belongs to token n % T. Only the first
    active_num * K rows are returned.
    """

def npu_moe_init_routing_quant(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: int = 1024,
    expert_capacity: int = 0,
    expert_num: int = 256,
    drop_pad_mode: int = 0,
    expert_tokens_num_mode: int = 0,
    expert_tokens_before_capacity_flag: bool = False,
    quant_mode: int = 1,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`npu_moe_init_routing_v2` into int8, with a `quant_mode` of 0 or 1.

    After the rows and each choice's row come three results that are None unless asked for:

    - Without `drop_pad_mode`, the experts' running totals (`expert_tokens_num_mode=1`) or counts.
    - With it, and `expert_tokens_before_capacity_flag`, their counts before any were dropped.
    - With `quant_mode=1`, the rows' scales.
    """

def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: int | Sequence[int] = [],
    row_idx_type: int = 0,
    x_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Copy each token once for each of its experts, sort the copies by expert, and quantize them.

    `x` is [T, H] and `expert_idx` is [T, K]. Choices of -1 or outside `active_expert_range` are
    dropped. The results are:

    - The rows: T * K of them, or `active_num` if that is positive and less. Unused rows are zero.
      With `drop_pad_mode=1` they are [expert_num, expert_capacity, H], and the excess is dropped.
    - For each choice t * K + k its row, or -1. With `row_idx_type=1`, for each row its choice.
    - The active experts' running totals, their counts (`expert_tokens_num_type=1`), or
      (expert, count) pairs of those that have tokens (2).
    - The rows' scales.

    `quant_mode` is -1 for none, and `scale` is then a value for each token that moves with it.
    0 gives int8 x * scale + offset. 1, 8 and 13 give int8, HiFloat8 and int4 with a scale for each
    row, after multiplying by `scale` [experts or 1, H]. 6 casts to HiFloat8, and 7 multiplies by
    `scale` first. 2, 3 and 9 give MX E5M2, E4M3 and E2M1, and 16 and 17 are 2 and 3 with a floor
    under the peak. 4, 5, 11, 12, 14 and 15 give float8 with a float32 scale for each 128 values.
    """

def npu_moe_re_routing(
    tokens: Tensor,
    expert_token_num_per_rank: Tensor,
    *,
    per_token_scales: Tensor | None = None,
    expert_token_num_type: int = 1,
    idx_type: int = 0,
    tokens_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Reorder tokens that are sorted by (rank, expert), so that they are sorted by (expert, rank).

    `expert_token_num_per_rank` [ranks, experts] counts them. The results are the tokens, their
    scales, each one's old position (for `idx_type=1`, each old token's new position), and each
    expert's count (for `expert_token_num_type=0`, the running total).
    """

def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """Copy each token once for each of its experts, and sort the copies by expert.

    `tokens` is [T, H] and `indices` holds expert ids, [T, K] or [T]. The results are the sorted
    rows and int32 `sorted_indices` [T * K], with rows[sorted_indices[t * K + k]] = tokens[t].
    A positive `num_out_tokens` keeps at most that many rows, and a negative one drops that many.
    """

def npu_moe_token_permute_grad(
    tokens: Tensor,
    grad_permuted_tokens: Tensor,
    indices: Tensor,
    sorted_indices: Tensor,
    padded_mode: bool = False,
) -> Tensor:
    """The gradient of `npu_moe_token_permute`: the sum over each token's rows."""

def npu_moe_token_permute_with_routing_map(
    tokens: Tensor,
    routing_map: Tensor,
    *,
    probs: Tensor | None = None,
    num_out_tokens: int | None = None,
    drop_and_pad: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Sort copies of `tokens` by expert. Return them, their `probs`, and int32 `sorted_indices`.

    Each of the T tokens must have num_out_tokens // T experts in `routing_map` [T, E]. With
    `drop_and_pad`, each expert instead takes its first num_out_tokens // E tokens, and fills up
    with the first tokens that it was not given.
    """

def npu_moe_token_permute_with_routing_map_grad(
    permuted_token_out_grad: Tensor,
    probs_grad: Tensor | None,
    sorted_indices: Tensor,
    routing_map: Tensor,
    experts_num: int,
    tokens_num: int,
    drop_and_pad: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_moe_token_permute_with_routing_map` for `tokens` and `probs`."""

def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    """Undo `npu_moe_token_permute`, and merge the K rows of each token.

    out[t] is the sum over k of probs[t, k] * permuted_tokens[sorted_indices[t * K + k]]. Without
    `probs`, K is 1. Rows that `num_out_tokens` dropped count as zero. As on a chip,
    `restore_shape` has no effect outside `padded_mode`.
    """

def npu_moe_token_unpermute_grad(
    permuted_tokens: Tensor,
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_moe_token_unpermute` for `permuted_tokens` and `probs`."""

def npu_moe_token_unpermute_with_routing_map(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    restore_shape: Sequence[int],
    *,
    probs: Tensor | None = None,
    routing_map: Tensor | None = None,
    drop_and_pad: bool = False,
) -> Tensor:
    """Undo `npu_moe_token_permute_with_routing_map`, into a tensor of `restore_shape`.

    out[t] is the sum of token t's rows, each times probs[t, the row's expert].
    """

def npu_moe_token_unpermute_with_routing_map_grad(
    unpermuted_tokens_grad: Tensor,
    out_index: Tensor,
    permuted_token_id: Tensor,
    routing_map: Tensor | None,
    permuted_tokens: Tensor | None,
    probs: Tensor | None,
    drop_and_pad: bool,
    restore_shape: Sequence[int],
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_moe_token_unpermute_with_routing_map` for the rows and `probs`.

    `out_index` and `permuted_token_id` are results of the operator's underscored form. Without
    `drop_and_pad`, `sorted_indices` serves for both.
    """

def npu_moe_update_expert(
    expert_ids: Tensor,
    eplb_table: Tensor,
    *,
    expert_scales: Tensor | None = None,
    pruning_threshold: Tensor | None = None,
    active_mask: Tensor | None = None,
    local_rank_id: int = -1,
    world_size: int = -1,
    balance_mode: int = 0,
) -> tuple[Tensor, Tensor]:
    """Replace each expert id by one of its replicas, and mark the choices that survive pruning.

    Row e of `eplb_table` holds a count n and then n replicas. `balance_mode=0` takes replica
    local_rank_id // ceil(world_size / n), and mode 1 takes t % n for token t. A choice survives if
    its token is active and its scale is at least pruning_threshold * the token's total scale.
    """

def npu_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    *,
    mrope_section: Sequence[int] | None = None,
    rotary_mode: str | None = "half",
    cache_mode: str | None = "default",
) -> tuple[Tensor, Tensor]:
    """Rotate `query` and `key`, of shape (tokens, heads * head_size), by cached angles.

    A row of the cache holds a position's cosines and then its sines. With several rows of
    `positions`, row i serves `mrope_section[i]` of the frequencies: consecutive ones, or with
    `cache_mode` "interleave" every third one from i, as long as section 1 lasts.
    """

def npu_multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_weight: Tensor,
    key_weight: Tensor,
    value_weight: Tensor,
    attn_mask: Tensor,
    out_proj_weight: Tensor,
    query_bias: Tensor | None,
    key_bias: Tensor | None,
    value_bias: Tensor | None,
    out_proj_bias: Tensor | None,
    dropout_mask: Tensor | None,
    attn_head_num: int,
    attn_dim_per_head: int,
    src_len: int,
    tgt_len: int,
    dropout_prob: float,
    softmax_use_float: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """A whole attention layer: three projections, attention with dropout, and a fourth projection.

    The inputs are [batch * length, heads * size], and `attn_mask` is added to the scores. The
    results are (output, dropout mask, scaled query, key, value, softmax, that after dropout, and
    the input of the last projection). A mask from `_npu_dropout` replays its draws.
    """

class _NpuMultiHeadLatentAttention(Protocol):
    """Return softmax(qk_scale * (q_nope @ ctkv.T + q_rope @ k_rope.T)) @ ctkv, from a paged cache.

    The layouts are those of `_npu_paged_attention`. Each sequence has one query, or `qseqlen`.
    "mask_type_spec" adds `mask`, [tokens, keys], to the scores.
    With `return_lse`, a second result is the scores' log-sum-exp, as [tokens, heads, 1].
    """
    @overload
    def __call__(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
    ) -> Tensor: ...
    @overload
    def __call__(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        return_lse: bool,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
        workspace: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        return_lse: bool,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
        workspace: Tensor | None = None,
        output: Tensor,
        lse: Tensor,
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
        output: Tensor,
    ) -> Tensor: ...
    def default(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
    ) -> Tensor: ...
    def lse(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        return_lse: bool,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
        workspace: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]: ...
    def lse_out(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        return_lse: bool,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
        workspace: Tensor | None = None,
        output: Tensor,
        lse: Tensor,
    ) -> tuple[Tensor, Tensor]: ...
    def out(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        ctkv: Tensor,
        k_rope: Tensor,
        block_tables: Tensor,
        context_lens: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        *,
        mask: Tensor | None = None,
        qseqlen: Sequence[int] | None = None,
        qk_descale: Tensor | None = None,
        pv_descale: Tensor | None = None,
        mask_type: str | None = None,
        calc_type: str | None = None,
        cache_mode: str | None = None,
        output: Tensor,
    ) -> Tensor: ...

npu_multi_head_latent_attention: _NpuMultiHeadLatentAttention

def npu_nms_rotated(
    self: Tensor,
    scores: Tensor,
    iou_threshold: float,
    scores_threshold: float = 0.0,
    max_output_size: int = -1,
    mode: int = 0,
) -> tuple[Tensor, Tensor]:
    """The int32 numbers of the rotated boxes that stay, best first, and how many they are.

    A box is (x, y, w, h, degrees), or in mode 1 (x1, y1, x2, y2, degrees the other way round).
    """

def npu_nms_v4(
    self: Tensor,
    scores: Tensor,
    max_output_size: int | float,
    iou_threshold: Tensor,
    scores_threshold: Tensor,
    pad_to_max_output_size: bool = False,
) -> tuple[Tensor, Tensor]:
    """The int32 numbers of the boxes that stay, best first, and how many they are.

    A box is any two opposite corners. It goes if its score is not above `scores_threshold`, or
    its IoU with a better box that stays is above `iou_threshold`. The numbers are always padded
    with zeros to `max_output_size`.
    """

def npu_nms_with_mask(input: Tensor, iou_threshold: int | float) -> tuple[Tensor, Tensor, Tensor]:
    """The rows (x1, y1, x2, y2, score), their numbers, and a uint8 flag for each that stays.

    The rows must already be in order, best first.
    """

def npu_normalize_batch(self: Tensor, seq_len: Tensor, normalize_type: int = 0) -> Tensor:
    """Return (x - mean) / (std + 1e-5) for speech features, [batch, features, steps].

    The statistics cover the first `seq_len[i]` steps of sequence i: for each feature, or with
    `normalize_type=1` for all together. The deviation is the unbiased one.
    """

def npu_nsa_compress(
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    *,
    actual_seq_len: Sequence[int] | None = None,
) -> Tensor:
    """Sum each window of `compress_block_size` tokens, weighted by `weight`, [size, heads].

    `input` is [tokens, heads, channels], and `actual_seq_len` holds the running sums of its
    sequences' lengths. A window starts every `compress_stride` tokens, and never leaves a sequence.
    """

def npu_nsa_compress_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale_value: float,
    head_num: int,
    compress_block_size: int,
    compress_stride: int,
    select_block_size: int,
    select_block_count: int,
    *,
    topk_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_cmp_seq_kvlen: Sequence[int] | None = None,
    actual_sel_seq_kvlen: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Attention over compressed keys in TND. Returns (output, indices, softmax_max, softmax_sum).

    The indices are each query's `select_block_count` blocks with the most probability, summed over
    a group of heads. Blocks that `topk_mask` marks come first, and -1 fills up. The lengths are
    running sums, and `actual_sel_seq_kvlen` counts blocks. The rest is `npu_fusion_attention`'s.
    """

def npu_nsa_compress_attention_infer(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale_value: float,
    head_num: int,
    key_value_head_num: int,
    select_block_size: int,
    select_block_count: int,
    page_block_size: int,
    compress_block_size: int,
    compress_stride: int,
    *,
    layout: str = "TND",
    atten_mask: Tensor | None = None,
    block_table: Tensor | None = None,
    topk_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_cmp_seq_kvlen: Sequence[int] | None = None,
    actual_sel_seq_kvlen: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """`npu_nsa_compress_attention` for one token of each sequence, over a paged cache.

    The indices start with a sequence's first block and its last two. Lengths are not running sums.
    """

def npu_nsa_compress_grad(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    *,
    actual_seq_len: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_nsa_compress` for `input` and `weight`."""

class _NpuNsaCompressInfer(Protocol):
    """`npu_nsa_compress` while decoding, from the paged `input` to `cache[slot_mapping]`.

    A sequence is compressed only if its last token, number `actual_seq_len[i]`, ends a window.
    """
    def __call__(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        slot_mapping: Tensor,
        compress_block_size: int,
        compress_stride: int,
        page_block_size: int,
        *,
        block_table: Tensor | None = None,
        actual_seq_len: Sequence[int] | None = None,
        cache: Tensor,
    ) -> Tensor: ...
    def cache(
        _,
        /,
        input: Tensor,
        weight: Tensor,
        slot_mapping: Tensor,
        compress_block_size: int,
        compress_stride: int,
        page_block_size: int,
        *,
        block_table: Tensor | None = None,
        actual_seq_len: Sequence[int] | None = None,
        cache: Tensor,
    ) -> Tensor: ...

npu_nsa_compress_infer: _NpuNsaCompressInfer

def npu_nsa_select_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    topk_indices: Tensor,
    scale_value: float,
    head_num: int,
    select_block_size: int,
    select_block_count: int,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attention in TND over the blocks in `topk_indices`, [tokens, key heads, count].

    Negative entries are skipped. Returns (output, softmax_max, softmax_sum), with the statistics
    as [tokens, heads, 8]. The lengths are running sums.
    """

def npu_nsa_select_attention_grad(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_out: Tensor,
    softmax_max: Tensor,
    softmax_sum: Tensor,
    topk_indices: Tensor,
    scale_value: float,
    head_num: int,
    select_block_size: int,
    select_block_count: int,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_nsa_select_attention` for query, key and value."""

def npu_nsa_select_attention_infer(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    topk_indices: Tensor,
    scale_value: float,
    head_num: int,
    key_value_head_num: int,
    select_block_size: int,
    select_block_count: int,
    page_block_size: int,
    *,
    layout: str = "BSND",
    atten_mask: Tensor | None = None,
    block_table: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
) -> Tensor:
    """`npu_nsa_select_attention` for one token of each sequence, over a paged cache.

    `actual_seq_kvlen` holds each sequence's own length.
    """

def npu_one_hot(
    self: Tensor,
    num_classes: int = -1,
    depth: int = 1,
    on_value: int | float = 1,
    off_value: int | float = 0,
) -> Tensor:
    """One-hot vectors of length `depth`, along the new dimension `num_classes` (sic).

    An index outside [0, depth) gives `off_value` throughout. The result is float32, but on an
    Ascend950 it has the values' own type.
    """

def npu_pad(input: Tensor, paddings: Sequence[int]) -> Tensor:
    """Pad with zeros. Unlike in `F.pad`, the (before, after) pairs start at the first dimension."""

class _NpuPagedCacheLoad(Protocol):
    """Read `context_lens[i]` tokens of sequence i from a paged cache, as [tokens, heads, size].

    Reading begins with the block that holds token `seq_starts[i]`. With `cumsum`, `context_lens`
    is zero followed by the running sums of the lengths.
    """
    @overload
    def __call__(
        _,
        /,
        key_cache: Tensor,
        value_cache: Tensor,
        block_table: Tensor,
        context_lens: Tensor,
        *,
        seq_starts: Tensor | None = None,
        cumsum: bool = False,
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        _,
        /,
        key_cache: Tensor,
        value_cache: Tensor,
        block_table: Tensor,
        context_lens: Tensor,
        *,
        seq_starts: Tensor | None = None,
        cumsum: bool = False,
        key: Tensor,
        value: Tensor,
    ) -> tuple[Tensor, Tensor]: ...
    def default(
        _,
        /,
        key_cache: Tensor,
        value_cache: Tensor,
        block_table: Tensor,
        context_lens: Tensor,
        *,
        seq_starts: Tensor | None = None,
        cumsum: bool = False,
    ) -> tuple[Tensor, Tensor]: ...
    def out(
        _,
        /,
        key_cache: Tensor,
        value_cache: Tensor,
        block_table: Tensor,
        context_lens: Tensor,
        *,
        seq_starts: Tensor | None = None,
        cumsum: bool = False,
        key: Tensor,
        value: Tensor,
    ) -> tuple[Tensor, Tensor]: ...

npu_paged_cache_load: _NpuPagedCacheLoad

def npu_prefetch(self: Tensor, dependency: Tensor | None, max_size: int, offset: int = 0) -> None:
    """Ask a chip to load up to `max_size` bytes of `self`, from `offset` on, into its cache.

    That changes no value, so here only the range is checked.
    """

def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    pse_shift: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    deq_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    deq_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    sparse_mode: int = 0,
) -> Tensor:
    """The first result of `npu_fused_infer_attention_score`, for a prompt.

    `next_tokens` is 0 by default, so with an `atten_mask` no query sees past the diagonal.
    """

def npu_ps_roi_pooling(
    self: Tensor, rois: Tensor, spatial_scale: float, group_size: int, output_dim: int
) -> Tensor:
    """R-FCN's pooling, in which each bin of a roi averages a channel of its own.

    `rois[b]` holds image b's regions as columns of (unused, x1, y1, x2, y2). The result has shape
    (all rois, output_dim, group_size, group_size).
    """

def npu_ptiou(bboxes: Tensor, gtboxes: Tensor, mode: int = 0) -> Tensor:
    """The (gtboxes, bboxes) matrix of intersection over union, or in mode 1 over the gtbox.

    Boxes are rows of (x1, y1, x2, y2). Their sides count as 0.01 longer, and on an Ascend950 so
    do the intersection's. On other chips the result has float16's precision.
    """

def npu_qkv_rms_norm_rope_cache(
    qkv: Tensor,
    q_gamma: Tensor,
    k_gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    q_out: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    qkv_size: int | Sequence[int],
    head_nums: int | Sequence[int],
    *,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    k_offset: Tensor | None = None,
    v_offset: Tensor | None = None,
    epsilon: float = 1e-06,
    cache_mode: str = "PA_NZ",
    is_output_qkv: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """RMS-normalize and rotate each head of the queries and keys, and store keys and values.

    `qkv` is [tokens, heads * size], `qkv_size` is [B, S, heads, size], and `head_nums` shares the
    heads among queries, keys and values. The queries go to `q_out`, and token i's key and value to
    slot index[i] of the caches, [blocks, heads * size / strip, block size, strip]. -1 is skipped.
    An int8 cache holds x / scale + offset. The results are all three before quantization.
    """

def npu_qkv_rms_norm_rope_cache_functional(
    qkv: Tensor,
    q_gamma: Tensor,
    k_gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    q_out: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    qkv_size: int | Sequence[int],
    head_nums: int | Sequence[int],
    *,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    k_offset: Tensor | None = None,
    v_offset: Tensor | None = None,
    epsilon: float = 1e-06,
    cache_mode: str = "PA_NZ",
    is_output_qkv: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`npu_qkv_rms_norm_rope_cache` on copies of `q_out`, `k_cache`, `v_cache`, returned last."""

def npu_quant_conv2d(
    input: Tensor,
    weight: Tensor,
    scale: Tensor,
    strides: int | Sequence[int] = [1, 1],
    pads: int | Sequence[int] = [0, 0],
    dilations: int | Sequence[int] = [1, 1],
    groups: int = 1,
    offset_x: int = 0,
    round_mode: str = "rint",
    output_dtype: torch.dtype | int | None = None,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
    input_dtype: torch.dtype | int | None = None,
    weight_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return (conv2d(input, weight) + bias) * scale in float16, for int8 images and weights.

    `offset_x` fills the padding. `scale` comes from `npu_trans_quant_param`, and `bias` is int32.
    """

def npu_quant_gmm_alltoallv(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    gmm_x_scale: Tensor,
    gmm_weight_scale: Tensor,
    hcom: str,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    gmm_y_dtype: torch.dtype | int,
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    mm_x_scale: Tensor | None = None,
    mm_weight_scale: Tensor | None = None,
    comm_quant_scale: Tensor | None = None,
    gmm_x_quant_mode: int | None = None,
    gmm_weight_quant_mode: int | None = None,
    mm_x_quant_mode: int | None = None,
    mm_weight_quant_mode: int | None = None,
    comm_quant_mode: int | None = None,
    group_size: Sequence[int] | None = None,
    gmm_x_dtype: torch.dtype | int | None = None,
    gmm_weight_dtype: torch.dtype | int | None = None,
    gmm_x_scale_dtype: torch.dtype | int | None = None,
    gmm_weight_scale_dtype: torch.dtype | int | None = None,
    mm_x_dtype: torch.dtype | int | None = None,
    mm_weight_dtype: torch.dtype | int | None = None,
    mm_x_scale_dtype: torch.dtype | int | None = None,
    mm_weight_scale_dtype: torch.dtype | int | None = None,
    comm_quant_dtype: torch.dtype | int | None = None,
    mm_y_dtype: torch.dtype | int | None = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`npu_gmm_alltoallv` for the quantized matrices of `npu_alltoallv_quant_gmm`."""

def npu_quant_grouped_matmul_dequant(
    x: Tensor,
    quantized_weight: Tensor,
    weight_scale: Tensor,
    group_list: Tensor,
    *,
    bias: Tensor | None = None,
    x_scale: Tensor | None = None,
    x_offset: Tensor | None = None,
    smooth_scale: Tensor | None = None,
    quant_mode: str | None = "pertoken",
) -> Tensor:
    """Quantize x * smooth_scale to int8, multiply by each group's int8 weight, and dequantize.

    The weights are [groups, N, K] with scales [groups, N], and `group_list` holds the groups' ends.
    Without `x_scale`, the scale is max|x| / 127 of each row, or of all rows for "pertensor".
    """

def npu_quant_lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    query_dequant_scale: Tensor,
    key_dequant_scale: Tensor,
    query_quant_mode: int,
    key_quant_mode: int,
    *,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    block_table: Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = 9223372036854775807,
    next_tokens: int = 9223372036854775807,
    query_dtype: torch.dtype | int | None = None,
    key_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """`npu_lightning_indexer`'s positions, for an int8 or float8 query and key.

    Each head of each token has a positive scale, so a key's score is key_dequant_scale times the
    sum over heads of weights * query_dequant_scale * relu(query . key).
    """

def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | int | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    pertoken_scale_dtype: torch.dtype | int | None = None,
    scale_dtype: torch.dtype | int | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    """Return (x1 @ x2) * scale * pertoken_scale + bias + offset, as int8 or `output_dtype`.

    The operands are int8, int4 (eight in an int32), float8, or what `x1_dtype` and `x2_dtype`
    name. Four-bit values are packed along the dimension that is contiguous in memory. Integer sums
    are exact; an int32 bias is added to them before the scaling, and int32 output is not scaled.

    `scale` belongs to x2 and `pertoken_scale` to x1. Each holds one value, one for each column or
    row, one for each tile of `group_sizes` ([m, n, k]; zeros are inferred), or MX exponents.
    `scale` may come from `npu_trans_quant_param`, and so may `y_scale`, a last factor for each
    column. Floating scales keep all their bits, where a chip may cut them to 19.

    `offset` has two more meanings. For int4 times int4, a matrix holds the zero points of x2's
    tiles. For int8 times int4, it gives ((x1 - 8) @ (x2 * scale) + offset) * pertoken_scale.
    """

def npu_quant_matmul_dequant(
    x: Tensor,
    quantized_weight: Tensor,
    weight_scale: Tensor,
    *,
    bias: Tensor | None = None,
    x_scale: Tensor | None = None,
    x_offset: Tensor | None = None,
    smooth_scale: Tensor | None = None,
    quant_mode: str | None = "pertoken",
) -> Tensor:
    """`npu_quant_grouped_matmul_dequant` with one weight, [N, K], for all rows."""

def npu_quant_matmul_gelu(
    x1: Tensor,
    x2: Tensor,
    x1_scale: Tensor,
    x2_scale: Tensor,
    *,
    bias: Tensor | None = None,
    approximate: str | None = "gelu_erf",
) -> Tensor:
    """Return gelu((x1 @ x2) * x1_scale[row] * x2_scale[column] + bias), for int8 or packed int4.

    An int32 bias is added before the scaling. The result is bfloat16 if `x2_scale` or `bias` is,
    or else float16. `approximate` is "gelu_erf" or "gelu_tanh".
    """

def npu_quant_matmul_reduce_sum(
    x1: Tensor, x2: Tensor, *, x1_scale: Tensor | None = None, x2_scale: Tensor | None = None
) -> Tensor:
    """Return the bfloat16 sum over b of (x1[b] @ x2[b]) * x1_scale[b, row] * x2_scale[column]."""

def npu_quant_max(
    x: Tensor,
    scale: Tensor,
    *,
    round_mode: str = "rint",
    dst_dtype: torch.dtype | int = 291,
    group_list: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return (x * scale in an 8-bit float format, max|x|), as delayed scaling needs.

    `group_list` holds the ends of groups along dimension 0, each with its own scale and maximum.
    """

def npu_quant_mm_reduce_scatter(
    self: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    quant_scale: Tensor | None = None,
    block_size: int = 0,
    comm_turn: int = 0,
    group_sizes: Sequence[int] | None = None,
    amax_output: bool = False,
    y_dtype: torch.dtype | int | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    x1_scale_dtype: torch.dtype | int | None = None,
    x2_scale_dtype: torch.dtype | int | None = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`npu_mm_reduce_scatter_base` for the formats and scales of `npu_quant_matmul`.

    Quantized matrices need a `y_dtype`. The second result, the sum's maximum, is None.
    """

def npu_quant_scatter(
    self: Tensor,
    indices: Tensor,
    updates: Tensor,
    quant_scales: Tensor,
    quant_zero_points: Tensor | None = None,
    axis: int = -2,
    quant_axis: int = -1,
    reduce: str = "update",
    dst_type: torch.dtype | int | None = None,
    round_mode: str | None = "rint",
) -> Tensor:
    """`npu_quant_scatter_` on a copy of `self`."""

def npu_quant_scatter_(
    self: Tensor,
    indices: Tensor,
    updates: Tensor,
    quant_scales: Tensor,
    quant_zero_points: Tensor | None = None,
    axis: int = -2,
    quant_axis: int = -1,
    reduce: str = "update",
    dst_type: torch.dtype | int | None = None,
    round_mode: str | None = "rint",
) -> Tensor:
    """Write updates / quant_scales + quant_zero_points, rounded to `self`'s format, into `self`.

    updates[b] goes into self[b], from position indices[b] along `axis`. Two-dimensional `indices`
    hold (row of `self`, position) pairs. The scales and zero points run along `quant_axis`.
    """

def npu_quantize(
    self: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: torch.dtype | int,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    """Return x / scales + zero_points, rounded to `dtype` and saturated.

    The parameters hold one value, or one for each position along `axis`. Without `div_mode`, x is
    multiplied by `scales`, any axis above -2 means the last, and `torch.quint4x2` gives int32 with
    eight int4 values in each element.
    """

def npu_random_choice_with_mask(
    x: Tensor, count: int = 256, seed: int = 0, seed2: int = 0
) -> tuple[Tensor, Tensor]:
    """The int32 coordinates of `count` random true elements, or of all if it is 0, and a mask.

    The coordinates come in order. Where `x` has too few, zeros follow, and the mask is false.
    Unless both seeds are 0, they decide the choice in place of the npu's generator.
    """

def npu_recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    *,
    beta: Tensor | None = None,
    scale: float | None = None,
    actual_seq_lengths: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    g: Tensor | None = None,
    gk: Tensor | None = None,
) -> Tensor:
    """Run `npu_chunk_gated_delta_rule`'s rule over a few tokens, and keep each token's state.

    Token t writes its state to `state[ssm_state_indices[t]]`. A sequence starts from the slot of
    its last accepted token, by default its first. exp(gk) decays each key feature further.
    """

def npu_recurrent_gated_delta_rule_functional(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    *,
    beta: Tensor | None = None,
    scale: float | None = None,
    actual_seq_lengths: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    g: Tensor | None = None,
    gk: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Like `npu_recurrent_gated_delta_rule`, but it returns an updated copy of `state` too."""

def npu_renorm_backward(
    grad: Tensor, self: Tensor, p: int | float, dim: int, maxnorm: int | float
) -> Tensor:
    """The gradient of `torch.renorm(self, p, dim, maxnorm)` with respect to `self`."""

class _NpuReshape(Protocol):
    """A copy of `self.reshape(shape)`."""
    @overload
    def __call__(_, /, self: Tensor, shape: Sequence[int], can_refresh: bool = False) -> Tensor: ...
    @overload
    def __call__(
        _, /, self: Tensor, shape: Sequence[int], can_refresh: bool = False, *, out: Tensor
    ) -> Tensor: ...
    def default(_, /, self: Tensor, shape: Sequence[int], can_refresh: bool = False) -> Tensor: ...
    def out(
        _, /, self: Tensor, shape: Sequence[int], can_refresh: bool = False, *, out: Tensor
    ) -> Tensor: ...

npu_reshape: _NpuReshape

def npu_ring_attention_update(
    prev_attn_out: Tensor,
    prev_softmax_max: Tensor,
    prev_softmax_sum: Tensor,
    cur_attn_out: Tensor,
    cur_softmax_max: Tensor,
    cur_softmax_sum: Tensor,
    *,
    actual_seq_qlen: Tensor | None = None,
    input_layout: str = "SBH",
    input_softmax_layout: str = "",
) -> tuple[Tensor, Tensor, Tensor]:
    """Join two sets of (output, softmax_max, softmax_sum) from `npu_fusion_attention`.

    The results are what one call over both parts of the keys would give. `input_layout` is SBH or
    TND, and `input_softmax_layout` is that call's `softmax_layout`.
    """

class _NpuRingMla(Protocol):
    """Latent attention over one part of the keys, and its float32 log-sum-exp, [heads, tokens].

    `seqlen` holds each sequence's length, or a row for the queries and a row for the keys.
    With "mask_type_triu", query i sees keys 0 to i. "calc_type_default" joins the results with
    `pre_out` and `prev_lse`, from other keys; "calc_type_first_ring", the default, starts afresh.
    """
    @overload
    def __call__(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        k_nope: Tensor,
        k_rope: Tensor,
        value: Tensor,
        mask: Tensor,
        seqlen: Tensor,
        head_num: int,
        kv_head_num: int,
        *,
        pre_out: Tensor | None = None,
        prev_lse: Tensor | None = None,
        qk_scale: float = 1.0,
        kernel_type: str | None = None,
        mask_type: str | None = None,
        input_layout: str | None = None,
        calc_type: str | None = None,
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        k_nope: Tensor,
        k_rope: Tensor,
        value: Tensor,
        mask: Tensor,
        seqlen: Tensor,
        head_num: int,
        kv_head_num: int,
        *,
        pre_out: Tensor | None = None,
        prev_lse: Tensor | None = None,
        qk_scale: float = 1.0,
        kernel_type: str | None = None,
        mask_type: str | None = None,
        input_layout: str | None = None,
        calc_type: str | None = None,
        output: Tensor,
        softmax_lse: Tensor,
    ) -> tuple[Tensor, Tensor]: ...
    def default(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        k_nope: Tensor,
        k_rope: Tensor,
        value: Tensor,
        mask: Tensor,
        seqlen: Tensor,
        head_num: int,
        kv_head_num: int,
        *,
        pre_out: Tensor | None = None,
        prev_lse: Tensor | None = None,
        qk_scale: float = 1.0,
        kernel_type: str | None = None,
        mask_type: str | None = None,
        input_layout: str | None = None,
        calc_type: str | None = None,
    ) -> tuple[Tensor, Tensor]: ...
    def out(
        _,
        /,
        q_nope: Tensor,
        q_rope: Tensor,
        k_nope: Tensor,
        k_rope: Tensor,
        value: Tensor,
        mask: Tensor,
        seqlen: Tensor,
        head_num: int,
        kv_head_num: int,
        *,
        pre_out: Tensor | None = None,
        prev_lse: Tensor | None = None,
        qk_scale: float = 1.0,
        kernel_type: str | None = None,
        mask_type: str | None = None,
        input_layout: str | None = None,
        calc_type: str | None = None,
        output: Tensor,
        softmax_lse: Tensor,
    ) -> tuple[Tensor, Tensor]: ...

npu_ring_mla: _NpuRingMla

def npu_rms_norm(
    self: Tensor, gamma: Tensor | None, epsilon: float = 1e-06
) -> tuple[Tensor, Tensor]:
    """Return (x * rstd * gamma, rstd), where rstd = 1 / sqrt(mean(x ** 2) + epsilon).

    The mean is over the last `gamma.dim()` dimensions, which the float32 `rstd` keeps with size 1.
    """

def npu_rms_norm_backward(
    dy: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_rms_norm` with respect to `self` and, in float32, `gamma`."""

def npu_rms_norm_dynamic_mx_quant(
    x: Tensor,
    gamma: Tensor,
    *,
    beta: Tensor | None = None,
    epsilon: float = 1e-06,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: torch.dtype | int = 296,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y, scales, rstd): `npu_dynamic_mx_quant` of x * rstd * gamma + beta.

    `rstd` is always filled in, where upstream leaves it empty unless x requires a gradient.
    """

def npu_rms_norm_quant(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: Tensor,
    offset: Tensor,
    epsilon: float = 1e-06,
    *,
    dst_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return (rms_norm(x) * gamma + beta) / scale + offset, rounded to int8 or `dst_dtype`.

    The norm is over the last dimension. Upstream's tests divide by `scale`, as here, although its
    manual shows a product.
    """

def npu_rms_norm_quant_v2(
    x: Tensor,
    gamma: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-06,
    div_mode: bool = True,
    dst_dtype: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return (y, rstd), where y is `npu_rms_norm_quant`'s. Without `div_mode`, `scale` multiplies.

    `rstd` is always filled in, where upstream leaves it empty unless x requires a gradient.
    """

def npu_roi_align(
    self: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sample_num: int,
    roi_end_mode: int,
) -> Tensor:
    """Mask R-CNN's RoIAlign over rows of (image, x1, y1, x2, y2).

    Each bin averages sample_num ** 2 bilinear samples, or about one for each pixel if that is 0.
    `roi_end_mode` 1 adds 1 to x2 and y2. Modes 2 and 3 are torchvision's `aligned=True`.
    """

def npu_roi_alignbk(
    self: Tensor,
    rois: Tensor,
    xdiff_shape: Sequence[int],
    pooled_width: int,
    pooled_height: int,
    spatial_scale: float,
    sample_num: int,
    roi_end_mode: int | None = None,
) -> Tensor:
    """The gradient of `npu_roi_align`'s features from its result's. The default mode is 1."""

def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """Return x * r1 + rot(x) * r2, with the cosines r1 and the sines r2 broadcast to x.

    For "half", rot(x) is cat(-x2, x1) of the halves of the last dimension. For "interleave", it
    turns each pair of neighbours (a, b) into (-b, a). Given a matrix `rotate`, it is x @ rotate.
    """

def npu_rotary_mul_backward(
    grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half"
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_rotary_mul` with respect to `self`, `r1` and `r2`."""

def npu_rotate_quant(
    x: Tensor,
    rotation: Tensor,
    *,
    alpha: Tensor | None = None,
    dst_dtype: torch.dtype | int | None = None,
    axis: int | None = -1,
    round_mode: str | None = "rint",
    scale_alg: int | None = 0,
    dst_type_max: float | None = 0.0,
    transpose_y: bool | None = False,
) -> tuple[Tensor, Tensor]:
    """Multiply each run of K values along the last dimension by `rotation`, and quantize.

    `rotation` is (K, K), or has such a matrix for each run. int8 and int4 follow
    `npu_dynamic_quant`. Float formats follow `npu_dynamic_mx_quant`, with scales of dtype E8M0,
    after an `alpha` in (0, 1) has clipped each block to that share of its largest magnitude.
    """

def npu_rotated_box_decode(self: Tensor, deltas: Tensor, weight: Tensor) -> Tensor:
    """The inverse of `npu_rotated_box_encode`."""

def npu_rotated_box_encode(self: Tensor, gt_bboxes: Tensor, weight: Tensor) -> Tensor:
    """(dx, dy, dw, dh, change in the angle's tangent) from anchors to boxes, times `weight`.

    The tensors have shape (B, 5, N), and a box is (x1, y1, x2, y2, degrees).
    """

def npu_rotated_iou(
    self: Tensor,
    query_boxes: Tensor,
    trans: bool = False,
    mode: int = 0,
    is_cross: bool = True,
    v_threshold: float = 0.0,
    e_threshold: float = 0.0,
) -> Tensor:
    """`npu_rotated_overlaps` over the area of the union, or in mode 1 of the box from `self`."""

def npu_rotated_overlaps(self: Tensor, query_boxes: Tensor, trans: bool = False) -> Tensor:
    """The (B, N, K) areas that (B, N, 5) boxes share with (B, K, 5) boxes.

    A box is (x, y, w, h, degrees), or with `trans` (x1, y1, x2, y2, degrees).
    """

def npu_scaled_masked_softmax(
    x: Tensor, mask: Tensor, scale: int | float = 1, fixed_triu_mask: bool = False
) -> Tensor:
    """Return softmax(x * scale) over the last dimension, with -10000 where `mask` is true.

    With `fixed_triu_mask`, a causal mask takes the place of `mask`.
    """

def npu_scatter_list(
    self: Sequence[Tensor],
    indices: Tensor,
    updates: Tensor,
    mask: Tensor | None = None,
    reduce: str = "update",
    axis: int = -2,
) -> list[Tensor]:
    """`npu_scatter_list_` on copies of `self`, returned last."""

def npu_scatter_list_(
    self: Sequence[Tensor],
    indices: Tensor,
    updates: Tensor,
    mask: Tensor | None = None,
    reduce: str = "update",
    axis: int = -2,
) -> None:
    """Write `updates[i]` into `self[i]` in place, from `indices[i]` on along `axis` of `updates`.

    Where `mask[i]` is zero, `self[i]` is left alone.
    """

def npu_scatter_nd_update(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Like `npu_scatter_nd_update_`, but into a copy of `self`."""

def npu_scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Write `updates` in place. Each vector along the last dimension of `indices` is one index."""

class _NpuScatterPaCache(Protocol):
    """Write token i of `key` to slot slot_mapping[i] of `key_cache`, and return the cache.

    `key` is [T, heads, size] and the cache [blocks, block size, heads, size]. -1 is skipped.
    """
    def __call__(
        _,
        /,
        key: Tensor,
        slot_mapping: Tensor,
        *,
        compress_lens: Tensor | None = None,
        compress_seq_offsets: Tensor | None = None,
        seq_lens: Tensor | None = None,
        key_cache: Tensor,
    ) -> Tensor: ...
    def value(
        _,
        /,
        key: Tensor,
        slot_mapping: Tensor,
        *,
        compress_lens: Tensor | None = None,
        compress_seq_offsets: Tensor | None = None,
        seq_lens: Tensor | None = None,
        key_cache: Tensor,
    ) -> Tensor: ...

npu_scatter_pa_cache: _NpuScatterPaCache

def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    compress_lens: Tensor | None = None,
    compress_seq_offsets: Tensor | None = None,
    seq_lens: Tensor | None = None,
    cache_mode: str | None = "PA_NZ",
) -> None:
    """Write token i of `key` and `value`, [T, heads, size], to slot slot_mapping[i] of the caches.

    A slot of -1 is skipped. With `cache_mode="Norm"` a cache is [blocks, block size, heads, size].
    With the default, "PA_NZ", it is [blocks, heads * size / strip, block size, strip].
    """

def npu_scatter_pa_kv_cache_functional(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    compress_lens: Tensor | None = None,
    compress_seq_offsets: Tensor | None = None,
    seq_lens: Tensor | None = None,
    cache_mode: str | None = "PA_NZ",
) -> tuple[Tensor, Tensor]:
    """`npu_scatter_pa_kv_cache` on copies of `key_cache`, `value_cache`, returned last."""

class _NpuSelfAttentionPrefixEncoder(Protocol):
    """`_npu_flash_attention_qlens`, with lengths in lists, into a new tensor."""
    @overload
    def __call__(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        block_tables: Tensor,
        seqlen: Sequence[int],
        kv_seqlen: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        *,
        mask: Tensor | None = None,
        slopes: Tensor | None = None,
        mask_type: str | None = None,
    ) -> Tensor: ...
    @overload
    def __call__(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        block_tables: Tensor,
        seqlen: Sequence[int],
        kv_seqlen: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        *,
        mask: Tensor | None = None,
        slopes: Tensor | None = None,
        mask_type: str | None = None,
        output: Tensor,
    ) -> Tensor: ...
    def default(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        block_tables: Tensor,
        seqlen: Sequence[int],
        kv_seqlen: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        *,
        mask: Tensor | None = None,
        slopes: Tensor | None = None,
        mask_type: str | None = None,
    ) -> Tensor: ...
    def out(
        _,
        /,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        block_tables: Tensor,
        seqlen: Sequence[int],
        kv_seqlen: Sequence[int],
        q_headnum: int,
        qk_scale: float,
        kv_headnum: int,
        *,
        mask: Tensor | None = None,
        slopes: Tensor | None = None,
        mask_type: str | None = None,
        output: Tensor,
    ) -> Tensor: ...

npu_self_attention_prefix_encoder: _NpuSelfAttentionPrefixEncoder

def npu_sign_bits_pack(self: Tensor, size: int) -> Tensor:
    """Pack a vector's signs into `size` rows of bytes, lowest bit first, with 0 for negative."""

def npu_sign_bits_unpack(input: Tensor, size: int, dtype: torch.dtype | int) -> Tensor:
    """Unpack bytes into `size` rows of -1 and 1, lowest bit first."""

def npu_silu(self: Tensor) -> Tensor:
    """Return x * sigmoid(x)."""

def npu_silu_(self: Tensor) -> Tensor:
    """Replace x with x * sigmoid(x)."""

def npu_sim_exponential_(
    self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill `self` with draws from the exponential distribution of rate `lambd`."""

class _NpuSlice(Protocol):
    """A copy of the block of shape `size` that starts at `offsets`."""
    @overload
    def __call__(_, /, self: Tensor, offsets: Sequence[int], size: Sequence[int]) -> Tensor: ...
    @overload
    def __call__(
        _, /, self: Tensor, offsets: Sequence[int], size: Sequence[int], *, out: Tensor
    ) -> Tensor: ...
    def default(_, /, self: Tensor, offsets: Sequence[int], size: Sequence[int]) -> Tensor: ...
    def out(
        _, /, self: Tensor, offsets: Sequence[int], size: Sequence[int], *, out: Tensor
    ) -> Tensor: ...

npu_slice: _NpuSlice

def npu_softmax_cross_entropy_with_logits(self: Tensor, labels: Tensor) -> Tensor:
    """Return -sum(labels * log_softmax(self)) for each row. Only `self` gets a gradient."""

class _NpuSortV2(Protocol):
    """The values of `torch.sort`, without the indices."""
    @overload
    def __call__(_, /, self: Tensor, dim: int = -1, descending: bool = False) -> Tensor: ...
    @overload
    def __call__(
        _, /, self: Tensor, dim: int = -1, descending: bool = False, *, out: Tensor
    ) -> Tensor: ...
    def default(_, /, self: Tensor, dim: int = -1, descending: bool = False) -> Tensor: ...
    def out(
        _, /, self: Tensor, dim: int = -1, descending: bool = False, *, out: Tensor
    ) -> Tensor: ...

npu_sort_v2: _NpuSortV2

def npu_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    scale_value: float,
    *,
    block_table: Tensor | None = None,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = 9223372036854775807,
    next_tokens: int = 9223372036854775807,
    attention_mode: int = 0,
    return_softmax_lse: bool = False,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return softmax(scale_value * (query @ key.T + query_rope @ key_rope.T)) @ value, sparsely.

    `sparse_indices` lists, for each query and key head, the blocks of `sparse_block_size` keys that
    it sees. Negative entries and keys past the sequence's end are skipped, and in `sparse_mode` 3
    so are keys after the query. Lengths are running sums for a tensor in TND.

    With `return_softmax_lse`, the other two results are the softmax's maximum and sum, as
    [(batch,) key heads, queries, heads in a group]; without it they are empty.
    """

def npu_sparse_flash_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    d_out: Tensor,
    out: Tensor,
    softmax_max: Tensor,
    softmax_sum: Tensor,
    scale_value: float,
    sparse_block_size: int,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    layout: str | None = "BSND",
    sparse_mode: int | None = 3,
    pre_tokens: int | None = 9223372036854775807,
    next_tokens: int | None = 9223372036854775807,
    attention_mode: int | None = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_sparse_flash_attention` for query, key, value and the rotary parts."""

def npu_sparse_lightning_indexer_grad_kl_loss(
    query: Tensor,
    key: Tensor,
    query_index: Tensor,
    key_index: Tensor,
    weights: Tensor,
    sparse_indices: Tensor,
    softmax_max: Tensor,
    softmax_sum: Tensor,
    scale_value: float,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_klen: Sequence[int] | None = None,
    layout: str | None = "BSND",
    sparse_mode: int | None = 3,
    pre_tokens: int | None = 9223372036854775807,
    next_tokens: int | None = 9223372036854775807,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`npu_dense_lightning_indexer_grad_kl_loss` over each query's keys in `sparse_indices` only.

    Both distributions are normalized over those keys, leaving out -1 and keys after the query.
    """

def npu_stride_add(
    self: Tensor, other: Tensor, offset1: int | float, offset2: int | float, c1_len: int | float
) -> Tensor:
    """Add `c1_len` blocks of 16 channels of each input, from block `offset1` and `offset2` on.

    Channels past an input's last count as zeros.
    """

class _NpuStrideCopy(Protocol):
    """A contiguous copy of `self.as_strided(shape, stride, storage_offset)`."""
    @overload
    def __call__(
        _, /, self: Tensor, shape: Sequence[int], stride: Sequence[int], storage_offset: int | float
    ) -> Tensor: ...
    @overload
    def __call__(
        _,
        /,
        self: Tensor,
        shape: Sequence[int],
        stride: Sequence[int],
        storage_offset: int | float,
        *,
        out: Tensor,
    ) -> Tensor: ...
    def default(
        _, /, self: Tensor, shape: Sequence[int], stride: Sequence[int], storage_offset: int | float
    ) -> Tensor: ...
    def out(
        _,
        /,
        self: Tensor,
        shape: Sequence[int],
        stride: Sequence[int],
        storage_offset: int | float,
        *,
        out: Tensor,
    ) -> Tensor: ...

npu_stride_copy: _NpuStrideCopy

def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    """Split `self` into halves a and b along `dim`, and return a * sigmoid(a) * b."""

def npu_swiglu_backward(grad_output: Tensor, self: Tensor, dim: int = -1) -> Tensor:
    """The gradient of `npu_swiglu` with respect to `self`."""

def npu_swiglu_group_quant(
    x: Tensor,
    *,
    weight: Tensor | None = None,
    group_index: Tensor | None = None,
    scale: Tensor | None = None,
    dst_type: torch.dtype | int = 291,
    quant_mode: int = 0,
    block_size: int = 0,
    round_scale: bool = False,
    clamp_limit: float = -1.0,
    dst_type_max: float = 15.0,
    output_origin: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return y = silu(a) * b * weight[row] in HiFloat8, with a scale for each group of rows.

    a and b are the halves of `x`. A positive `clamp_limit` bounds a from above, and b on both
    sides. `group_index` holds the groups' sizes, and a scale is max|y| / dst_type_max. With
    `output_origin`, the third result is y itself.
    """

def npu_swiglu_group_quant_backward(
    grad_y: Tensor,
    x: Tensor,
    *,
    weight: Tensor | None = None,
    y_origin: Tensor | None = None,
    group_index: Tensor | None = None,
    clamp_limit: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The gradient of `npu_swiglu_group_quant`'s y for `x`, and each row's sum(grad_y * y_origin).

    The latter has the shape of `weight`, or is empty. Rows past the last group get zeros.
    """

def npu_swiglu_mx_quant(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    activate_dim: int = -1,
    activate_left: bool = False,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
    group_mode: int = 0,
    axis: int = -1,
    dst_type: torch.dtype | int = 296,
    round_mode: str = "rint",
    scale_alg: int = 0,
    max_dtype_value: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`npu_dynamic_mx_quant` of the activation of `npu_dequant_swiglu_quant`, in x's dtype.

    `swiglu_mode=3` gives min(silu(g), clamp_limit) * v, with |v| <= clamp_limit. `group_index`
    holds the sizes of groups of rows, and rows past the last group come out as zeros.
    """

def npu_swiglu_mx_quant_with_dual_axis(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    activate_left: bool = True,
    round_mode: str = "rint",
    scale_alg: int = 1,
    dst_type: torch.dtype | int = 24,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`npu_dynamic_mx_quant_with_dual_axis` of SwiGLU's result, in x's dtype.

    With `group_index`, the ends of groups of rows, the second axis is quantized as by
    `npu_grouped_dynamic_mx_quant`. Rows past the last group come out as zeros.
    """

def npu_swiglu_quant(
    x: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    offsets: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    group_list_type: int = 0,
    dst_type: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor]:
    """Quantize z = silu(gate) * value * smooth_scales to int8, or to int4 with two in an int8.

    The gate is the left half of the last dimension if `activate_left`, or else the right.
    `quant_mode` 0 returns round(z + offsets) and zeros. Mode 1 returns round(z * s) and
    s = 127 / max|z| (7 for int4), which is the reciprocal of other operators' scales.

    `group_index` holds the ends of groups of rows, or their sizes if `group_list_type` is 1, and
    then the parameters have a row for each group. Rows past the last group come out as zeros.
    """

def npu_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    """Replace with -inf the logits of each row that top-k and then top-p filtering drop.

    Top-k drops what is below the row's k-th largest value, so ties with it stay. Top-p then drops
    the least likely tokens while their probabilities add up to at most 1 - p, but never all.
    """

def npu_top_k_top_p_sample(
    logits: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    q: Tensor | None = None,
    eps: float | None = 1e-08,
    is_need_logits: bool | None = False,
    top_k_guess: int | None = 32,
    min_ps: Tensor | None = None,
    ks_max: int | None = 1024,
    input_is_logits: bool | None = True,
    post_sample: str | None = "qSample",
    generator: Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """Filter each row by top-k, top-p and min-p, and return a token and the filtered rows.

    A row skips top-k if its k is outside [1, ks_max], and top-p if p >= 1. Min-p drops tokens less
    likely than min_p times the best. The best token always stays.

    "qSample" picks the largest probability / (|q| + eps), where the i-th column of `q` belongs to
    the i-th token left: in order of probability, unless the row skipped top-k and top-p.
    "multiNomial" draws from `generator`. "None", or "qSample" without `q`, picks the best token.

    The filtered rows hold -inf for dropped logits, or 0 if the input is probabilities. They are
    only meaningful with `is_need_logits`.
    """

def npu_trans_quant_param(
    scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0
) -> Tensor:
    """Pack a float32 scale and an offset into the int64 that `npu_quant_matmul` takes.

    Bits 13 to 31 hold the scale's top 19 bits, cut off (`round_mode` 0) or rounded (1). Bits 37 to
    45 hold the offset, rounded and clamped to [-256, 255]. Bit 46 is set.
    """

class _NpuTranspose(Protocol):
    """A contiguous copy of `self.permute(perm)`."""
    @overload
    def __call__(
        _, /, self: Tensor, perm: Sequence[int], require_contiguous: bool = True
    ) -> Tensor: ...
    @overload
    def __call__(
        _, /, self: Tensor, perm: Sequence[int], require_contiguous: bool = True, *, out: Tensor
    ) -> Tensor: ...
    def default(
        _, /, self: Tensor, perm: Sequence[int], require_contiguous: bool = True
    ) -> Tensor: ...
    def out(
        _, /, self: Tensor, perm: Sequence[int], require_contiguous: bool = True, *, out: Tensor
    ) -> Tensor: ...

npu_transpose: _NpuTranspose

def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
) -> Tensor:
    """Return (input.permute(perm_x1) @ weight.permute(perm_x2)).permute(1, 0, 2), as (M, B, N).

    A `scale` of B * N values multiplies it and gives int8 of shape (M, 1, B * N). A
    `batch_split_factor` f gives (f, M, B * N / f).
    """

def npu_transpose_quant_batchmatmul(
    x1: Tensor,
    x2: Tensor,
    dtype: torch.dtype | int,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """`npu_transpose_batchmatmul` for 8-bit floats: (M, B, K) times (B, K, N) gives (M, B, N).

    A scale is a vector for the rows or columns, or has four dimensions and holds MX exponents,
    which are permuted with their operand.
    """

def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """Return y = x @ ((weight + antiquant_offset) * antiquant_scale) + bias.

    The weight is int8, float8, what `weight_dtype` names, or from `npu_convert_weight_to_int4pack`,
    and is dequantized in x's dtype. Its parameters hold one value, one for each column, or a row
    for each `antiquant_group_size` rows. A uint8 scale holds E8M0 exponents.

    With a `quant_scale`, the result is y * quant_scale + quant_offset, rounded to int8.
    """

def npu_yolo_boxes_encode(
    self: Tensor, gt_bboxes: Tensor, stride: Tensor, performance_mode: bool = False
) -> Tensor:
    """YOLO's targets: the centre's place within the anchor's cell, and the log of the growth.

    The place, (centre - anchor's centre) / stride + 0.5, and the growth stay above 1e-6, and the
    place below 1 - 1e-6.
    """

def one_(self: Tensor) -> Tensor:
    """Fill `self` with ones."""

def scatter_update(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Like `scatter_update_`, but into a copy of `self`."""

def scatter_update_(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Write `updates[b]` into `self[b]` in place, starting at `indices[b]` along `axis`.

    With two columns, `indices[b]` is the batch entry to write to, and then the start.
    """
