"""A call of `npu_fused_infer_attention_score`, or of one of its relatives."""

from typing import ClassVar

import torch
from torch import Tensor

from torch_npu._kernels.attention import Attention, Span
from torch_npu._ops._core import Call
from torch_npu._ops._core.checks import (
    FLOATS,
    check_choice,
    check_dtype,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.elements import E4M3, E5M2, INT8, element_for, encode
from torch_npu._ops._lib.nz import by_row
from torch_npu._ops._lib.scales import scale_values
from torch_npu._ops.attention._caches import readable
from torch_npu._ops.attention._core import attend
from torch_npu._ops.attention._dequantize import CacheScale, per_channel
from torch_npu._ops.attention._layouts import (
    as_mask,
    check_heads,
    from_bsnd,
    lengths_from_ends,
    packed_spans,
    rope_channels,
    split_heads,
    to_bsnd,
    with_sparse_mode,
)

#: Where there are two names, the second is the result's.
LAYOUTS = (
    *("BSH", "BSND", "BNSD", "NSD", "TND", "NTD", "TND_NTD", "NTD_TND"),
    *("BNSD_BSND", "BSH_BNSD", "BSND_BNSD", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD"),
)
COMPRESSED_MODES = (2, 3, 4)
TREE_MODE = 9


class InferenceCall(Call):
    renamed: ClassVar[dict[str, str]] = {
        "actual_seq_qlen": "actual_seq_lengths",
        "actual_seq_kvlen": "actual_seq_lengths_kv",
        "num_query_heads": "num_heads",
        "softmax_scale": "scale",
        "scale_value": "scale",
        "return_softmax_lse": "softmax_lse_flag",
        "deq_scale1": "dequant_scale1",
        "deq_scale2": "dequant_scale2",
        "dequant_scale_key": "key_antiquant_scale",
        "dequant_offset_key": "key_antiquant_offset",
        "dequant_scale_value": "value_antiquant_scale",
        "dequant_offset_value": "value_antiquant_offset",
        "key_quant_mode": "key_antiquant_mode",
        "value_quant_mode": "value_antiquant_mode",
        "quant_scale_out": "quant_scale2",
        "quant_offset_out": "quant_offset2",
    }

    lacks: ClassVar[dict[str, str]] = {
        "block_table": "with an int8 query",
        "out_dtype": "without `quant_scale_out`",
        "sparse_mode": str(TREE_MODE),
    }

    query: Tensor
    value: Tensor
    key: Tensor | None = None  #: absent where only the results' shapes are asked for
    input_layout: str = "BSH"
    num_heads: int = 1
    num_key_value_heads: int = 0
    scale: float = 1.0
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    pse_shift: Tensor | None = None
    learnable_sink: Tensor | None = None
    softmax_lse_flag: bool = False

    atten_mask: Tensor | None = None
    sparse_mode: int = 0
    pre_tokens: int = 2147483647
    next_tokens: int = 2147483647
    actual_seq_lengths: list[int] | None = None
    actual_seq_lengths_kv: list[int] | None = None
    query_padding_size: Tensor | None = None
    kv_padding_size: Tensor | None = None
    block_table: Tensor | None = None
    block_size: int = 0
    key_shared_prefix: Tensor | None = None
    value_shared_prefix: Tensor | None = None
    actual_shared_prefix_len: list[int] | None = None

    antiquant_scale: Tensor | None = None
    antiquant_offset: Tensor | None = None
    antiquant_mode: int = 0
    key_antiquant_scale: Tensor | None = None
    key_antiquant_offset: Tensor | None = None
    key_antiquant_mode: int = 0
    value_antiquant_scale: Tensor | None = None
    value_antiquant_offset: Tensor | None = None
    value_antiquant_mode: int = 0
    dequant_scale1: Tensor | None = None
    quant_scale1: Tensor | None = None
    dequant_scale2: Tensor | None = None
    quant_scale2: Tensor | None = None
    quant_offset2: Tensor | None = None
    out_dtype: int | None = None

    attention_out: Tensor | None = None
    softmax_lse: Tensor | None = None

    def __post_init__(self) -> None:
        check_choice("input_layout", self.input_layout, LAYOUTS)
        self.layout, _, result_layout = self.input_layout.partition("_")
        self.result_layout = result_layout or self.layout
        self.packed, self.paged = "T" in self.layout, self.block_table is not None
        self.key_heads = self.num_key_value_heads or self.num_heads
        check_dtype("query", self.query, (*FLOATS, torch.int8))
        if self.paged and self.query.dtype == torch.int8:
            not_implemented("an int8 query with a block_table")
        self.q = to_bsnd("query", self.query, self.layout, self.num_heads)
        self.v = self._tokens("value", self.value)
        self.element = element_for(
            "out_dtype",
            self.out_dtype if self.quant_scale2 is not None else None,
            (INT8, E4M3, E5M2),
        )
        if self.out_dtype is not None and self.quant_scale2 is None:
            not_implemented("out_dtype without quant_scale_out")
        if self.key is not None:
            self._check_options()

    def _check_options(self) -> None:
        if self.sparse_mode == TREE_MODE:
            not_implemented(f"sparse_mode={TREE_MODE}")
        check_choice("sparse_mode", self.sparse_mode, range(5))
        check_same_dtype(key=self.key, value=self.value)
        check_float(pse_shift=self.pse_shift, learnable_sink=self.learnable_sink)
        check_rank("pse_shift", self.pse_shift, 4)
        check_shape("learnable_sink", self.learnable_sink, [self.num_heads])
        for needed, given in (
            ("query_rope", "key_rope"),
            ("key_rope", "query_rope"),
            ("key_shared_prefix", "value_shared_prefix"),
            ("value_shared_prefix", "key_shared_prefix"),
            ("key_antiquant_scale", "value_antiquant_scale"),
            ("value_antiquant_scale", "key_antiquant_scale"),
            ("key_antiquant_scale", "key_antiquant_offset"),
            ("value_antiquant_scale", "value_antiquant_offset"),
            ("antiquant_scale", "antiquant_offset"),
            ("quant_scale2", "quant_offset2"),
            ("actual_seq_lengths_kv", "block_table"),
        ):
            if getattr(self, needed) is None and getattr(self, given) is not None:
                fail(f"{given} needs {needed}")
        extras = (self.key_shared_prefix, self.query_padding_size, self.kv_padding_size)
        if (self.paged or self.packed) and any(extra is not None for extra in extras):
            fail("a shared prefix or left padding cannot go with block_table or a packed layout")
        scales = (self.dequant_scale1, self.quant_scale1, self.dequant_scale2)
        if any((scale is None) == (self.query.dtype == torch.int8) for scale in scales):
            fail("dequant_scale1, quant_scale1 and dequant_scale2 go with an int8 query, all three")

    def _tokens(self, name: str, tensor: Tensor) -> Tensor:
        """A view of keys or values in BSND. A cache in NZ keeps its channels in two dimensions."""
        if not self.paged:
            return to_bsnd(name, tensor, self.layout, self.key_heads)
        check_rank(f"{name}, with a block_table,", tensor, 3, 5)
        view = split_heads(name, tensor, self.key_heads) if tensor.dim() == 3 else by_row(tensor)
        if view.shape[2] != self.key_heads or self.block_size not in (0, view.shape[1]):
            fail(
                f"{name} must be [blocks, block_size, heads * size] or [blocks, heads, block_size, "
                f"size] for {self.key_heads} heads and block_size {self.block_size}, "
                f"but got {list(tensor.shape)}"
            )
        return view

    def empty_results(self) -> tuple[Tensor, Tensor]:
        size = self.v.shape[3:].numel() * (8 if self.value.dtype == torch.int32 else 1)
        dtype = self.element.storage if self.quant_scale2 is not None else self._float_dtype
        output = self.q.new_empty(*self.q.shape[:3], size, dtype=dtype)
        lse = self._lse_layout(self.q.new_empty(self.q.shape[:3], dtype=torch.float32))
        return from_bsnd(output, self.result_layout), lse

    @property
    def _float_dtype(self) -> torch.dtype:
        return self.query.dtype if self.query.is_floating_point() else torch.float16

    def _lse_layout(self, lse: Tensor) -> Tensor:
        if not self.softmax_lse_flag:
            return lse.new_empty(0)
        return from_bsnd(lse.unsqueeze(-1), "TND" if self.packed else "BNSD")

    def results(self) -> tuple[Tensor, Tensor]:
        attended = attend(self._problem())
        output = attended.output
        if self.quant_scale1 is not None and self.dequant_scale2 is not None:
            output = output * self._factor("quant_scale1") * self._factor("dequant_scale2")
        if self.quant_scale2 is None:
            output = output.to(self._float_dtype)
        else:
            output = output.float() * per_channel("the output's scale", self.quant_scale2, output)
            if self.quant_offset2 is not None:
                output = output + per_channel("the output's offset", self.quant_offset2, output)
            output = encode(output, self.element)
        lse = attended.logsumexp if self.softmax_lse_flag else attended.total
        return from_bsnd(output, self.result_layout), self._lse_layout(lse.float())

    def _factor(self, name: str) -> Tensor:
        factor = scale_values(getattr(self, name))
        if factor.numel() != 1:
            fail(f"{name} must have one element, but got shape {list(factor.shape)}")
        return factor.reshape(())

    def _problem(self) -> Attention:
        assert self.key is not None
        query, key, value = self.q, self._tokens("key", self.key), self.v
        query_rope = key_rope = None
        if self.query_rope is not None and self.key_rope is not None:
            check_same_dtype(query=query, query_rope=self.query_rope, key_rope=self.key_rope)
            query_rope = to_bsnd("query_rope", self.query_rope, self.layout, self.num_heads)
            query_rope = rope_channels("query_rope", query_rope, query)
            key_rope = rope_channels("key_rope", self._tokens("key_rope", self.key_rope), key)
        spans, scales = self._spans(key.shape[1]), self._cache_scales()
        prefixes = []
        if self.key_shared_prefix is not None and self.value_shared_prefix is not None:
            if key_rope is not None or self.kv_padding_size is not None:
                fail("a shared prefix cannot go with key_rope or kv_padding_size")
            prefixes = [
                self._prefix("key_shared_prefix", self.key_shared_prefix, key),
                self._prefix("value_shared_prefix", self.value_shared_prefix, value),
            ]
            check_shape("value_shared_prefix", prefixes[1], [len(prefixes[0]), *value.shape[2:]])

        problem = Attention(
            *(query, key, value, spans, self.scale, self.block_table, query_rope, key_rope),
            bias=self.pse_shift,
            sink=self.learnable_sink,
        )
        problem = readable(problem, prefixes, scales)
        key, value = problem.key, problem.value
        check_same_dtype(query=query, key=key)
        if self.dequant_scale1 is not None:
            query, key, value = query * self._factor("dequant_scale1"), key.float(), value.float()
        check_heads(query, key, value, self.num_heads, problem.block_table is not None)
        if key.shape[2] != self.key_heads:
            fail(f"key must have num_key_value_heads = {self.key_heads}, but has {key.shape[2]}")

        spans, mask = self._masked(list(problem.spans))
        return problem._replace(query=query, key=key, value=value, spans=spans, mask=mask)

    def _prefix(self, name: str, prefix: Tensor, own: Tensor) -> Tensor:
        check_same_dtype(key=own, **{name: prefix})
        prefix = self._tokens(name, prefix)
        check_shape(f"{name}, as BSND,", prefix, [1, prefix.shape[1], *own.shape[2:]])
        length, *_ = self.actual_shared_prefix_len or [prefix.shape[1]]
        if not 0 <= length <= prefix.shape[1]:
            fail(f"actual_shared_prefix_len must be in [0, {prefix.shape[1]}], but got {length}")
        return prefix[0, :length]

    def _cache_scales(self) -> tuple[CacheScale, ...]:
        if self.key_antiquant_scale is not None:
            parts = ("scale", "offset", "mode")
            return tuple(
                CacheScale(name, *(getattr(self, f"{name}_antiquant_{part}") for part in parts))
                for name in ("key", "value")
            )
        scales, offsets = self.antiquant_scale, self.antiquant_offset
        if scales is None:
            return ()
        for name, both in (("antiquant_scale", scales), ("antiquant_offset", offsets)):
            if both is not None and both.shape[:1] != (2,):
                fail(
                    f"{name} must have size 2 first, for key and value, but got {list(both.shape)}"
                )
        return tuple(
            CacheScale(
                name, scales[i], None if offsets is None else offsets[i], self.antiquant_mode
            )
            for i, name in enumerate(("key", "value"))
        )

    @property
    def _is_decoding(self) -> bool:
        return not self.packed and self.q.shape[1] == 1

    def _spans(self, keys: int) -> list[Span]:
        query_lengths, key_lengths = self.actual_seq_lengths, self.actual_seq_lengths_kv
        if self.packed:
            if not query_lengths or not key_lengths:
                fail(f"layout {self.layout} needs the lengths of both the queries and the keys")
            if not self.paged:
                key_lengths = lengths_from_ends("the key lengths", key_lengths)
            query_lengths = lengths_from_ends("the query lengths", query_lengths)
            return packed_spans(query_lengths, key_lengths, self.paged)

        queries = self.q.shape[1]
        if self._is_decoding:
            query_places = self._places("query", None, None, queries)
        else:
            query_places = self._places("query", query_lengths, self.query_padding_size, queries)
        key_places = self._places("key", key_lengths, self.kv_padding_size, keys)
        return [
            Span(index, *query, *key, mask_row=query[0], mask_column=key[0])
            for index, (query, key) in enumerate(zip(query_places, key_places, strict=True))
        ]

    def _places(
        self, name: str, lengths: list[int] | None, padding: Tensor | None, size: int
    ) -> list[tuple[int, int]]:
        """Each sequence's start and length. With `padding`, all end that far from the end."""
        batch = self.q.shape[0]
        if not lengths:
            return [(0, size)] * batch
        if 1 < len(lengths) < batch:
            fail(f"a batch of {batch} needs that many {name} lengths or one, but got {lengths}")
        lengths = list(lengths) * batch if len(lengths) == 1 else lengths[:batch]
        if padding is None:
            return [(0, length) for length in lengths]
        end = size - max(int(padding), 0)
        return [(end - length, length) for length in lengths]

    def _masked(self, spans: list[Span]) -> tuple[list[Span], Tensor | None]:
        compressed = self.sparse_mode in COMPRESSED_MODES
        if self.atten_mask is None:
            if compressed and any(span.query_length > 1 for span in spans):
                fail(f"sparse_mode {self.sparse_mode} needs a triangle of 2048 rows as atten_mask")
            return spans, None
        mask = as_mask("atten_mask", self.atten_mask)
        if self._is_decoding and self.query_rope is None:
            # A chip's decoding kernel has no sparse modes.
            if compressed and mask.shape[-1] == mask.shape[-2]:
                return spans, None
            return spans, mask.transpose(0, 2) if self.atten_mask.dim() == 2 else mask
        if compressed or (self.query_padding_size is None and self.kv_padding_size is None):
            spans = with_sparse_mode(spans, self.sparse_mode, self.pre_tokens, self.next_tokens)
        return spans, None if compressed else mask
