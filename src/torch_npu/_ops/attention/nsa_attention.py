"""Native sparse attention: over compressed keys, which ranks blocks, and over the best blocks."""

import functools
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._kernels.attention import Attended, Attention, Span
from torch_npu._ops._core import Arguments, Call, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.attention._core import attend, checked, grouped_matmul
from torch_npu._ops.attention._layouts import (
    as_list,
    as_mask,
    check_heads,
    from_bsnd,
    lengths_from_ends,
    packed_spans,
    split_heads,
    to_bsnd,
)
from torch_npu._ops.attention._selection import Selection
from torch_npu._ops.attention._statistics import REPEATS, heads_first, repeated
from torch_npu._ops.attention.fusion_attention import npu_fusion_attention_grad

#: Queries whose probabilities are held at once, to rank blocks.
_ROWS = 128
_INPUTS = ("query", "key", "value")


class _NsaCall(Call):
    renamed: ClassVar[dict[str, str]] = {"actual_cmp_seq_kvlen": "actual_seq_kvlen"}

    query: Tensor
    key: Tensor
    value: Tensor
    scale_value: float
    head_num: int
    select_block_size: int
    select_block_count: int
    actual_seq_qlen: list[int] | None
    actual_seq_kvlen: list[int] | None
    atten_mask: Tensor | None
    topk_indices: Tensor | None = None
    topk_mask: Tensor | None = None
    compress_block_size: int = 1
    compress_stride: int = 1
    actual_sel_seq_kvlen: list[int] | None = None
    # Decoding.
    layout: str = "TND"
    key_value_head_num: int = 0
    page_block_size: int | None = None
    block_table: Tensor | None = None
    # The gradient.
    grad: Tensor | None = None
    attention_out: Tensor | None = None
    softmax_max: Tensor | None = None
    softmax_sum: Tensor | None = None

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, ("TND", "BSND", "BSH"))
        check_float(query=self.query)
        check_same_dtype(query=self.query, key=self.key, value=self.value)
        self.paged = self.page_block_size is not None
        self.q = to_bsnd("query", self.query, self.layout, self.head_num)
        self.k, self.v = self._keys("key", self.key), self._keys("value", self.value)
        check_heads(self.q, self.k, self.v, self.head_num, self.paged)
        sizes = (self.select_block_size, self.compress_block_size)
        if min(*sizes, self.compress_stride, self.select_block_count) <= 0 or any(
            size % self.compress_stride for size in sizes
        ):
            fail(f"the block sizes {sizes} must be multiples of the stride, and all positive")
        if self.atten_mask is not None and (self.paged or self.topk_indices is not None):
            not_implemented("atten_mask")

    def _keys(self, name: str, tensor: Tensor) -> Tensor:
        if not self.paged:
            return to_bsnd(name, tensor, "TND", 0)
        check_rank(name, tensor, 3, 4)
        cache = tensor if tensor.dim() == 4 else split_heads(name, tensor, self.key_value_head_num)
        check_shape(
            name,
            cache,
            [cache.shape[0], self.page_block_size or 0, self.key_value_head_num, cache.shape[3]],
        )
        return cache

    def problem(self) -> Attention:
        keys = as_list(self.actual_seq_kvlen)
        other = "block_table" if self.paged else "actual_seq_qlen"
        if not keys or getattr(self, other) is None:
            fail(f"the keys' lengths and {other} are needed")
        if not self.paged:
            queries = lengths_from_ends("actual_seq_qlen", as_list(self.actual_seq_qlen))
            spans = packed_spans(queries, lengths_from_ends("the keys' lengths", keys))
        elif self.q.shape[:2].numel() != len(keys) or set(self.actual_seq_qlen or ()) - {1}:
            not_implemented("decoding anything but one token of each sequence")
        elif self.layout == "TND":
            spans = packed_spans([1] * len(keys), keys, paged=True)
        else:
            spans = [Span(index, 0, 1, 0, length) for index, length in enumerate(keys)]
        mask = None if self.atten_mask is None else as_mask("atten_mask", self.atten_mask)
        return Attention(
            self.q, self.k, self.v, spans, self.scale_value, self.block_table, mask=mask
        )

    def selection(self) -> Selection:
        assert self.topk_indices is not None
        shape = [*self.q.shape[:2], self.k.shape[2], self.select_block_count]
        if (
            self.topk_indices.shape[:-2].numel() != self.q.shape[:2].numel()
            or list(self.topk_indices.shape[-2:]) != shape[2:]
        ):
            check_shape("topk_indices", self.topk_indices, shape)
        return Selection(self.problem(), self.topk_indices.reshape(shape), self.select_block_size)

    def importance(self, probabilities: Tensor, blocks: int) -> Tensor:
        """[..., heads, queries, keys] to [..., key heads, queries, blocks], by their overlap."""
        step = self.select_block_size // self.compress_stride
        width = self.compress_block_size // self.compress_stride
        span = step + width - 1
        place = torch.arange(span, device=probabilities.device)
        overlap = (place + 1).minimum(span - place).clamp(max=min(step, width))
        shared = probabilities.unflatten(-3, (self.k.shape[2], -1)).sum(-3)
        padded = F.pad(shared, (span - 1, step * blocks + 1))[..., step:]
        return padded.unfold(-1, span, step)[..., :blocks, :] @ overlap.to(shared.dtype)

    def best(self, importance: Tensor) -> Tensor:
        """The blocks from the most important down. Minus infinity marks those that do not exist."""
        count = self.select_block_count
        ranked, order = F.pad(importance, (0, count), value=-torch.inf).sort(
            stable=True, descending=True
        )
        return order.masked_fill(ranked == -torch.inf, -1)[..., :count].int()

    def empty_output(self) -> Tensor:
        return from_bsnd(self.q.new_empty(*self.q.shape[:3], self.v.shape[3]), self.layout)

    def empty_indices(self) -> Tensor:
        leading = self.q.shape[1:2] if self.layout == "TND" else self.q.shape[:2]
        return self.q.new_empty(
            *leading, self.k.shape[2], self.select_block_count, dtype=torch.int32
        )

    def empty_statistics(self) -> tuple[Tensor, ...]:
        wide = torch.promote_types(self.q.dtype, torch.float32)
        return tuple(self.q.new_empty(*self.q.shape[1:3], REPEATS, dtype=wide) for _ in range(2))


