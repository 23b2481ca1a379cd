"""Latent attention over the keys that an indexer has chosen for each query."""

import functools
from typing import Any, ClassVar

import torch
from torch import Tensor

from torch_npu._kernels.attention import Attended, Attention, Span
from torch_npu._ops._core import Arguments, Call, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_same_dtype,
    check_shape,
    check_together,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.elements import FLOAT8, INT8, decode, element_of
from torch_npu._ops.attention._layouts import (
    as_list,
    banded,
    check_heads,
    from_bsnd,
    lengths_from_ends,
    packed_spans,
    rope_channels,
    to_bsnd,
)
from torch_npu._ops.attention._selection import Selection

_INPUTS = ("query", "key", "value", "query_rope", "key_rope")
_PER_TILE = 2


class _SparseCall(Call):
    renamed: ClassVar[dict[str, str]] = {
        "actual_seq_qlen": "actual_seq_lengths_query",
        "actual_seq_kvlen": "actual_seq_lengths_kv",
        "layout": "layout_query",
    }

    query: Tensor
    key: Tensor
    value: Tensor
    sparse_indices: Tensor
    scale_value: float
    sparse_block_size: int
    actual_seq_lengths_query: Tensor | None
    actual_seq_lengths_kv: Tensor | None
    layout_query: str
    sparse_mode: int
    layout_kv: str | None = None
    block_table: Tensor | None = None
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    sinks: Tensor | None = None
    return_softmax_lse: bool = False
    # The gradient's.
    d_out: Tensor | None = None
    out: Tensor | None = None
    softmax_max: Tensor | None = None
    softmax_sum: Tensor | None = None
    # The quantized cache's.
    key_quant_mode: int = _PER_TILE
    value_quant_mode: int = _PER_TILE
    tile_size: int = 0
    rope_head_dim: int = 0
    key_dtype: int | None = None
    value_dtype: int | None = None

    def __post_init__(self) -> None:
        self.layout = self.layout_query
        check_choice("the query's layout", self.layout, ("BSND", "TND"))
        check_choice("layout_kv", self.layout_kv or self.layout, (self.layout, "PA_BSND"))
        check_choice("sparse_mode", self.sparse_mode, (0, 3))
        self.paged = self.layout_kv == "PA_BSND"
        if self.paged != (self.block_table is not None):
            fail("block_table and layout_kv='PA_BSND' must be given together")
        check_together(query_rope=self.query_rope, key_rope=self.key_rope)
        check_float(query=self.query, sinks=self.sinks)
        self.q, self.k, self.v = map(self.in_bsnd, ("query", "key", "value"))
        check_shape("sinks", self.sinks, [self.q.shape[2]])
        if self.k.shape[2] == 0 or self.q.shape[2] % self.k.shape[2]:
            fail(f"{self.q.shape[2]} query heads cannot share {self.k.shape[2]} key heads")

    def in_bsnd(self, name: str) -> Tensor:
        is_cache = self.paged and name in ("key", "value", "key_rope")
        return to_bsnd(name, getattr(self, name), "BSND" if is_cache else self.layout, 0)

    def _spans(self) -> list[Span]:
        queries, keys = as_list(self.actual_seq_lengths_query), as_list(self.actual_seq_lengths_kv)
        if (self.layout == "TND" and not queries) or (
            not keys and (self.paged or self.layout == "TND")
        ):
            fail("layouts TND and PA_BSND need their sequence lengths")
        if self.layout == "TND":
            keys = keys if self.paged else lengths_from_ends("the key lengths", keys)
            spans = packed_spans(lengths_from_ends("the query lengths", queries), keys, self.paged)
        else:
            batch = len(self.q)
            spans = packed_spans(
                queries or [self.q.shape[1]] * batch, keys or [self.k.shape[1]] * batch
            )
            spans = [Span(i, 0, s.query_length, 0, s.key_length) for i, s in enumerate(spans)]
        return [banded(span) for span in spans] if self.sparse_mode == 3 else spans

    def selection(self) -> Selection:
        problem = Attention(
            self.q,
            self.k,
            self.v,
            self._spans(),
            self.scale_value,
            self.block_table,
            sink=self.sinks,
        )
        if self.query_rope is not None:
            problem = problem._replace(
                query_rope=rope_channels("query_rope", self.in_bsnd("query_rope"), self.q),
                key_rope=rope_channels("key_rope", self.in_bsnd("key_rope"), self.k),
            )
        return Selection(problem, self.in_bsnd("sparse_indices"), self.sparse_block_size)

    def check_unquantized(self) -> None:
        check_same_dtype(**{name: getattr(self, name) for name in _INPUTS})
        check_heads(self.q, self.k, self.v, self.q.shape[2], self.paged)

    def stored(self, statistic: Tensor) -> Tensor:
        """From [batch, queries, heads] to [(batch,) key heads, queries, heads in a group]."""
        grouped = statistic.unflatten(2, (self.k.shape[2], -1)).transpose(1, 2)
        return grouped if self.layout == "BSND" else grouped[0]

    def results(self, attended: Attended) -> tuple[Tensor, ...]:
        statistics = (
            self.stored(statistic) if self.return_softmax_lse else statistic.new_empty(0)
            for statistic in attended[1:]
        )
        return from_bsnd(attended.output, self.layout), *statistics

    def empty(self, value_size: int) -> Attended:
        shape, wide = self.q.shape[:3], torch.promote_types(self.q.dtype, torch.float32)
        statistics = (self.q.new_empty(shape, dtype=wide) for _ in range(2))
        return Attended(self.q.new_empty(*shape, value_size), *statistics)


