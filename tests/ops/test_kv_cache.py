"""The cache operators, against loops over tokens and PyTorch's own layers."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.moe_support import on_npu
from tests.support import cpu_backing_only, move, needs_torch


def with_rows(cache, slots, rows):
    result = cache.flatten(0, 1).clone()
    for slot, row in zip(slots, rows, strict=True):
        if slot >= 0:
            result[slot] = row
    return result.view_as(cache)


def in_strips(cache, strip=16):
    return cache.flatten(2).unflatten(2, (-1, strip)).transpose(1, 2).contiguous()


def rotated(x, angles):
    """Neighbours as complex numbers, turned, with the real parts first."""
    turned = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous()) * (1j * angles).exp()
    return torch.cat([turned.real, turned.imag], -1)


def cos_and_sin(angles):
    return torch.cat([angles.cos()] * 2, -1), torch.cat([angles.sin()] * 2, -1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn, torch.int8], ids=str)
@pytest.mark.parametrize("slots", [[5, 0, 2], [-1, 0, -1], [-1, 4, 1], [-1, -1, -1]])
def test_scatter(dtype, slots):
    key, cache = (torch.randn(*shape, 2, 16).mul(9).to(dtype) for shape in ([3], [2, 3]))
    expected, mapping = with_rows(cache, slots, key), torch.tensor(slots).npu()
    for mode, layout in (("Norm", torch.clone), ("PA_NZ", in_strips)):
        caches = [layout(cache).npu() for _ in range(2)]
        torch_npu.npu_scatter_pa_kv_cache(key.npu(), key.npu(), *caches, mapping, cache_mode=mode)
        assert_close(move(caches, "cpu"), [layout(expected)] * 2)
    cache = cache.npu()
    assert torch_npu.npu_scatter_pa_cache(key.npu(), mapping, key_cache=cache) is cache
    assert_close(cache.cpu(), expected)


@pytest.mark.parametrize("layout", [torch.clone, in_strips])
@pytest.mark.parametrize(("lengths", "is_cumsum"), [([4, 0, 2], False), ([0, 4, 4, 6], True)])
def test_gather(layout, lengths, is_cumsum):
    cache, table = torch.randn(4, 3, 2, 16), torch.tensor([[3, 0], [-1, -1], [99, 1]])
    key, value = torch.ones(7, 2, 16).npu(), torch.ones(7, 2, 16).npu()
    inputs = move((layout(cache), layout(-cache), table, torch.tensor(lengths)), "npu")
    offsets = torch.tensor([0, 0, 3]).npu()
    torch_npu.npu_gather_pa_kv_cache(
        *inputs, key, value, seq_offset=offsets, is_seq_lens_cumsum=is_cumsum
    )
    expected, rest = torch.cat([cache[3], cache[0, :1], cache[1, :2]]), torch.ones(1, 2, 16)
    assert_close(key.cpu(), torch.cat([expected, rest]))
    assert_close(value.cpu(), torch.cat([-expected, rest]))


def test_quant_scatter():
    cache, updates = torch.zeros(2, 4, 2, dtype=torch.int8), torch.tensor([[[1.0, 99]], [[-2, 3]]])
    scales, zero_points = torch.tensor([0.1, 0.5]), torch.tensor([1, 0], dtype=torch.int32)
    expected = cache.clone()
    expected[0, 3], expected[1, 1] = torch.tensor([11, 127]), torch.tensor([-19, 6])
    cache, *rest = move((cache, torch.tensor([3, 1]), updates, scales, zero_points), "npu")
    assert_close(torch_npu.npu_quant_scatter(cache, *rest).cpu(), expected)
    assert not cache.any()
    pairs = torch.tensor([[1, 3], [0, 1]]).npu()
    assert torch_npu.npu_quant_scatter_(cache, pairs, *rest[1:]) is cache
    assert_close(cache.cpu(), expected.flip(0))


@pytest.mark.parametrize(
    ("mode", "index", "slots"),
    [
        ("Norm", [[1, 2, -1], [3, 0, 1]], [1, 2, -1, 7, 4, 5]),
        ("PA", [7, -1, 0, 2, 3, 5], [7, -1, 0, 2, 3, 5]),
        ("PA_NZ", [7, -1, 0, 2, 3, 5], [7, -1, 0, 2, 3, 5]),
        ("PA_BLK_BNSD", [4, 0], [4, 5, 6, 0, 1, 2]),
        ("PA_BLK_NZ", [-1, 4], [-1, -1, -1, 4, 5, 6]),
    ],
)
def test_kv_rmsnorm_rope_cache(mode, index, slots):
    kv, gamma, angles = torch.randn(2, 1, 3, 48), torch.randn(32), torch.randn(2, 1, 3, 8)
    expected = rotated(kv[..., 32:], angles), F.rms_norm(kv[..., :32], [32], gamma, 1e-5)

    def laid_out(cache):
        if mode == "Norm":
            return cache.transpose(1, 2)
        return in_strips(cache).view_as(cache) if mode.endswith("NZ") else cache

    old = torch.randn(2, 4, 1, 16), torch.randn(2, 4, 1, 32)
    caches = [laid_out(cache).npu() for cache in old]
    inputs = move((kv, gamma, *cos_and_sin(angles), torch.tensor(index)), "npu")
    results = torch_npu.npu_kv_rmsnorm_rope_cache(*inputs, *caches, cache_mode=mode)
    assert results[0] is caches[0] and results[1] is caches[1]
    assert_close(move(results[2:], "cpu"), expected)
    for cache, before, rows in zip(caches, old, expected, strict=True):
        assert_close(cache.cpu(), laid_out(with_rows(before, slots, rows.flatten(0, 2))))


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        pytest.param(torch.inference_mode, marks=needs_torch("2.9", "its tracer refuses this")),
    ],
)
def test_compiled_code_keeps_a_write_that_the_schema_leaves_out(mode):
    def write(*arguments):
        torch_npu.npu_kv_rmsnorm_rope_cache(*arguments, cache_mode="PA")

    ones, index = torch.ones(1, 1, 1, 2).npu(), torch.tensor([1]).npu()
    caches = [torch.zeros(1, 2, 1, 2).npu() for _ in range(2)]
    with mode():
        compiled = torch.compile(write, backend="aot_eager", fullgraph=True)
        compiled(ones.repeat(1, 1, 1, 2), ones.flatten(), ones, 0 * ones, index, *caches)
    for cache in caches:
        assert_close(cache.cpu().flatten(), torch.tensor([0.0, 0, 1, 1]))


class Prolog:
    """Four tokens, two heads of 3 + 16 values, and a latent of 32."""

    def __init__(self):
        shapes = (4, 64), (64, 32), (32, 38), (2, 3, 32), (64, 48), (32,), (32,)
        self.operands = [torch.randn(shape) * shape[0] ** -0.5 for shape in shapes]
        self.angles = torch.randn(4, 8)
        x, down, up, absorbed, down_kv, gamma_q, gamma_kv = self.operands
        self.c = F.rms_norm(x @ down, [32], gamma_q, 1e-5)
        heads, keys = (self.c @ up).view(4, 2, 19), x @ down_kv
        self.query = (heads[..., None, :3] @ absorbed)[..., 0, :]
        self.query_rope = rotated(heads[..., 3:], self.angles[:, None])
        self.latent = F.rms_norm(keys[:, :32], [32], gamma_kv, 1e-5)
        self.key_rope = rotated(keys[:, 32:], self.angles)
        self.caches = torch.randn(4, 2, 1, 32), torch.randn(4, 2, 1, 16)

    def inputs(self):
        return *self.operands, *reversed(cos_and_sin(self.angles))

    def caches_with(self, slots):
        rows = self.latent, self.key_rope
        return tuple(with_rows(c, slots, r) for c, r in zip(self.caches, rows, strict=True))


@pytest.mark.parametrize("name", ["npu_mla_prolog", "npu_mla_prolog_v2"])
def test_early_mla_prologs(name):
    case, slots = Prolog(), [6, -1, 1, 2]
    results = on_npu(name, *case.inputs(), torch.tensor(slots), *case.caches)
    assert_close(results[:4], (case.query, case.query_rope, *case.caches_with(slots)))


def test_mla_prolog_by_blocks():
    case = Prolog()
    options = {"cache_index": torch.tensor([3, 0, 2]), "actual_seq_len": torch.tensor([3, 4])}
    options |= {"cache_mode": "PA_BLK_BSND", "query_norm_flag": True}
    query, _, _, c, _, *caches = on_npu(
        "npu_mla_prolog_v3_functional", *case.inputs(), *case.caches, **options
    )
    assert_close((query, c, *caches), (case.query, case.c, *case.caches_with([6, 7, 0, 4])))


@pytest.mark.parametrize(("mode", "error"), [(2, 0.03), (3, 0.12)], ids=["int8", "mxfp8"])
def test_quantized_mla_prolog_is_close_to_the_float_one(mode, error):
    case, scales = Prolog(), {}
    dtype = torch.int8 if mode == 2 else torch.float8_e4m3fn
    for position, name in ((0, "x"), (1, "w_dq"), (2, "w_uq_qr"), (4, "w_dkv_kr")):
        operand = case.operands[position]
        if mode == 2:
            scale = operand.abs().amax(0 if position else 1, keepdim=True) / 127
            case.operands[position] = (operand / scale).round().to(dtype)
        else:
            rows, depth = operand.T.shape if position else operand.shape
            scale = torch.full((rows, depth // 32), 1 / 64).to(torch.float8_e8m0fnu)
            case.operands[position] = (operand * 64).to(dtype)
        scales[f"dequant_scale_{name}"] = scale
    modes = {"weight_quant_mode": mode, "kv_cache_quant_mode": 1, "query_quant_mode": 1}
    caches = torch.zeros(4, 1, 32).to(dtype), torch.zeros(4, 1, 16)
    options = {"cache_mode": "TND", "quant_scale_ckv": torch.tensor([100.0]), **scales, **modes}
    query, query_rope, scale, _, _, latent, key_rope = on_npu(
        "npu_mla_prolog_v3_functional", *case.inputs(), *caches, **options
    )
    for got, wanted in (
        (query.float() * scale, case.query),
        (query_rope * scale / 100, case.query_rope),
        (latent.float()[:, 0] / 100, case.latent),
        (key_rope[:, 0], case.key_rope),
    ):
        assert (got - wanted).norm() < error * wanted.norm()


@cpu_backing_only
@pytest.mark.parametrize("slot", [8, -2])
def test_a_bad_slot_is_refused_before_anything_is_written(slot):
    case, slots = Prolog(), torch.tensor([0, 1, 2, slot]).npu()
    caches, key = move(case.caches, "npu"), torch.ones(4, 1, 32).npu()
    with pytest.raises(RuntimeError, match=r"slot_mapping must hold values in \[-1, 8\)"):
        torch_npu.npu_scatter_pa_kv_cache(key, key[..., :16], *caches, slots, cache_mode="Norm")
    with pytest.raises(RuntimeError, match="cache_index must hold values"):
        torch_npu.npu_mla_prolog_v3(*move(case.inputs(), "npu"), *caches, cache_index=slots)
    kv, ones = torch.ones(4, 1, 1, 48).npu(), torch.ones(1, 1, 1, 16).npu()
    with pytest.raises(RuntimeError, match="index must hold values"):
        torch_npu.npu_kv_rmsnorm_rope_cache(
            kv, key[0, 0], ones, ones, slots, *caches[::-1], cache_mode="PA"
        )
    assert_close(move(caches, "cpu"), case.caches)


@cpu_backing_only
def test_other_refusals():
    cache, key, one = torch.ones(2, 2, 1, 4), torch.ones(3, 1, 4), torch.tensor([1])
    with pytest.raises(RuntimeError, match=r"block_tables must hold values in \[0, 2\)"):
        on_npu("npu_gather_pa_kv_cache", cache, cache, torch.tensor([[0, 2]]), 3 * one, key, key)
    with pytest.raises(RuntimeError, match="reach outside block_tables"):
        on_npu("npu_gather_pa_kv_cache", cache, cache, one[None], 3 * one, key, key)
    with pytest.raises(RuntimeError, match=r"key_cache must be \[blocks, strips"):
        on_npu("npu_scatter_pa_kv_cache", key, key, cache, cache, torch.arange(3))
    with pytest.raises(RuntimeError, match=r"indices must hold values in \[0, 1\)"):
        on_npu("npu_quant_scatter", key.char(), one, key[:1], key[0])


@pytest.mark.parametrize("alpha", [1.0, 0.5])
def test_mla_prolog_packs_clipped_tiles_with_their_scales(alpha):
    case, slots = Prolog(), [6, 3, 1, 2]
    cache = torch.zeros(4, 2, 1, 32 + 16 * 4 + 4 * 4, dtype=torch.int8)
    modes = {"kv_cache_quant_mode": 3, "ckvkr_repo_mode": 1, "quant_scale_repo_mode": 1}
    options = {"cache_index": torch.tensor(slots), "k_nope_clip_alpha": torch.tensor([alpha])}
    query, *_, cache, _ = on_npu(
        "npu_mla_prolog_v3_functional",
        *case.inputs(),
        cache,
        torch.empty(0),
        tile_size=8,
        **modes,
        **options,
    )
    codes, rope, scales = (part.clone() for part in cache.view(8, -1)[slots].split([32, 64, 16], 1))
    tiles = case.latent.view(4, 4, 8)
    limit = alpha * tiles.abs().amax(-1, keepdim=True)
    assert_close((query, rope.view(torch.float32)), (case.query, case.key_rope))
    assert_close(scales.view(torch.float32), limit[..., 0] / 127)
    assert (codes.view(4, 4, 8) - (127 * tiles / limit).clamp(-127, 127)).abs().max() < 0.501
