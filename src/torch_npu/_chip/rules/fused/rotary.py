"""Limits of the rotary embeddings."""

import math

from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL, FIRST_GENERATION, FROM_910B

_TABLE = "ones(1, 4, 1, 128)"


def _rotary_mul(x: tuple[int, ...], table: tuple[int, ...], mode: str = "half") -> dict[str, str]:
    return {
        "self": f"ones{x}",
        "r1": f"ones{table}",
        "r2": f"ones{table}",
        "rotary_mode": repr(mode),
    }


_mul = Limits.of(
    "npu_rotary_mul",
    call=Call("torch_npu.npu_rotary_mul", **_rotary_mul((2, 4, 2, 128), (1, 4, 1, 128))),
    chips=A2_A3,
)
_mul.size("self", -1, most=894, step=2, id="width")
_mul.ranks("self", 3, 4)
_mul.same_shape("r1", "r2")

#: By mode and rank, the dimensions before the last that a table may have in full. Others are 1.
_FULL_DIMENSIONS: dict[tuple[str, int], list[tuple[int, ...]]] = {
    ("half", 4): [(), (0,), (1,), (2,), (0, 1), (0, 2), (0, 1, 2)],
    ("interleave", 4): [(), (0,), (1,), (2,)],
    ("half", 3): [(), (0,), (0, 1)],
    ("interleave", 3): [(), (0,), (0, 1)],
}


@_mul.rule(
    "tables",
    "Give cos and sin the input's rank and width, and a 1 for the heads. When interleaving, give "
    "them a 1 for the batch too.",
    _rotary_mul((2, 4, 2, 128), (4, 1, 128)),
)
def _(self: Tensor, r1: Tensor, rotary_mode: str, rotate: Tensor | None) -> object:
    """npu_rotary_mul with cos and sin that broadcast in a way that its mode lacks"""
    *outer, width = self.shape
    shapes = [
        (*(size if dim in full else 1 for dim, size in enumerate(outer)), width)
        for full in _FULL_DIMENSIONS[rotary_mode, self.dim()]
    ]
    is_allowed = rotate is not None or r1.shape in shapes
    return not is_allowed and (
        f"npu_rotary_mul of {[*self.shape]} by tables of {[*r1.shape]} in mode {rotary_mode!r}"
    )


@_mul.rule(
    "broadcast-size",
    "Split the batch.",
    _rotary_mul((32, 4, 32, 128), (1, 4, 1, 128), "interleave"),
)
def _(self: Tensor, r1: Tensor, rotary_mode: str, rotate: Tensor | None) -> bool:
    """npu_rotary_mul with a batch or heads of 1000 or more, or such a product when interleaving"""
    shared = [size for size, own in zip(self.shape[::-1], r1.shape[::-1], strict=False) if own == 1]
    combine = math.prod if rotary_mode == "interleave" else max
    return rotate is None and combine([1, *shared]) >= 1000


@_mul.rule(
    "unaligned",
    "Transpose to BSND first.",
    _rotary_mul((1, 2, 4, 72), (1, 1, 4, 72)),
    source="the npu_rotary_mul manual; modelscope/ms-swift#9329",
)
def _(self: Tensor, r1: Tensor, rotary_mode: str, rotate: Tensor | None) -> bool:
    """npu_rotary_mul in BNSD layout with a row not a multiple of 32 bytes"""
    is_bnsd = self.dim() == r1.dim() == 4 and r1.shape[1] == 1 < min(self.shape[1], r1.shape[2])
    is_half = rotary_mode == "half" and rotate is None
    return is_bnsd and is_half and self.shape[-1] * self.itemsize % 32 > 0