_operator = functools.partial(
    operator,
    call=_SparseCall,
    ignored={"attention_mode": "names the latent form of attention, the only one that there is"},
)


@_operator(
    "npu_sparse_flash_attention(Tensor query, Tensor key, Tensor value, Tensor sparse_indices,"
    " float scale_value, *, Tensor? block_table=None, Tensor? actual_seq_lengths_query=None,"
    " Tensor? actual_seq_lengths_kv=None, Tensor? query_rope=None, Tensor? key_rope=None,"
    ' int sparse_block_size=1, str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3,'
    " int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807,"
    " int attention_mode=0, bool return_softmax_lse=False, Tensor? sinks=None) -> (Tensor, Tensor,"
    " Tensor)",
    differentiable=[0],
    fake_kernel=lambda call: call.results(call.empty(call.v.shape[-1])),
)
def npu_sparse_flash_attention(call: _SparseCall) -> tuple[Tensor, ...]:
    """Return softmax(scale_value * (query @ key.T + query_rope @ key_rope.T)) @ value, sparsely.

    `sparse_indices` lists, for each query and key head, the blocks of `sparse_block_size` keys that
    it sees. Negative entries and keys past the sequence's end are skipped, and in `sparse_mode` 3
    so are keys after the query. Lengths are running sums for a tensor in TND.

    With `return_softmax_lse`, the other two results are the softmax's maximum and sum, as
    [(batch,) key heads, queries, heads in a group]; without it they are empty.
    """
    call.check_unquantized()
    return call.results(call.selection().attend(call.v.shape[-1]))


@_operator(
    "npu_sparse_flash_attention_grad(Tensor query, Tensor key, Tensor value,"
    " Tensor sparse_indices, Tensor d_out, Tensor out, Tensor softmax_max, Tensor softmax_sum,"
    " float scale_value, int sparse_block_size, Tensor? query_rope=None, Tensor? key_rope=None,"
    ' Tensor? actual_seq_qlen=None, Tensor? actual_seq_kvlen=None, str? layout="BSND",'
    " int? sparse_mode=3, int? pre_tokens=9223372036854775807,"
    " int? next_tokens=9223372036854775807, int? attention_mode=0) -> (Tensor, Tensor, Tensor,"
    " Tensor, Tensor)",
    fake_kernel=lambda call: call.empty_gradients(_INPUTS),
)
def npu_sparse_flash_attention_grad(call: _SparseCall) -> tuple[Tensor, ...]:
    """The gradients of `npu_sparse_flash_attention` for query, key, value and the rotary parts."""
    call.check_unquantized()
    like = call.empty(call.v.shape[-1])
    statistics = []
    for name in ("softmax_max", "softmax_sum"):
        check_shape(name, getattr(call, name), call.stored(like.total).shape)
        statistic = getattr(call, name).transpose(-3, -2).reshape(like.total.shape)
        statistics.append(statistic.to(like.total.dtype))
    for name in ("out", "d_out"):
        check_shape(name, getattr(call, name), from_bsnd(like.output, call.layout).shape)
    output, grad = (call.in_bsnd(name).to(call.q.dtype) for name in ("out", "d_out"))

    selection = call.selection()
    problem = selection.problem
    if problem.query_rope is not None and problem.key_rope is not None:
        query, key = (
            torch.cat([call.q, problem.query_rope], -1),
            torch.cat([call.k, problem.key_rope], -1),
        )
        check_heads(query, key, call.v, query.shape[2])
        problem = problem._replace(query=query, key=key, query_rope=None, key_rope=None)
    dquery, dkey, dvalue, _ = selection._replace(problem=problem).backward(
        Attended(output, *statistics), grad
    )
    size = call.q.shape[-1]
    parts = dquery[..., :size], dkey[..., :size], dvalue, dquery[..., size:], dkey[..., size:]
    return tuple(
        part.new_empty(0) if getattr(call, name) is None else from_bsnd(part, call.layout)
        for name, part in zip(_INPUTS, parts, strict=True)
    )