_operator = functools.partial(operator, call=_NsaCall)
_NO_MASK = {"atten_mask": "other than None"}
_ONE_TOKEN = {"actual_seq_qlen": "other than 1", **_NO_MASK}


@_operator(
    "npu_nsa_compress_attention(Tensor query, Tensor key, Tensor value, float scale_value,"
    " int head_num, int compress_block_size, int compress_stride, int select_block_size,"
    " int select_block_count, *, Tensor? topk_mask=None, Tensor? atten_mask=None,"
    " int[]? actual_seq_qlen=None, int[]? actual_cmp_seq_kvlen=None,"
    " int[]? actual_sel_seq_kvlen=None) -> (Tensor, Tensor, Tensor, Tensor)",
    differentiable=[0],
    fake_kernel=lambda call: (call.empty_output(), call.empty_indices(), *call.empty_statistics()),
)
def npu_nsa_compress_attention(call: _NsaCall) -> tuple[Tensor, ...]:
    """Attention over compressed keys in TND. Returns (output, indices, softmax_max, softmax_sum).

    The indices are each query's `select_block_count` blocks with the most probability, summed over
    a group of heads. Blocks that `topk_mask` marks come first, and -1 fills up. The lengths are
    running sums, and `actual_sel_seq_kvlen` counts blocks. The rest is `npu_fusion_attention`'s.
    """
    problem = call.problem()
    attended = attend(problem)
    counts = lengths_from_ends("actual_sel_seq_kvlen", as_list(call.actual_sel_seq_kvlen))
    if len(counts) != len(problem.spans):
        fail(f"actual_sel_seq_kvlen must hold {len(problem.spans)} sums, but has {len(counts)}")
    indices, lse = call.empty_indices().fill_(-1), attended.logsumexp[0].detach()
    for span, blocks in zip(problem.spans, counts, strict=True):
        key = widen(call.k.narrow(1, span.key_start, span.key_length)).permute(0, 2, 3, 1)
        for start in range(0, span.query_length, _ROWS):
            rows = slice(start, min(start + _ROWS, span.query_length))
            tokens = slice(span.query_start + rows.start, span.query_start + rows.stop)
            scores = (
                grouped_matmul(widen(call.q[:, tokens]).transpose(1, 2), key)[0] * problem.scale
            )
            probabilities = (scores - lse[tokens].T.unsqueeze(-1)).exp()
            if call.atten_mask is not None:
                hidden = _corner("atten_mask", call.atten_mask, rows, span.key_length)
                probabilities = probabilities.masked_fill(hidden, 0)
            importance = call.importance(probabilities, blocks)
            if call.topk_mask is not None:
                forced = _corner("topk_mask", call.topk_mask, rows, blocks)
                importance = importance.masked_fill(forced, torch.inf)
            indices[tokens] = call.best(importance).transpose(0, 1)
    lengths = [span.query_length for span in problem.spans]
    statistics = (repeated(heads_first(statistic[0], lengths)) for statistic in attended[1:])
    return attended.output[0], indices, *statistics


