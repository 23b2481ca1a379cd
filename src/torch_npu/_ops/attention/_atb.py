"""A call of an attention operator of ATB, the library that serving code uses.

These take the tokens of all sequences one after another, as [tokens, heads, size], and write to a
tensor that the caller gives. Their lengths are not running sums, and usually stay on the CPU.
"""

import enum
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._kernels.attention import Attended, Attention, Span
from torch_npu._ops._core import Call, Operator, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.nz import by_row, is_nz
from torch_npu._ops._lib.paging import take_blocks
from torch_npu._ops.attention._core import attend
from torch_npu._ops.attention._layouts import (
    as_list,
    banded,
    check_heads,
    packed_spans,
    rope_channels,
    split_heads,
)


class Mask(enum.Enum):
    """What the `mask` argument stands for."""

    NONE = enum.auto()
    HIDES = enum.auto()  #: [(sequences,) (1,) queries, keys]; nonzero hides a key
    ADDED = enum.auto()  #: [(sequences,) heads, queries, keys]
    ADDED_BY_TOKEN = enum.auto()  #: [tokens of all sequences, keys]
    CAUSAL = enum.auto()  #: a small triangle, whose values are not read
    CAUSAL_FROM_START = enum.auto()  #: the same, but the first query is level with the first key
    UNDESCRIBED = enum.auto()  #: upstream names it, and does not say how its values are read


