"""Calls of the size that a decoding step makes. The benchmark of host time uses them too."""

import functools

import torch

import torch_npu
from tests.cuda_host.samples import empty
from torch_npu._ops import OPERATORS


def one_launch_calls():
    """Functions without arguments, by the name of the operator that they call."""
    x, residual, gamma, beta = empty(8, 4096), empty(8, 4096), empty(4096), empty(4096)
    query, key, value = empty(8, 48, 128).split([32, 8, 8], 1)
    cos, sin, angles = empty(8, 1, 128), empty(8, 1, 128), empty(4096, 128)
    caches, slots = (empty(64, 128, 8, 128), empty(64, 128, 8, 128)), empty(8, dtype=torch.int32)
    scale, offset = empty(4096), empty(4096, dtype=torch.int8)
    by_sequence, token = empty(8, 8, 1024, 128), empty(8, 8, 1, 128)
    flat = query.flatten(1), key.flatten(1)
    positional = {
        "npu_rms_norm npu_gemma_rms_norm": (x, gamma),
        """npu_add_rms_norm npu_add_rms_norm_cast npu_add_rms_norm_v2
        npu_add_rms_norm_v2_functional npu_add_rms_norm_dynamic_quant""": (x, residual, gamma),
        "npu_rms_norm_quant": (x, gamma, beta, scale, offset),
        "npu_rms_norm_quant_v2": (x, gamma, scale),
        "npu_add_rms_norm_quant": (x, residual, gamma, scale, offset),
        "npu_layer_norm_eval": (x, [4096], gamma, beta),
        "npu_add_layer_norm npu_deep_norm": (x, residual, gamma, beta),
        """fast_gelu npu_fast_gelu npu_gelu npu_silu npu_silu_ npu_mish npu_swiglu npu_gelu_mul
        npu_geglu npu_clipped_swiglu npu_dynamic_quant npu_gelu_quant""": (x,),
        "npu_group_norm_swish": (x, 32, gamma, beta),
        "npu_group_norm_silu": (x, gamma, beta, 32),
        "npu_rotary_mul npu_interleave_rope": (query[None], cos[None], sin[None]),
        "npu_apply_rotary_pos_emb": (query, key, cos, sin, "TND"),
        "_npu_rotary_embedding": (slots, *flat, 128, angles, True),
        "npu_mrope": (slots, *flat, angles, 128),
        "_npu_reshape_and_cache": (key, value, *caches, slots),
        "_npu_reshape_and_cache_siso": (key, caches[0], slots),
        "scatter_update_": (by_sequence, slots, token, -2),
        "npu_quant_scatter_": (by_sequence.to(torch.int8), slots, token, empty(128)),
        "npu_scatter_nd_update_": (caches[0], empty(8, 2, dtype=torch.int32), empty(8, 8, 128)),
    }
    calls = {name: (args, {}) for names, args in positional.items() for name in names.split()}
    calls["npu_scatter_pa_kv_cache"] = (key, value, *caches, slots), {"cache_mode": "Norm"}
    calls["npu_scatter_pa_cache.value"] = (key, slots), {"key_cache": caches[0]}
    latent = empty(8, 1, 1, 576), empty(512), *empty(2, 8, 1, 1, 64), slots.long()
    latent += empty(64, 128, 1, 64), empty(64, 128, 1, 512)
    for name in ("npu_kv_rmsnorm_rope_cache", "npu_kv_rmsnorm_rope_cache_v2"):
        calls[name] = latent, {"cache_mode": "PA"}
    experts = {"group_index": empty(16, dtype=torch.int64), "quant_mode": 1}
    calls["npu_swiglu_quant"] = (x,), experts
    scales = {"weight_scale": empty(16, 4096).float(), "activation_scale": empty(8).float()}
    calls["npu_dequant_swiglu_quant"] = (x.int(),), {**scales, **experts}
    recurrent = *empty(2, 8, 16, 128), empty(8, 32, 128), empty(64, 32, 128, 128)
    places = {"actual_seq_lengths": slots, "ssm_state_indices": slots.clone()}
    gates = {"beta": empty(8, 32), "g": empty(8, 32).float(), "scale": 0.1}
    calls["npu_recurrent_gated_delta_rule"] = recurrent, {**places, **gates}
    return {
        name: functools.partial(getattr(torch_npu, OPERATORS[name].base_name), *args, **kwargs)
        for name, (args, kwargs) in calls.items()
    }