@npu_sparse_flash_attention.gradient
def _(grad: Tensor, result0: Tensor, result1: Tensor, result2: Tensor, **given: Any) -> Arguments:
    if given["block_table"] is not None or given["sinks"] is not None:
        raise NotImplementedError(
            "npu_sparse_flash_attention has no gradient with a paged cache or sinks"
        )
    if not given["return_softmax_lse"]:
        _, result1, result2 = npu_sparse_flash_attention.overload(
            **given | {"return_softmax_lse": True}
        )
    given |= {"d_out": grad, "out": result0, "softmax_max": result1, "softmax_sum": result2}
    given |= {name: given[field] for name, field in _SparseCall.renamed.items()}
    return dict(zip(_INPUTS, npu_sparse_flash_attention_grad.delegate(given), strict=True))


def _latent_size(call: _SparseCall) -> int:
    return call.q.shape[-1] - call.rope_head_dim


@_operator(
    "npu_kv_quant_sparse_flash_attention(Tensor query, Tensor key, Tensor value,"
    " Tensor sparse_indices, float scale_value, int key_quant_mode, int value_quant_mode, *,"
    " Tensor? key_dequant_scale=None, Tensor? value_dequant_scale=None, Tensor? block_table=None,"
    " Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_kv=None,"
    ' int sparse_block_size=1, str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3,'
    " int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807,"
    " int attention_mode=0, int quant_scale_repo_mode=1, int tile_size=128, int rope_head_dim=64,"
    " int? key_dtype=None, int? value_dtype=None, Tensor? sinks=None) -> Tensor",
    fake_kernel=lambda call: call.results(call.empty(_latent_size(call)))[0],
    lacks=dict.fromkeys(["key_quant_mode", "value_quant_mode"], f"other than {_PER_TILE}"),
)
def npu_kv_quant_sparse_flash_attention(call: _SparseCall) -> Tensor:
    """`npu_sparse_flash_attention` over a cache of 8-bit latent keys, which are the values too.

    The query's last `rope_head_dim` channels are rotary. The bytes of each key are its latent
    part, then its rotary part in the query's dtype, then a float32 scale for each `tile_size`
    latent channels. As on a chip, `value` is not read.
    """
    if (call.key_quant_mode, call.value_quant_mode) != (_PER_TILE, _PER_TILE):
        not_implemented(f"a quantization mode other than {_PER_TILE}")
    check_choice("value_dtype", call.value_dtype, (None, call.key_dtype))
    element, size = element_of("key", call.key, call.key_dtype, (INT8, *FLOAT8)), _latent_size(call)
    if size <= 0 or call.rope_head_dim <= 0 or call.tile_size <= 0 or size % call.tile_size:
        fail(f"tile_size {call.tile_size} must divide the {size} channels before the rotary ones")
    widths = [size, call.rope_head_dim * call.q.element_size(), 4 * size // call.tile_size]
    batch = len(call.k if call.paged else call.q)
    check_shape("key, as BSND,", call.k, [batch, *call.k.shape[1:3], sum(widths)])

    def dequantize(entries: Tensor) -> tuple[Tensor, Tensor]:
        codes, rope, scales = (
            part.clone(memory_format=torch.contiguous_format) for part in entries.split(widths, -1)
        )
        tiles = decode(codes, element).unflatten(-1, (-1, call.tile_size))
        latent = (tiles * scales.view(torch.float32).unsqueeze(-1)).flatten(-2).to(call.q.dtype)
        return torch.cat([latent, rope.view(call.q.dtype)], dim=-1), latent

    selection = call.selection()
    problem = selection.problem._replace(key=call.k.view(torch.uint8))
    return call.results(selection._replace(problem=problem, decode=dequantize).attend(size))[0]


def _sample(make: Make) -> Sample:
    tensors = make(1, 2, 2, 4), make(1, 5, 1, 4), make(1, 5, 1, 4)
    rope = {"query_rope": make(1, 2, 2, 2), "key_rope": make(1, 5, 1, 2)}
    indices = make.exactly([[[[1, -1]], [[2, 0]]]])
    return Sample(*tensors, indices, 0.5, sparse_block_size=2, return_softmax_lse=True, **rope)


@npu_sparse_flash_attention.samples
def _(make: Make) -> Samples:
    yield _sample(make)


@npu_sparse_flash_attention_grad.samples
def _(make: Make) -> Samples:
    forward = _sample(make)
    results = npu_sparse_flash_attention(*forward.args, **forward.kwargs)
    rope = forward.kwargs["query_rope"], forward.kwargs["key_rope"]
    yield Sample(*forward.args[:4], make(1, 2, 2, 4), *results, 0.5, 2, *rope)


@npu_kv_quant_sparse_flash_attention.samples
def _(make: Make) -> Samples:
    codes = make.integers(1, 5, 1, 4, low=-9, high=9, dtype=torch.int8)
    floats = make(1, 5, 1, 2), make.uniform(1, 5, 1, 2, high=0.2, dtype=torch.float32)
    key = torch.cat([codes, *(part.view(torch.int8) for part in floats)], dim=-1)
    indices = make.exactly([[[[1, -1]], [[4, 0]]]])
    yield Sample(make(1, 2, 2, 6), key, codes, indices, 0.5, 2, 2, tile_size=2, rope_head_dim=2)