def _corner(name: str, mask: Tensor, rows: slice, columns: int) -> Tensor:
    check_rank(name, mask, 2)
    corner = mask[rows, :columns] != 0
    check_shape(f"the part of {name} in use", corner, [rows.stop - rows.start, columns])
    return corner


@_operator(
    "npu_nsa_compress_attention_infer(Tensor query, Tensor key, Tensor value, float scale_value,"
    " int head_num, int key_value_head_num, int select_block_size, int select_block_count,"
    " int page_block_size, int compress_block_size, int compress_stride, *, str layout='TND',"
    " Tensor? atten_mask=None, Tensor? block_table=None, Tensor? topk_mask=None,"
    " int[]? actual_seq_qlen=None, int[]? actual_cmp_seq_kvlen=None,"
    " int[]? actual_sel_seq_kvlen=None) -> (Tensor, Tensor)",
    fake_kernel=lambda call: (call.empty_output(), call.empty_indices()),
    lacks=_ONE_TOKEN | dict.fromkeys(["topk_mask", "actual_sel_seq_kvlen"], "other than None"),
)
def npu_nsa_compress_attention_infer(call: _NsaCall) -> tuple[Tensor, Tensor]:
    """`npu_nsa_compress_attention` for one token of each sequence, over a paged cache.

    The indices start with a sequence's first block and its last two. Lengths are not running sums.
    """
    if call.topk_mask is not None or call.actual_sel_seq_kvlen is not None:
        not_implemented("topk_mask or actual_sel_seq_kvlen")
    problem = checked(call.problem())
    assert problem.block_table is not None
    attended = attend(problem)
    per_sequence = call.q.flatten(0, 1), attended.logsumexp.flatten(0, 1), problem.block_table
    lengths, indices = [span.key_length for span in problem.spans], call.empty_indices()
    # Lengths within a factor of two of one another, so that padding at most doubles them.
    for bits in {length.bit_length() for length in lengths}:
        similar = [row for row, length in enumerate(lengths) if length.bit_length() == bits]
        rows = torch.tensor(similar).to(indices.device, non_blocking=True)
        query, lse, table = (tensor[rows] for tensor in per_sequence)
        best = _decoding_choice(call, query, lse, table, [lengths[row] for row in similar])
        indices.flatten(0, -3)[rows] = best.squeeze(2)
    return from_bsnd(attended.output, call.layout), indices


