"""Everything between a layer's input and multi-head latent attention, in its three versions."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    FLOATS,
    check_choice,
    check_float,
    check_rank,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.elements import Element
from torch_npu._ops._lib.nz import fractal_view
from torch_npu._ops._lib.operands import Tokens, Weights, element_in, values_of
from torch_npu._ops._lib.scales import (
    divide,
    dynamic_quantize,
    is_e8m0,
    mx_quantize,
    row_groups,
)
from torch_npu._ops._lib.slots import check_slots, write_slots
from torch_npu._ops.kv_cache._latent import for_cache, normalize, rotate, tiled_records

_MODES = ("PA_BSND", "PA_NZ", "PA_BLK_BSND", "PA_BLK_NZ", "BSND", "TND")
_INPUTS = (
    "Tensor token_x, Tensor weight_dq, Tensor weight_uq_qr, Tensor weight_uk, "
    "Tensor weight_dkv_kr, Tensor rmsnorm_gamma_cq, Tensor rmsnorm_gamma_ckv, Tensor rope_sin, "
    "Tensor rope_cos"
)
_SCALES = (
    "Tensor? dequant_scale_x=None, Tensor? dequant_scale_w_dq=None, "
    "Tensor? dequant_scale_w_uq_qr=None, Tensor? dequant_scale_w_dkv_kr=None, "
    "Tensor? quant_scale_ckv=None, Tensor? quant_scale_ckr=None, Tensor? smooth_scales_cq=None"
)
_SETTINGS = (
    'float rmsnorm_epsilon_cq=1e-05, float rmsnorm_epsilon_ckv=1e-05, str cache_mode="PA_BSND"'
)
_V3_OPTIONS = (
    f"Tensor? cache_index=None, {_SCALES}, Tensor? actual_seq_len=None, "
    f"Tensor? k_nope_clip_alpha=None, {_SETTINGS}, bool query_norm_flag=False, "
    "int weight_quant_mode=0, int kv_cache_quant_mode=0, int query_quant_mode=0, "
    "int ckvkr_repo_mode=0, int quant_scale_repo_mode=0, int tile_size=128, "
    "float qc_qr_scale=1.0, float kc_scale=1.0, int? token_x_dtype=None, "
    "int? weight_dq_dtype=None, int? weight_uq_qr_dtype=None, int? weight_dkv_kr_dtype=None, "
    "int? kv_cache_dtype=None"
)
_V3_MODES = dict.fromkeys(
    ("weight_quant_mode", "kv_cache_quant_mode", "query_quant_mode"),
    "must say what the tensors' dtypes say",
)
_V3_IGNORED = {**_V3_MODES, "quant_scale_repo_mode": "must equal ckvkr_repo_mode"}


@operator(
    f"npu_mla_prolog_v3({_INPUTS}, Tensor(a!) kv_cache, Tensor(b!) kr_cache, *, "
    f"{_V3_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    ignored=_V3_IGNORED,
)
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
    cache_index: Tensor | None,
    dequant_scale_x: Tensor | None,
    dequant_scale_w_dq: Tensor | None,
    dequant_scale_w_uq_qr: Tensor | None,
    dequant_scale_w_dkv_kr: Tensor | None,
    quant_scale_ckv: Tensor | None,
    quant_scale_ckr: Tensor | None,
    smooth_scales_cq: Tensor | None,
    actual_seq_len: Tensor | None,
    k_nope_clip_alpha: Tensor | None,
    rmsnorm_epsilon_cq: float,
    rmsnorm_epsilon_ckv: float,
    cache_mode: str,
    query_norm_flag: bool,
    ckvkr_repo_mode: int,
    tile_size: int,
    qc_qr_scale: float,
    kc_scale: float,
    token_x_dtype: int | None,
    weight_dq_dtype: int | None,
    weight_uq_qr_dtype: int | None,
    weight_dkv_kr_dtype: int | None,
    kv_cache_dtype: int | None,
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
    dtype, leading, (heads, plain, rank) = rope_sin.dtype, token_x.shape[:-1], weight_uk.shape
    element = element_in("token_x", token_x, token_x_dtype)
    x = Tokens(values_of(token_x.flatten(0, -2), element), dequant_scale_x)
    cos, sin = rope_cos.flatten(0, -2), rope_sin.flatten(0, -2)
    no_scale = token_x.new_empty(0, dtype=torch.float32)

    down = _project("dq", x, weight_dq, dequant_scale_w_dq, weight_dq_dtype)
    # A chip rounds float products, and keeps dequantized ones in float32.
    down = down if element else down.to(dtype)
    c = qc_qr_scale * normalize(down, rmsnorm_gamma_cq, rmsnorm_epsilon_cq)
    c_element = element_in("weight_uq_qr", weight_uq_qr, weight_uq_qr_dtype)
    c, c_scale = _for_weight(c, c_element, dequant_scale_w_uq_qr, smooth_scales_cq, dtype)
    up = Tokens(values_of(c, c_element), c_scale)
    both = _project("uq_qr", up, weight_uq_qr, dequant_scale_w_uq_qr, weight_uq_qr_dtype)
    both = (both if c_element else both.to(dtype)).unflatten(1, (heads, plain + cos.shape[1]))
    query_plain = both[..., :plain].to(dtype).float()
    query = torch.einsum("thd,hdr->thr", query_plain, weight_uk.float()).to(dtype)
    query_rope = rotate(both[..., plain:], cos[:, None], sin[:, None]).to(dtype)
    query_scale = no_scale
    if element and quant_scale_ckv is not None:
        quant_scale_ckv = quant_scale_ckv.flatten()[:1]
        query, query_scale = dynamic_quantize(query, element)
        query_scale = query_scale[..., None]
        query_rope = divide(query_rope * quant_scale_ckv, query_scale)

    keys = _project("dkv_kr", x, weight_dkv_kr, dequant_scale_w_dkv_kr, weight_dkv_kr_dtype)
    latent = kc_scale * normalize(keys[:, :rank], rmsnorm_gamma_ckv, rmsnorm_epsilon_ckv)
    key_rope = rotate(keys[:, rank:], cos, sin)
    if ckvkr_repo_mode:
        parts = latent, key_rope.to(dtype), tile_size, k_nope_clip_alpha
        writes = [("kv_cache", kv_cache, tiled_records(kv_cache, kv_cache_dtype, *parts))]
    else:
        latent = for_cache("kv_cache", kv_cache, latent, quant_scale_ckv, dtype=kv_cache_dtype)
        key_rope = for_cache("kr_cache", kr_cache, key_rope, quant_scale_ckr)
        writes = [("kv_cache", kv_cache, latent), ("kr_cache", kr_cache, key_rope)]
    if cache_index is None:
        for _, cache, rows in writes:
            cache.copy_(rows.reshape(cache.shape))
    else:
        slots = _slots(cache_index, leading, actual_seq_len, kv_cache.shape[1], cache_mode)
        if cache_mode.endswith("NZ"):
            writes = [(name, fractal_view(name, cache), rows) for name, cache, rows in writes]
        for _, cache, rows in writes:
            write_slots(cache, slots, rows)

    return (
        query.unflatten(0, leading),
        query_rope.to(dtype).unflatten(0, leading),
        query_scale,
        c.unflatten(0, leading) if query_norm_flag else c.new_empty(0),
        c_scale if query_norm_flag and c_scale is not None else no_scale.clone(),
    )


def _project(
    name: str, x: Tokens, weight: Tensor, scale: Tensor | None, dtype: int | None
) -> Tensor:
    element = element_in(f"weight_{name}", weight, dtype)
    if (scale is None) != (element is None):
        fail(f"dequant_scale_w_{name} must be given if and only if weight_{name} is quantized")
    scales = None if scale is None else [scale.T if is_e8m0(scale) else scale]
    return Weights([weight], element, scale=scales).multiply(x, 0)


def _for_weight(
    c: Tensor,
    element: Element | None,
    weight_scale: Tensor | None,
    smooth_scale: Tensor | None,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor | None]:
    """`c` and its scale, in the format of the weight that it is about to meet."""
    if element is None:
        if smooth_scale is not None:
            fail("smooth_scales_cq is only for a quantized weight_uq_qr")
        return c.to(dtype), None
    c = c if smooth_scale is None else c * smooth_scale.flatten()
    if weight_scale is not None and is_e8m0(weight_scale):
        codes, exponents = mx_quantize(c.to(dtype), element)
        return codes, exponents.flatten(1).view(torch.float8_e8m0fnu)
    codes, scale = dynamic_quantize(c, element)
    return codes, scale[:, None]


def _slots(
    index: Tensor, leading: torch.Size, ends: Tensor | None, block_size: int, mode: str
) -> Tensor:
    if "BLK" not in mode:
        return index
    if len(leading) == 2:
        ends = torch.arange(1, leading[0] + 1, device=index.device) * leading[1]
    elif ends is None:
        fail(f"cache_mode={mode!r} needs actual_seq_len when token_x has two dimensions")
    sequences = row_groups("actual_seq_len", ends, leading.numel())
    starts = F.pad(ends.long(), (1, 0))
    first_blocks = F.pad(((starts.diff() + block_size - 1) // block_size).cumsum(0), (1, 0))
    places = torch.arange(leading.numel(), device=index.device) - starts[sequences]
    entries = first_blocks[sequences] + places // block_size
    check_values(entries < index.numel(), "cache_index must hold a block for each block of tokens")
    blocks = index.flatten()[entries]
    return (blocks * block_size + places % block_size).masked_fill(blocks < 0, -1)


@operator(
    f"npu_mla_prolog_v3_functional({_INPUTS}, Tensor kv_cache, Tensor kr_cache, *, {_V3_OPTIONS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    ignored=_V3_IGNORED,
    arguments_of=npu_mla_prolog_v3.reference,
)
def npu_mla_prolog_v3_functional(**arguments: Any) -> tuple[Tensor, ...]:
    """`npu_mla_prolog_v3` on copies of the caches, which are its last two results."""
    caches = {name: arguments[name].clone() for name in ("kv_cache", "kr_cache")}
    return *npu_mla_prolog_v3.reference(**arguments | caches), *caches.values()


_EARLY_ARGUMENTS = (
    f"{_INPUTS}, Tensor cache_index, Tensor kv_cache, Tensor kr_cache, *, {_SCALES}, {_SETTINGS}"
)


@operator(
    f"npu_mla_prolog_v2({_EARLY_ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    on_npu=True,
    transparent=True,
    arguments_of=npu_mla_prolog_v3.reference,
)
def npu_mla_prolog_v2(**arguments: Any) -> tuple[Tensor, ...]:
    """`npu_mla_prolog_v3`, returning the query, its rotated part, both caches and its scales."""
    operands = (arguments[name] for name in ("token_x", "weight_uq_qr", "kv_cache"))
    tokens, weight, cache = (operand.dtype not in FLOATS for operand in operands)
    modes = tokens + weight, cache * (1 if tokens else 2), int(tokens and cache)
    arguments.update(zip(_V3_MODES, modes, strict=True))
    query, query_rope, scale, _, _ = npu_mla_prolog_v3.delegate(arguments)
    caches = arguments["kv_cache"], arguments["kr_cache"]
    return query, query_rope, *caches, scale if scale.dim() > 1 else scale.new_zeros(1)


@operator(
    f"npu_mla_prolog({_EARLY_ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor)",
    on_npu=True,
    transparent=True,
    arguments_of=npu_mla_prolog_v3.reference,
)
def npu_mla_prolog(**arguments: Any) -> tuple[Tensor, ...]:
    """`npu_mla_prolog_v2` for float tokens, without its last result."""
    check_float(token_x=arguments["token_x"])
    return npu_mla_prolog_v2.reference(**arguments)[:4]


@npu_mla_prolog.check
@npu_mla_prolog_v2.check
def _(cache_mode: str) -> None:
    check_choice("cache_mode", cache_mode, _MODES[:2])


@npu_mla_prolog_v3.check
@npu_mla_prolog_v3_functional.check
def _(
    token_x: Tensor,
    weight_uq_qr: Tensor,
    kv_cache: Tensor,
    weight_quant_mode: int,
    kv_cache_quant_mode: int,
    query_quant_mode: int,
    ckvkr_repo_mode: int,
    quant_scale_repo_mode: int,
    k_nope_clip_alpha: Tensor | None,
    quant_scale_ckv: Tensor | None,
) -> None:
    check_choice("weight_quant_mode", weight_quant_mode, range(6))
    check_choice("kv_cache_quant_mode", kv_cache_quant_mode, range(4))
    by_tile = kv_cache_quant_mode == 3
    if {ckvkr_repo_mode, quant_scale_repo_mode} != {int(by_tile)}:
        fail("ckvkr_repo_mode and quant_scale_repo_mode must be 1 if kv_cache_quant_mode=3, else 0")
    if (quant_scale_ckv if by_tile else k_nope_clip_alpha) is not None:
        fail("kv_cache_quant_mode=3 takes k_nope_clip_alpha, and the others take quant_scale_ckv")
    check_shape("k_nope_clip_alpha", k_nope_clip_alpha, [1])
    weight_mode = f"weight_quant_mode={weight_quant_mode}"
    for name, tensor, mode, is_quantized in (
        ("weight_uq_qr", weight_uq_qr, weight_mode, weight_quant_mode > 0),
        ("token_x", token_x, weight_mode, weight_quant_mode > 1),
        ("kv_cache", kv_cache, f"{kv_cache_quant_mode=}", kv_cache_quant_mode > 0),
    ):
        if is_quantized == (tensor.dtype in FLOATS):
            fail(f"{mode} does not go with a {name} of {tensor.dtype}")
    quantizes_query = weight_quant_mode > 1 and kv_cache_quant_mode in (1, 2)
    check_choice("query_quant_mode", query_quant_mode, [int(quantizes_query)])


@npu_mla_prolog_v3.check
@npu_mla_prolog_v3_functional.check
def _(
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
    cache_index: Tensor | None,
    dequant_scale_x: Tensor | None,
    cache_mode: str,
    ckvkr_repo_mode: int,
) -> None:
    check_choice("cache_mode", cache_mode, _MODES)
    check_float(weight_uk=weight_uk, rope_sin=rope_sin, rope_cos=rope_cos)
    check_rank("token_x", token_x, 2, 3)
    check_rank("weight_uk", weight_uk, 3)
    check_rank("rope_sin", rope_sin, token_x.dim())
    check_rank("rmsnorm_gamma_cq", rmsnorm_gamma_cq, 1)
    (*leading, hidden), (heads, plain, rank) = token_x.shape, weight_uk.shape
    turned, query_rank = rope_sin.shape[-1], rmsnorm_gamma_cq.shape[0]
    if turned % 2:
        fail(f"rope_sin must have an even last dimension, but got {turned}")
    check_shape("rope_sin", rope_sin, [*leading, turned])
    check_shape("rope_cos", rope_cos, rope_sin.shape)
    check_shape("weight_dq", weight_dq, [hidden, query_rank])
    check_shape("weight_uq_qr", weight_uq_qr, [query_rank, heads * (plain + turned)])
    check_shape("weight_dkv_kr", weight_dkv_kr, [hidden, rank + turned])
    check_shape("rmsnorm_gamma_ckv", rmsnorm_gamma_ckv, [rank])
    if (dequant_scale_x is None) != (token_x.dtype in FLOATS):
        fail("dequant_scale_x must be given if and only if token_x is quantized")

    is_paged = cache_mode.startswith("PA")
    if is_paged == (cache_index is None):
        fail("cache_index must be given if and only if cache_mode is one of the PA modes")
    places = kv_cache.shape[:2] if is_paged else leading
    width = kv_cache.shape[-1:] if ckvkr_repo_mode else [rank]
    check_shape("kv_cache", kv_cache, [*places, 1, *width])
    if not ckvkr_repo_mode:
        check_shape("kr_cache", kr_cache, [*places, 1, turned])
    if cache_index is not None and "BLK" in cache_mode:
        check_slots("cache_index", cache_index, places[0])
    elif cache_index is not None:
        check_shape("cache_index", cache_index.flatten(), [token_x.shape[:-1].numel()])
        check_slots("cache_index", cache_index, places[0] * places[1])


def _inputs(make: Make, *leading: int, quantized: bool = False) -> tuple[Tensor, ...]:
    def operand(*shape: int) -> Tensor:
        if quantized:
            return make.integers(*shape, low=-9, high=9, dtype=torch.int8)
        return make(*shape, std=0.4)

    weights = operand(6, 4), operand(4, 2 * (3 + 16)), make(2, 3, 32), operand(6, 32 + 16)
    rope = make(*leading, 16), make(*leading, 16)
    return operand(*leading, 6), *weights, make(4), make(32), *rope


def _caches(make: Make) -> tuple[Tensor, Tensor]:
    return make(4, 2, 1, 32), make(4, 2, 1, 16)


@npu_mla_prolog.samples
@npu_mla_prolog_v2.samples
def _(make: Make) -> Samples:
    yield Sample(*_inputs(make, 2, 2), make.exactly([[5, 0], [-1, 2]]), *_caches(make))
    yield Sample(*_inputs(make, 3), make.exactly([5, 0, 2]), *_caches(make), cache_mode="PA_NZ")


@npu_mla_prolog_v3.samples
@npu_mla_prolog_v3_functional.samples
def _(make: Make) -> Samples:
    def scales(*shape: int) -> Tensor:
        return make.uniform(*shape, low=0.05, high=0.1, dtype=torch.float32)

    yield Sample(*_inputs(make, 4, 2), *_caches(make), cache_mode="BSND", query_norm_flag=True)
    blocks = {"cache_index": make.exactly([3, 0, 1]), "actual_seq_len": make.exactly([3, 5])}
    yield Sample(*_inputs(make, 5), *_caches(make), cache_mode="PA_BLK_BSND", **blocks)
    yield Sample(
        *_inputs(make, 3, quantized=True),
        make.integers(4, 2, 1, 32, high=9, dtype=torch.int8),
        make(4, 2, 1, 16),
        cache_index=make.exactly([5, 0, 2]),
        dequant_scale_x=scales(3, 1),
        dequant_scale_w_dq=scales(1, 4),
        dequant_scale_w_uq_qr=scales(1, 38),
        dequant_scale_w_dkv_kr=scales(1, 48),
        quant_scale_ckv=200 * scales(1),
        weight_quant_mode=2,
        kv_cache_quant_mode=1,
        query_quant_mode=1,
        query_norm_flag=True,
    )