@_mul.rule(
    "compiled",
    "Use mode 'half', and give the input, cos and sin four dimensions.",
    {"rotary_mode": "'interleave'"},
    source="op-plugin, aclops/RotaryMulKernelNpu.cpp",
    chips=FIRST_GENERATION,
)
def _(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> bool:
    """npu_rotary_mul in a mode other than 'half', or with other than four dimensions"""
    return rotary_mode != "half" or {self.dim(), r1.dim(), r2.dim()} != {4}


_QUERY = "ones(1, 4, 2, 128)"
_apply = Limits.of(
    "npu_apply_rotary_pos_emb",
    call=Call(
        "torch_npu.npu_apply_rotary_pos_emb", query=_QUERY, key=_QUERY, cos=_TABLE, sin=_TABLE
    ),
)
_apply.only_on(ALL[1:], source="InternLM/lmdeploy#2467")
_apply.choices("rotary_mode", ["half"], "interleave", chips=A2_A3)
_apply.size("query", -1, most=1024, chips=["950"])
_apply.same_dtype("query", "key cos sin", chips=ALL)
_apply.same_shape("cos", "sin", chips=ALL)


@_apply.rule("layout", "Transpose to BSND or TND.", {"layout": "'BNSD'"})
def _(layout: str) -> bool:
    """npu_apply_rotary_pos_emb in layout BNSD or SBND"""
    return layout in ("BNSD", "SBND")


@_apply.rule(
    "rank", "Pass four dimensions, or three in layout TND.", {"layout": "'TND'"}, chips=ALL
)
def _(query: Tensor, key: Tensor, cos: Tensor, layout: str) -> bool:
    """npu_apply_rotary_pos_emb with a number of dimensions other than its layout's"""
    return {query.dim(), key.dim(), cos.dim()} != {3 if layout == "TND" else 4}


@_apply.rule(
    "head-size",
    "Use npu_rotary_mul.",
    dict.fromkeys(["query", "key", "cos", "sin"], "ones(1, 4, 1, 96)"),
    source="the npu_apply_rotary_pos_emb manual; vllm-project/vllm-ascend#2847",
)
def _(query: Tensor, key: Tensor, cos: Tensor) -> bool:
    """npu_apply_rotary_pos_emb with a last dimension other than 64 or 128"""
    return not {query.shape[-1], key.shape[-1], cos.shape[-1]} <= {64, 128}


@_apply.rule(
    "tokens",
    "Give cos and sin the query's batch and sequence, and one head.",
    dict.fromkeys(["query", "key"], "ones(2, 4, 2, 128)"),
    source="the npu_apply_rotary_pos_emb manual; LMCache/LMCache-Ascend#152",
)
def _(query: Tensor, key: Tensor, cos: Tensor, layout: str) -> bool:
    """npu_apply_rotary_pos_emb whose key, cos or sin has other tokens than the query"""
    fits = query.shape[:-2] == key.shape[:-2] == cos.shape[:-2] and cos.shape[-2] == 1
    return not fits and layout not in ("BNSD", "SBND")


_ONE_HEAD = "ones(2, 1, 4, 64)"
_interleave = Limits.of(
    "npu_interleave_rope",
    call=Call("torch_npu.npu_interleave_rope", x="ones(2, 2, 4, 64)", cos=_ONE_HEAD, sin=_ONE_HEAD),
)
_interleave.only_on(FROM_910B)
_interleave.ranks("x cos", 4)
_interleave.size("x cos", -1, 64, 64)
_interleave.size("cos", 1, 1, 1, id="cos-heads")
_interleave.same_dtype("x", "cos sin")
_interleave.same_shape("cos", "sin")


@_interleave.rule(
    "sequence", "Slice cos and sin to the input's positions.", {"x": "ones(2, 2, 3, 64)"}
)
def _(x: Tensor, cos: Tensor) -> bool:
    """npu_interleave_rope with tables of neither one position nor the input's"""
    return cos.shape[2] not in (1, x.shape[2])


_SECTIONS = ([16, 24, 24], [24, 20, 20], [8, 12, 12], [16, 16, 16, 16])
_mrope = Limits.of(
    "npu_mrope",
    call=Call(
        "torch_npu.npu_mrope",
        positions="ones(3, 2, dtype='int64')",
        query="ones(2, 384)",
        key="ones(2, 384)",
        cos_sin_cache="ones(4, 128)",
        head_size=128,
        mrope_section=_SECTIONS[0],
    ),
)
_mrope.only_on(FROM_910B)
_mrope.ranks("query key cos_sin_cache", 2)
_mrope.same_dtype("query", "key cos_sin_cache")


@_mrope.rule("unaligned", "Use npu_rotary_mul.", {"cos_sin_cache": "ones(4, 80)"})
def _(query: Tensor, cos_sin_cache: Tensor, head_size: int) -> bool:
    """npu_mrope with a head or a rotated part that is not a multiple of 64 bytes"""
    return any(size * query.itemsize % 64 for size in (head_size, cos_sin_cache.shape[-1]))


@_mrope.rule(
    "sections",
    f"Use plain PyTorch. The kernel has {', '.join(map(str, _SECTIONS))}.",
    {"mrope_section": [22, 21, 21]},
    source="the npu_mrope manual; vllm-project/vllm-ascend#8194",
)
def _(mrope_section: list[int] | None) -> object:
    """npu_mrope with an mrope_section that its kernel lacks"""
    sections = list(mrope_section or ())
    return any(sections) and sections not in _SECTIONS and f"npu_mrope with sections {sections}"


@_mrope.rule(
    "section-sizes",
    "Give a row of positions for each section, and a cache twice as wide as their sum.",
    {"mrope_section": _SECTIONS[2]},
    chips=ALL,
)
def _(
    positions: Tensor, cos_sin_cache: Tensor, head_size: int, mrope_section: list[int] | None
) -> bool:
    """npu_mrope whose sections, positions, cache and head size do not fit together"""
    width = cos_sin_cache.shape[-1]
    if not (mrope_section and any(mrope_section)):
        return width > head_size
    fits = 2 * sum(mrope_section) == width <= head_size
    return not fits or positions.shape[:-1] != (len(mrope_section),)


@_mrope.rule(
    "cache-mode",
    "Use plain PyTorch.",
    {"mrope_section": _SECTIONS[3], "cache_mode": "'interleave'"},
)
def _(mrope_section: list[int] | None, cache_mode: str | None) -> bool:
    """npu_mrope with an interleaved cache and four sections"""
    return cache_mode == "interleave" and len(mrope_section or ()) == 4
