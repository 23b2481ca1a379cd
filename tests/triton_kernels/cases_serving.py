"""Each branch of the kernels that a decoding step calls: norms, gates, rotary and cache writes."""

import torch

from torch_npu._ops import OPERATORS
from torch_npu._ops._core.samples import Sample

#: Their own samples are within the kernels' reach.
WHOLLY = """
    npu_gelu npu_gelu_mul npu_geglu npu_silu npu_silu_ npu_mish npu_gemma_rms_norm
    npu_add_rms_norm_cast npu_add_rms_norm_v2_functional npu_add_rms_norm_v2 npu_layer_norm_eval
    npu_add_layer_norm npu_deep_norm npu_interleave_rope _npu_rotary_embedding
    _npu_reshape_and_cache _npu_reshape_and_cache_siso npu_scatter_pa_kv_cache
    npu_scatter_pa_cache.value scatter_update_ npu_scatter_nd_update_ npu_quant_scatter_
    npu_recurrent_gated_delta_rule
"""


def cases(make):
    for name in WHOLLY.split():
        for sample in OPERATORS[name].sample_source(make):
            yield name, sample
    for name in ("npu_gelu", "npu_mish", "npu_gelu_mul"):
        yield name, Sample(make(3, 1400, std=20))
    yield "npu_gemma_rms_norm", Sample(make(2, 8200), make(8200))
    yield "npu_add_rms_norm_cast", Sample(make(2, 8200), make(2, 8200), make(8200))

    query, key, _ = make(2, 19, 12, 72).split([8, 2, 2], 2)
    for width, mode in [(72, "half"), (24, "interleave")]:
        tables = make(1, 19, 1, width), make(1, 19, 1, width)
        yield "npu_apply_rotary_pos_emb", Sample(query, key, *tables, "BSND", mode)
    tables = make(19, 1, 72), make(19, 1, 72)
    yield "npu_apply_rotary_pos_emb", Sample(query[0], key[0], *tables, "TND")

    cache, positions = make(50, 72), make.integers(3, 19, high=50)
    yield "_npu_rotary_embedding", Sample(positions[:2], query, key, 72, cache, True)
    flat = query[0].flatten(1), key[0].flatten(1)
    yield "npu_mrope", Sample(positions[0], *flat, cache, 72, rotary_mode="interleave")
    yield "npu_mrope", Sample(positions, *flat, cache, 72, mrope_section=[20, 6, 10])
    yield "npu_mrope", Sample(positions[:2], *flat, cache, 72, mrope_section=[20, 16])

    key, value = make(4, 5, 400).split([3, 2], 1)
    slots = make.exactly([7, -3, 0, 4], torch.int64)
    yield (
        "_npu_reshape_and_cache",
        Sample(key, value, make(3, 3, 3, 400), make(3, 50, 3, 16), slots),
    )

    yield "npu_clipped_swiglu", Sample(make(5, 6, 70, std=5))
    yield "npu_clipped_swiglu", Sample(make(5, 6, 70, std=5), dim=1, interleaved=False, limit=2.0)

    x, residual, gamma, beta = make(5, 37), make(5, 37), make(37, std=9), make(37)
    scale, offset = make.uniform(37, low=0.1), make.integers(1, high=5, dtype=torch.int8)
    yield "npu_rms_norm_quant", Sample(x, gamma, beta, scale[:1], offset)
    yield "npu_rms_norm_quant_v2", Sample(x, gamma, scale, div_mode=False)
    yield "npu_add_rms_norm_quant", Sample(x, residual, gamma, scale, beta, beta)
    yield "npu_add_rms_norm_dynamic_quant", Sample(x, residual, gamma)
    yield (
        "npu_add_rms_norm_dynamic_quant",
        Sample(x, residual, gamma, smooth_scale1=scale, beta=beta),
    )

    inputs = make(2, 2, 3, 72), make(48), make(2, 1, 3, 24), make(1, 1, 3, 24)
    for mode, index, leading in [
        ("Norm", [[0, 1, -1], [3, 2, 0]], (2, 2, 4)),
        ("PA", [7, 0, -1, 3, 4, 8], (3, 3, 2)),
        ("PA_NZ", [7, 0, -1, 3, 4, 8], (3, 3, 2)),
    ]:
        rest = make.exactly(index, torch.int64), make(*leading, 24), make(*leading, 48)
        yield "npu_kv_rmsnorm_rope_cache_v2", Sample(*inputs, *rest, cache_mode=mode)

    updates = make(2, 7, 3, 50).transpose(1, 2)
    yield "scatter_update_", Sample(make(3, 3, 9, 50), make.exactly([2, 0]), updates, 2)
    places = make.permutation(12, torch.int64)[:8].view(2, 4, 1)
    yield "npu_scatter_nd_update_", Sample(make(12, 3, 50), places, make(2, 4, 3, 50))

    tokens = make(3, 1, 130, std=0.1), make(3, 1, 130, std=0.1), make(3, 2, 19)
    places = {"actual_seq_lengths": make.exactly([1, 2]), "ssm_state_indices": make.permutation(3)}
    state = make(4, 2, 130, 19, dtype=torch.float32).mT
    yield "npu_recurrent_gated_delta_rule", Sample(*tokens, state, scale=0.5, **places)

    yield from swiglu_quant_cases(make)


def swiglu_quant_cases(make):
    def scales(*shape):
        return make.uniform(*shape, low=0.1, dtype=torch.float32)

    x, sums = make(6, 74, std=3), make.integers(6, 74, low=-20, high=20)
    sizes = {"group_index": make.exactly([2, 0, 3], torch.int64)}  # and a row that is in none
    by_group = {"weight_scale": scales(3, 74), "activation_scale": scales(6), **sizes}
    for first, options in [
        (x, {"quant_mode": 1, "activate_left": True}),
        (x, {"quant_scale": scales(1), "quant_offset": scales(1, 37), "swiglu_mode": 2}),
        (sums, {**by_group, "quant_scale": scales(3, 37), "quant_mode": 1}),
        (sums, {**by_group, "bias": make(3, 74), "quant_scale": scales(3), "swiglu_mode": 1}),
        (sums, {"weight_scale": scales(74), "bias": sums[0].clone(), "quant_mode": 1}),
    ]:
        yield "npu_dequant_swiglu_quant", Sample(first, **options)
    for options in [
        {"quant_mode": 1, "activate_left": True},
        {"smooth_scales": scales(2, 37), "group_index": make.exactly([1, 5]), "quant_mode": 1},
        {"smooth_scales": scales(37), "offsets": scales(3), "group_list_type": 1, **sizes},
    ]:
        yield "npu_swiglu_quant", Sample(x, **options)
