"""The scales, formats and settings of the cache writers, against the manual's formulas."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.quantized import call, from_hifloat8, hifloat8, nearly_equal
from tests.ops.test_kv_cache import cos_and_sin, in_strips, rotated, with_rows
from tests.support import move

V1, V2, V3 = "npu_mla_prolog", "npu_mla_prolog_v2", "npu_mla_prolog_v3"
FUNCTIONAL = f"{V3}_functional"
SLOTS = [6, 3, 1, 2]
SHAPES = {"x": (4, 64), "w_dq": (64, 32), "w_uq_qr": (32, 38), "w_dkv_kr": (64, 48)}


def versions(*names):
    return pytest.mark.parametrize("name", names)


class Prolog:
    """Four tokens, two heads of 3 + 16 values, and a latent of 32."""

    def __init__(self):
        self.values = {of: torch.randn(shape) / shape[0] ** 0.5 for of, shape in SHAPES.items()}
        self.given, self.options = dict(self.values), {}
        self.absorbed, self.gammas = torch.randn(2, 3, 32), 1 + torch.rand(2, 32)
        self.angles = torch.randn(4, 8)

    def quantize(self, *operands, make=lambda *shape: [torch.randint(-9, 9, shape).char()] * 2):
        for of in operands:
            rows, columns = SHAPES[of]
            scale = (1 + torch.rand((rows, 1) if of == "x" else (1, columns))) / 20
            self.given[of], values = make(rows, columns)
            self.values[of], self.options[f"dequant_scale_{of}"] = values * scale, scale

    def compressed(self, epsilon=1e-5):
        return F.rms_norm(self.values["x"] @ self.values["w_dq"], [32], self.gammas[0], epsilon)

    def queries(self, c):
        heads = (c @ self.values["w_uq_qr"]).view(4, 2, 19)
        query = torch.einsum("thd,hdr->thr", heads[..., :3], self.absorbed)
        return query, rotated(heads[..., 3:], self.angles[:, None])

    def keys(self, epsilon=1e-5):
        latent, rope = (self.values["x"] @ self.values["w_dkv_kr"]).split([32, 16], 1)
        return F.rms_norm(latent, [32], self.gammas[1], epsilon), rotated(rope, self.angles)

    def run(self, name, caches, modes=(0, 0, 0), index=SLOTS, **options):
        """The results and the written caches. The early versions work `modes` out themselves."""
        x, down, up, down_kv = self.given.values()
        inputs = [
            x,
            down,
            up,
            self.absorbed,
            down_kv,
            *self.gammas,
            *cos_and_sin(self.angles)[::-1],
        ]
        if name in (V1, V2):
            inputs.append(torch.tensor(index))
        else:
            kinds = [f"{kind}_quant_mode" for kind in ("weight", "kv_cache", "query")]
            options |= dict(zip(kinds, modes, strict=True), cache_index=torch.tensor(index))
        inputs, caches, options = move((inputs, caches, self.options | options), "npu")
        results = getattr(torch_npu, name)(*inputs, *caches, **options)
        return move((results, results[-2:] if name == FUNCTIONAL else caches), "cpu")


def empty_caches(*dtypes):
    return [torch.zeros(4, 2, 1, n, dtype=d) for n, d in zip((32, 16), dtypes, strict=True)]


def rows_of(cache):
    return cache.view(8, -1)[SLOTS]


def as_int8(x):
    """`x` after a round trip through int8, with a scale for each row."""
    step = x.abs().amax(-1, keepdim=True) / 127
    return (x / step).round() * step


@versions(V1, V2, V3, FUNCTIONAL)
def test_prolog_epsilons_and_a_cache_in_strips(name):
    case, old = Prolog(), empty_caches(torch.float32, torch.float32)
    options = {"rmsnorm_epsilon_cq": 0.5, "rmsnorm_epsilon_ckv": 2.0, "cache_mode": "PA_NZ"}
    results, caches = case.run(name, old, **options)
    assert_close(results[:2], case.queries(case.compressed(0.5)))
    for cache, before, rows in zip(caches, old, case.keys(2.0), strict=True):
        assert_close(cache, in_strips(with_rows(before, SLOTS, rows)).view_as(cache))


@versions(V3, FUNCTIONAL)
def test_prolog_corrections_with_a_block_for_each_sequence(name):
    case, old = Prolog(), empty_caches(torch.float32, torch.float32)
    options = {"cache_mode": "PA_BLK_BSND", "actual_seq_len": torch.tensor([1, 4])}
    options |= {"qc_qr_scale": 3.0, "kc_scale": 0.25, "query_norm_flag": True}
    (query, query_rope, _, c, *_), caches = case.run(name, old, index=[3, 0, 2], **options)
    assert_close((c, query, query_rope), (3 * case.compressed(), *case.queries(c)))
    latent, rope = case.keys()
    for cache, before, rows in zip(caches, old, (latent / 4, rope), strict=True):
        assert_close(cache, with_rows(before, [6, 0, 1, 4], rows))


@versions(V1, V2, V3, FUNCTIONAL)
def test_prolog_with_an_int8_up_projection_and_int8_caches(name):
    case, smooth, scales = Prolog(), torch.rand(1, 32), (9 * torch.rand(1, 48)).split([32, 16], 1)
    case.quantize("w_uq_qr")
    options = dict(zip(("quant_scale_ckv", "quant_scale_ckr"), scales, strict=True))
    old = empty_caches(torch.int8, torch.int8)
    results, caches = case.run(name, old, (1, 2, 0), smooth_scales_cq=smooth, **options)
    assert_close(results[:2], case.queries(as_int8(case.compressed() * smooth)))
    for cache, rows, scale in zip(caches, case.keys(), scales, strict=True):
        assert nearly_equal(rows_of(cache), rows * scale)


@versions(V2, V3)
def test_prolog_with_int8_operands(name):
    case = Prolog()
    case.quantize(*SHAPES)
    results, caches = case.run(name, empty_caches(torch.float32, torch.float32), (2, 0, 0))
    assert_close(results[:2], case.queries(as_int8(case.compressed())), rtol=1e-4, atol=1e-4)
    assert_close(tuple(map(rows_of, caches)), case.keys())


@versions(V3, FUNCTIONAL)
def test_prolog_in_hifloat8(name):
    case = Prolog()
    case.quantize(*SHAPES, make=hifloat8)
    operands = "token_x", "weight_dq", "weight_uq_qr", "weight_dkv_kr", "kv_cache"
    options = {f"{operand}_dtype": torch_npu.hifloat8 for operand in operands}
    old = empty_caches(torch.uint8, torch.float32)
    results, caches = case.run(name, old, (5, 1, 1), quant_scale_ckv=torch.tensor([2.0]), **options)
    latent, rope = case.keys()
    assert_close(rows_of(caches[1]), rope)
    precise = latent.abs() > 0.1
    assert_close(
        from_hifloat8(rows_of(caches[0]))[precise], 2 * latent[precise], rtol=0.063, atol=0
    )
    # c fills the format, whose largest values have one bit of mantissa.
    query_rope = case.queries(case.compressed())[1]
    assert (results[1] * results[2] / 2 - query_rope).norm() < 0.2 * query_rope.norm()


def test_prolog_writes_clipped_tiles_in_place():
    case, old = Prolog(), [torch.zeros(4, 2, 1, 32 + 64 + 8, dtype=torch.int8), torch.empty(0)]
    options = {"ckvkr_repo_mode": 1, "quant_scale_repo_mode": 1, "tile_size": 16}
    _, (cache, _) = case.run(V3, old, (0, 3, 0), k_nope_clip_alpha=torch.tensor([0.5]), **options)
    tiles = case.keys()[0].view(4, 2, 16)
    expected = (254 * tiles / tiles.abs().amax(-1, keepdim=True)).clamp(-127, 127)
    assert nearly_equal(rows_of(cache)[:, :32], expected.flatten(1))


@versions("npu_kv_rmsnorm_rope_cache", "npu_kv_rmsnorm_rope_cache_v2")
@pytest.mark.parametrize("own_values", [False, True])
def test_normalized_keys_go_into_int8_caches(name, own_values):
    kv, angles, v = torch.randn(2, 1, 2, 16), torch.randn(2, 1, 2, 4), torch.randn(2, 1, 2, 6)
    gamma = torch.randn(16 if own_values else 8)
    normed = F.rms_norm(kv[..., : len(gamma)], gamma.shape, gamma, 0.5)
    if own_values:
        expected = torch.cat([rotated(normed[..., :8], angles), normed[..., 8:]], -1), v
    else:
        expected = rotated(kv[..., 8:], angles), normed
    options, caches = {"epsilon": 0.5, "cache_mode": "PA", "v": v if own_values else None}, []
    for of, rows in zip(("k_rope", "c_kv"), expected, strict=True):
        options[f"{of}_scale"], options[f"{of}_offset"] = 9 * torch.rand(2, rows.shape[-1])
        caches.append(torch.zeros(4, 2, 1, rows.shape[-1], dtype=torch.int8).npu())
    inputs = move((kv, gamma, *cos_and_sin(angles), torch.tensor(SLOTS)), "npu")
    getattr(torch_npu, name)(*inputs, *caches, **move(options, "npu"))
    for of, cache, rows in zip(("k_rope", "c_kv"), caches, expected, strict=True):
        exact = rows.flatten(0, 2) * options[f"{of}_scale"] + options[f"{of}_offset"]
        assert nearly_equal(rows_of(cache.cpu()), exact)


@versions("npu_quant_scatter", "npu_quant_scatter_")
def test_quant_scatter_along_other_axes_in_hifloat8(name):
    (codes, values), scales = hifloat8(2, 1, 3, 2), torch.tensor([0.25, 1, 4])
    cache = torch.zeros(2, 4, 3, 2, dtype=torch.uint8)
    options = {"axis": 1, "quant_axis": 2, "dst_type": torch_npu.hifloat8, "round_mode": "round"}
    result = call(name, cache, torch.tensor([3, 1]), values * scales[:, None], scales, **options)
    cache[0, 3:], cache[1, 1:2] = codes
    assert_close(result, cache)