def _decoding_choice(
    call: _NsaCall, query: Tensor, lse: Tensor, table: Tensor, lengths: list[int]
) -> Tensor:
    table = table[:, : max(-(-max(lengths) // call.k.shape[1]), 1)]
    key = widen(call.k[table.long()].flatten(1, 2)).permute(0, 2, 3, 1)
    scores = grouped_matmul(widen(query).unsqueeze(2), key) * call.scale_value
    probabilities = (scores - lse[..., None, None]).exp()

    tokens = [
        (n - 1) * call.compress_stride + call.compress_block_size if n else 0 for n in lengths
    ]
    counts = [-(-count // call.select_block_size) for count in tokens]
    length, count = (
        torch.tensor([lengths, counts]).view(2, -1, 1, 1, 1).to(key.device, non_blocking=True)
    )
    is_key = torch.arange(key.shape[-1], device=key.device) < length
    importance = call.importance(probabilities.where(is_key, 0), max(counts))
    block = torch.arange(max(counts), device=key.device)
    importance = importance.masked_fill((block == 0) | (block >= count - 2), torch.inf)
    return call.best(importance.masked_fill(block >= count, -torch.inf))


@_operator(
    "npu_nsa_select_attention(Tensor query, Tensor key, Tensor value, Tensor topk_indices,"
    " float scale_value, int head_num, int select_block_size, int select_block_count, *,"
    " Tensor? atten_mask=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None)"
    " -> (Tensor, Tensor, Tensor)",
    differentiable=[0],
    fake_kernel=lambda call: (call.empty_output(), *call.empty_statistics()),
    lacks=_NO_MASK,
)
def npu_nsa_select_attention(call: _NsaCall) -> tuple[Tensor, ...]:
    """Attention in TND over the blocks in `topk_indices`, [tokens, key heads, count].

    Negative entries are skipped. Returns (output, softmax_max, softmax_sum), with the statistics
    as [tokens, heads, 8]. The lengths are running sums.
    """
    output, maximum, total = call.selection().attend(call.v.shape[-1])
    return output[0], repeated(maximum[0]), repeated(total[0])


@_operator(
    "npu_nsa_select_attention_grad(Tensor grad, Tensor query, Tensor key, Tensor value,"
    " Tensor attention_out, Tensor softmax_max, Tensor softmax_sum, Tensor topk_indices,"
    " float scale_value, int head_num, int select_block_size, int select_block_count, *,"
    " Tensor? atten_mask=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None)"
    " -> (Tensor, Tensor, Tensor)",
    fake_kernel=lambda call: call.empty_gradients(_INPUTS),
    lacks=_NO_MASK,
)
def npu_nsa_select_attention_grad(call: _NsaCall) -> tuple[Tensor, ...]:
    """The gradients of `npu_nsa_select_attention` for query, key and value."""

    def given(name: str, like: Tensor) -> Tensor:
        check_shape(name, getattr(call, name), like.shape)
        return getattr(call, name).to(like.dtype).unsqueeze(0)

    grad, output = (given(name, call.empty_output()) for name in ("grad", "attention_out"))
    statistics = (
        given(n, call.empty_statistics()[0])[..., 0] for n in ("softmax_max", "softmax_sum")
    )
    gradients = call.selection().backward(Attended(output, *statistics), grad)
    return gradients.query[0], gradients.key[0], gradients.value[0]


@_operator(
    "npu_nsa_select_attention_infer(Tensor query, Tensor key, Tensor value, Tensor topk_indices,"
    " float scale_value, int head_num, int key_value_head_num, int select_block_size,"
    " int select_block_count, int page_block_size, *, str layout='BSND', Tensor? atten_mask=None,"
    " Tensor? block_table=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None)"
    " -> Tensor",
    fake_kernel=_NsaCall.empty_output,
    lacks=_ONE_TOKEN,
)
def npu_nsa_select_attention_infer(call: _NsaCall) -> Tensor:
    """`npu_nsa_select_attention` for one token of each sequence, over a paged cache.

    `actual_seq_kvlen` holds each sequence's own length.
    """
    return from_bsnd(call.selection().attend(call.v.shape[-1]).output, call.layout)


@npu_nsa_compress_attention.gradient
def _(grad: Tensor, result0: Tensor, result2: Tensor, result3: Tensor, **given: Any) -> Arguments:
    given |= {"dy": grad, "attention_in": result0, "softmax_max": result2, "softmax_sum": result3}
    given |= {"input_layout": "TND", "sparse_mode": 1}
    given["actual_seq_kvlen"] = given["actual_cmp_seq_kvlen"]
    return dict(zip(_INPUTS, npu_fusion_attention_grad.delegate(given), strict=False))


@npu_nsa_select_attention.gradient
def _(grad: Tensor, result0: Tensor, result1: Tensor, result2: Tensor, **given: Any) -> Arguments:
    given |= {"attention_out": result0, "softmax_max": result1, "softmax_sum": result2}
    return dict(zip(_INPUTS, npu_nsa_select_attention_grad.overload(grad, **given), strict=True))


_LENGTHS = {"actual_seq_qlen": [1, 3], "actual_seq_kvlen": [3, 7]}


def _packed(make: Make) -> tuple[Tensor, ...]:
    return make(3, 2, 4), make(7, 1, 4), make(7, 1, 3), make.integers(3, 1, 2, low=-1, high=2)


def _paged(make: Make) -> tuple[Tensor, ...]:
    return make(2, 2, 4), make(3, 4, 4), make(3, 4, 3), make.exactly([[2, -1], [0, 1]])


@npu_nsa_compress_attention.samples
def _(make: Make) -> Samples:
    lengths = {"actual_cmp_seq_kvlen": [3, 7], "actual_sel_seq_kvlen": [2, 5]}
    yield Sample(*_packed(make)[:3], 0.5, 2, 2, 1, 2, 2, actual_seq_qlen=[1, 3], **lengths)


@npu_nsa_compress_attention_infer.samples
def _(make: Make) -> Samples:
    *tensors, table = _paged(make)
    yield Sample(*tensors, 0.5, 2, 1, 2, 4, 4, 2, 1, block_table=table, actual_cmp_seq_kvlen=[3, 8])


@npu_nsa_select_attention.samples
def _(make: Make) -> Samples:
    yield Sample(*_packed(make), 0.5, 2, 2, 2, **_LENGTHS)


@npu_nsa_select_attention_grad.samples
def _(make: Make) -> Samples:
    *tensors, indices = _packed(make)
    results = npu_nsa_select_attention(*tensors, indices, 0.5, 2, 2, 2, **_LENGTHS)
    yield Sample(make(3, 2, 3), *tensors, *results, indices, 0.5, 2, 2, 2, **_LENGTHS)


@npu_nsa_select_attention_infer.samples
def _(make: Make) -> Samples:
    *tensors, table = _paged(make)
    paging = {"layout": "TND", "block_table": table, "actual_seq_kvlen": [3, 7]}
    yield Sample(*tensors, make.exactly([[[1, -1]], [[3, 0]]]), 0.5, 2, 1, 2, 2, 4, **paging)