class AtbCall(Call):
    renamed: ClassVar[dict[str, str]] = {
        **dict.fromkeys(["key_cache", "ctkv", "k_nope"], "key"),
        **dict.fromkeys(["q_headnum", "head_num"], "num_heads"),
        **dict.fromkeys(["kv_headnum", "kv_head_num"], "num_kv_heads"),
        **dict.fromkeys(["seqlen", "qseqlen"], "seq_len"),
        **dict.fromkeys(["lse", "softmax_lse"], "lse"),
        "q_nope": "query",
        "value_cache": "value",
        "block_tables": "block_table",
        "kv_seqlen": "context_lens",
        "qk_scale": "scale_value",
        "output": "out",
    }

    query: Tensor
    key: Tensor
    num_heads: int
    num_kv_heads: int
    scale_value: float
    value: Tensor | None = None  #: if absent, the key's first `mla_vheadsize` channels
    mla_vheadsize: int | None = None
    q_rope: Tensor | None = None
    k_rope: Tensor | None = None
    block_table: Tensor | None = None
    seq_len: Tensor | list[int] | None = None  #: of the queries; 1 if absent
    context_lens: Tensor | list[int] | None = None  #: of the keys; `seq_len` if absent
    mask: Tensor | None = None
    out: Tensor | None = None
    lse: Tensor | None = None
    # What single operators interpret.
    mask_type: int | str | None = None
    calc_type: str | None = None
    cache_mode: str | None = None
    input_layout: str | None = None
    return_lse: bool = False
    pre_out: Tensor | None = None
    prev_lse: Tensor | None = None
    quant_type: int = 0
    k_descale: Tensor | None = None
    v_descale: Tensor | None = None

    def __post_init__(self) -> None:
        self.key_heads = self.num_kv_heads or self.num_heads
        self.q = _tokens("query", self.query, self.num_heads)

    def problem(self, mask: Mask) -> Attention:
        spans, table = self._spans(), self.block_table
        tensors = {"key": self.key, "value": self.value, "k_rope": self.k_rope}
        given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        if table is None:
            keys = {name: _tokens(name, tensor, self.key_heads) for name, tensor in given.items()}
        elif is_nz(self.key, self.key_heads, self.q.shape[-1]):
            lengths = [span.key_length for span in spans]
            used, table, _ = take_blocks(table, lengths, by_row(self.key))
            keys = {name: self._from_nz(name, cache, used) for name, cache in given.items()}
        else:
            keys = {name: _cache(name, cache, self.key_heads) for name, cache in given.items()}

        key, size = keys["key"], self.mla_vheadsize
        if size is not None and not 0 < size <= key.shape[-1]:
            fail(f"mla_vheadsize must be in [1, {key.shape[-1]}], but got {size}")
        value = keys.get("value", key[..., :size])
        check_heads(self.q, key, value, self.num_heads, paged=table is not None)
        problem = Attention(self.q, key, value, spans, self.scale_value, table)
        if self.q_rope is not None:
            rope = _tokens("q_rope", self.q_rope, self.num_heads)
            problem = problem._replace(
                query_rope=rope_channels("q_rope", rope, self.q),
                key_rope=rope_channels("k_rope", keys["k_rope"], key),
            )
        return self._masked(problem, mask)

    def attend(self, mask: Mask) -> Attended:
        check_float(query=self.query)
        tensors = {name: getattr(self, name) for name in ("key", "value", "q_rope", "k_rope")}
        check_same_dtype(query=self.query, **tensors)
        return attend(self.problem(mask))

    def write(self, output: Tensor) -> Tensor:
        """Store [1, tokens, heads, size] in `out`, which may have its heads in one dimension."""
        assert self.out is not None
        check_float(out=self.out)
        output = output[0].flatten(1) if self.out.dim() == 2 else output[0]
        check_shape("out", self.out, output.shape)
        return self.out.copy_(output)

    def empty_output(self) -> Tensor:
        size = self.q.shape[-1]
        if self.value is not None and not is_nz(self.key, self.key_heads, size):
            split = _tokens if self.block_table is None else _cache
            size = split("value", self.value, self.key_heads).shape[-1]
        elif self.value is not None:
            size = self.value.shape[1] * self.value.shape[3] // self.key_heads
        return self.query.new_empty(*self.q.shape[1:3], size)

    def no_workspace(self) -> Tensor:
        return self.query.new_empty(0, dtype=torch.uint8)

    def _from_nz(self, name: str, cache: Tensor, used: Tensor) -> Tensor:
        if cache.dim() != 4 or cache.shape[::2] != self.key.shape[::2]:
            fail(
                f"{name} must be in NZ like key {list(self.key.shape)}, but got {list(cache.shape)}"
            )
        return split_heads(name, by_row(cache[used]).flatten(2), self.key_heads)

    def _spans(self) -> list[Span]:
        key_lengths = as_list(self.seq_len if self.context_lens is None else self.context_lens)
        query_lengths = [1] * len(key_lengths) if self.seq_len is None else as_list(self.seq_len)
        return packed_spans(query_lengths, key_lengths, paged=self.block_table is not None)

    def _masked(self, problem: Attention, kind: Mask) -> Attention:
        if kind is Mask.NONE:
            return problem
        if kind in (Mask.CAUSAL, Mask.CAUSAL_FROM_START):
            spans = [banded(span, from_end=kind is Mask.CAUSAL) for span in problem.spans]
            return problem._replace(spans=spans)

        rows = max((span.query_length for span in problem.spans), default=0)
        columns = max((span.key_length for span in problem.spans), default=0)
        if self.mask is None:
            fail(f"mask_type {self.mask_type} needs a mask")
        check_rank("mask", self.mask, 2, 4)
        mask = self.mask
        if mask.dim() == 4 and mask.shape[-1] == 16 and chosen_chip().takes_nz_masks:
            mask = by_row(mask).flatten(2).unsqueeze(1)
        if kind is Mask.HIDES:
            mask = mask.unsqueeze(1) if mask.dim() == 3 else mask[(None,) * (4 - mask.dim())]
            return problem._replace(mask=mask[..., :rows, :columns] != 0)
        check_float(mask=mask)
        if kind is Mask.ADDED_BY_TOKEN:
            spans = [span._replace(mask_row=span.query_start) for span in problem.spans]
            problem = problem._replace(spans=spans)
        return problem._replace(bias=mask[(None,) * (4 - mask.dim())])


def atb_operator(schema: str, **options: Any) -> Callable[[Callable[[Any], Any]], Operator]:
    """Declare an operator that, unless it has a fake kernel, returns nothing or its `out`."""
    options.setdefault("fake_kernel", lambda call: None if schema.endswith("()") else call.out)
    return operator(schema, call=AtbCall, **options)


def mask_for(mask_type: int | str | None, choices: Mapping[Any, Mask]) -> Mask:
    check_choice("mask_type", mask_type, choices)
    if choices[mask_type] is Mask.UNDESCRIBED:
        not_implemented(f"mask_type={mask_type!r}")
    return choices[mask_type]


def _tokens(name: str, tensor: Tensor, heads: int) -> Tensor:
    check_rank(name, tensor, 2, 3)
    return _cache(name, tensor.unsqueeze(0), heads)


def _cache(name: str, tensor: Tensor, heads: int) -> Tensor:
    check_rank(name, tensor, 3, 4)
    tensor = split_heads(name, tensor, heads) if tensor.dim() == 3 else tensor
    if tensor.shape[2] != heads:
        fail(f"{name} must have {heads} heads, but has {tensor.shape[2]}")
    return tensor
