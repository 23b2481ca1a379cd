"""A call of `npu_fusion_attention` or of its gradient, in any version."""

import functools
from typing import ClassVar

import torch
from torch import Tensor

from torch_npu._kernels.attention import Attended, Attention, Span
from torch_npu._kernels.dropout import Dropout
from torch_npu._ops._core import Call
from torch_npu._ops._core.checks import (
    check_choice,
    check_dtype,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    check_together,
    fail,
    not_implemented,
)
from torch_npu._ops.attention._core import attend, attend_backward, sink_gradient
from torch_npu._ops.attention._dropout import next_seed_and_offset
from torch_npu._ops.attention._layouts import (
    as_list,
    as_mask,
    banded,
    check_heads,
    from_bsnd,
    lengths_from_ends,
    packed_spans,
    rope_channels,
    to_bsnd,
    with_sparse_mode,
)
from torch_npu._ops.attention._statistics import REPEATS, heads_first, repeated, tokens_first
from torch_npu._ops.attention._whole import sequences_of

#: A long ALiBi matrix may be given as just its last rows.
ALIBI_ROWS = 1024
#: In these modes `atten_mask` is a fixed triangle, which only tells a chip that there is a mask.
COMPRESSED_MODES = (2, 3, 4, 6, 7, 8)


class TrainingCall(Call):
    renamed: ClassVar[dict[str, str]] = {
        "pre_tockens": "pre_tokens",
        "next_tockens": "next_tokens",
        "scale_value": "scale",
    }

    lacks: ClassVar[dict[str, str]] = {"pse_type": "2 and 3"}

    query: Tensor
    key: Tensor
    value: Tensor
    head_num: int
    input_layout: str
    pse: Tensor | None = None
    atten_mask: Tensor | None = None
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    scale: float = 1.0
    keep_prob: float = 1.0
    pre_tokens: int = 2147483647
    next_tokens: int = 2147483647
    prefix: list[int] | None = None
    actual_seq_qlen: list[int] | Tensor | None = None
    actual_seq_kvlen: list[int] | Tensor | None = None
    sparse_mode: int = 0
    pse_type: int = 1
    softmax_layout: str = ""
    sink: Tensor | None = None
    dropout_mask: Tensor | None = None
    seed: int | Tensor | None = 0
    offset: int | Tensor | None = 0
    # Only the gradient has these.
    dy: Tensor | None = None
    softmax_max: Tensor | None = None
    softmax_sum: Tensor | None = None
    attention_in: Tensor | None = None

    def __post_init__(self) -> None:
        self.layout = self.input_layout.upper()
        check_choice("input_layout", self.layout, ("BSH", "SBH", "BSND", "BNSD", "TND"))
        self.packed = self.layout == "TND"
        modes = (0, 1, 2, 3, 4, 6, 7, 8) if self.packed else range(7)
        check_choice(f"sparse_mode, in layout {self.layout},", self.sparse_mode, modes)
        check_choice("softmax_layout", self.softmax_layout, ("", "TND") if self.packed else ("",))
        check_choice("pse_type", self.pse_type, range(4))
        if self.pse_type > 1:
            not_implemented(f"pse_type={self.pse_type}")
        if not 0 < self.keep_prob <= 1:
            fail(f"keep_prob must be in (0, 1], but got {self.keep_prob}")
        check_together(query_rope=self.query_rope, key_rope=self.key_rope)
        check_float(query=self.query, pse=self.pse, sink=self.sink)
        check_same_dtype(
            query=self.query,
            key=self.key,
            value=self.value,
            query_rope=self.query_rope,
            key_rope=self.key_rope,
        )
        self.q = to_bsnd("query", self.query, self.layout, self.head_num)
        key_heads = self.key.shape[-1] // max(self.q.shape[-1], 1) if self.key.dim() else 0
        self.k = to_bsnd("key", self.key, self.layout, key_heads)
        self.v = to_bsnd("value", self.value, self.layout, key_heads)
        check_heads(self.q, self.k, self.v, self.head_num)
        check_shape("sink", self.sink, [self.head_num])
        check_rank("pse", self.pse, 4)
        self.mask = self._mask()

    def _mask(self) -> Tensor | None:
        if self.atten_mask is None:
            return None
        mask = as_mask("atten_mask", self.atten_mask)
        if self.sparse_mode in COMPRESSED_MODES:
            return None
        queries, keys = self.q.shape[1], self.k.shape[1]
        if not self.packed and mask.shape[2:] not in ((queries, keys), (1, keys)):
            fail(
                f"in sparse_mode {self.sparse_mode}, atten_mask must end in [{queries}, {keys}], "
                f"but got shape {list(self.atten_mask.shape)}"
            )
        return mask

    @functools.cached_property
    def spans(self) -> list[Span]:
        if self.packed:
            query_ends, key_ends = as_list(self.actual_seq_qlen), as_list(self.actual_seq_kvlen)
            if not query_ends or not key_ends:
                fail("layout TND needs actual_seq_qlen and actual_seq_kvlen")
            spans = packed_spans(
                lengths_from_ends("actual_seq_qlen", query_ends),
                lengths_from_ends("actual_seq_kvlen", key_ends),
            )
        elif as_list(self.actual_seq_qlen) and as_list(self.actual_seq_kvlen):
            fail(f"actual_seq_qlen and actual_seq_kvlen need layout TND, but got {self.layout}")
        else:
            batch, queries = self.q.shape[:2]
            spans = [Span(index, 0, queries, 0, self.k.shape[1]) for index in sequences_of(batch)]
        return spans if self.atten_mask is None else self._sparse(spans)

    def _sparse(self, spans: list[Span]) -> list[Span]:
        mode, band = self.sparse_mode, (self.pre_tokens, self.next_tokens)
        if mode <= 4:
            return with_sparse_mode(spans, mode, *band)
        if mode <= 6:
            if len(self.prefix or ()) != len(spans):
                fail(f"prefix must hold {len(spans)} lengths, but got {self.prefix}")
            pairs = zip(spans, self.prefix or (), strict=True)
            return [banded(span)._replace(prefix=max(length, 0)) for span, length in pairs]
        # The queries were cut between devices, in the last sequence (7) or in the first (8).
        used = [index for index, span in enumerate(spans) if span.query_length] or [0]
        cut = used[-1] if mode == 7 else used[0]
        causal = with_sparse_mode(spans, 3 if mode == 7 else 2, *band)
        causal[cut] = banded(spans[cut], *band)
        return causal

    def score_count(self) -> int:
        if self.packed:
            return self.head_num * sum(s.query_length * s.key_length for s in self.spans)
        return self.head_num * self.q.shape[0] * self.q.shape[1] * self.k.shape[1]

    def _problem(self, seed: int, offset: int) -> Attention:
        query, key, bias = self.q, self.k, self.pse
        if self.query_rope is not None and self.key_rope is not None:
            query = self._with_rope("query_rope", query, self.query_rope)
            key = self._with_rope("key_rope", key, self.key_rope)
            check_heads(query, key, self.v, self.head_num)
        compressed = self._is_pse_compressed()
        return Attention(
            query,
            key,
            self.v,
            self.spans,
            self.scale,
            mask=self.mask,
            bias=bias[:, :, -1:] if bias is not None and compressed else bias,
            bias_scale=self.scale if self.pse_type == 1 else 1.0,
            bias_by_distance=compressed,
            sink=self.sink,
            dropout=self._dropout(seed, offset),
        )

    def _with_rope(self, name: str, tensor: Tensor, rope: Tensor) -> Tensor:
        rope = to_bsnd(name, rope, self.layout, tensor.shape[2])
        return torch.cat([tensor, rope_channels(name, rope, tensor)], dim=-1)

    def _is_pse_compressed(self) -> bool:
        if self.pse is None or self.pse.shape[2] != ALIBI_ROWS:
            return False
        return self.packed or self.q.shape[1] > ALIBI_ROWS

    def _dropout(self, seed: int, offset: int) -> Dropout | None:
        if self.keep_prob == 1:
            return None
        if self.dropout_mask is not None:
            check_dtype("dropout_mask", self.dropout_mask, [torch.uint8])
            if (bits := 8 * self.dropout_mask.numel()) < self.score_count():
                fail(f"dropout_mask must hold {self.score_count()} bits, but got {bits}")
        return Dropout(self.keep_prob, seed, offset, self.dropout_mask)

    def _given_stream(self) -> tuple[int, int]:
        return int(self.seed or 0), int(self.offset or 0)

    def forward(self) -> tuple[Tensor, Tensor, Tensor, int, int]:
        seed, offset = self._given_stream()
        if self.keep_prob < 1 and seed == 0 and self.dropout_mask is None:
            seed, offset = next_seed_and_offset()
        output, maximum, total = attend(self._problem(seed, offset))
        output = from_bsnd(output, self.layout)
        return output, self._stored(maximum), self._stored(total), seed, offset

    def empty_results(self) -> tuple[Tensor, Tensor, Tensor]:
        output = from_bsnd(self.q.new_empty(*self.q.shape[:3], self.v.shape[3]), self.layout)
        batch, queries, heads, _ = self.q.shape
        shape = (queries, heads, REPEATS) if self.packed else (batch, heads, queries, REPEATS)
        wide = torch.promote_types(self.query.dtype, torch.float32)
        return output, *(self.q.new_empty(shape, dtype=wide) for _ in range(2))  # type: ignore[return-value]

    def backward(self) -> dict[str, Tensor]:
        """The gradient of each tensor that was given, by its name."""
        output, statistic, _ = self.empty_results()

        def given(name: str, like: Tensor) -> Tensor:
            tensor: Tensor | None = getattr(self, name)
            if tensor is None:
                fail(f"{name} is needed: pass what the forward call returned")
            check_float(**{name: tensor})
            check_shape(name, tensor, like.shape)
            return tensor.to(like.dtype)

        grad, mixed = (
            to_bsnd(name, given(name, output), self.layout, self.head_num)
            for name in ("dy", "attention_in")
        )
        maximum, total = (self._loaded(given(n, statistic)) for n in ("softmax_max", "softmax_sum"))
        attended = Attended(mixed, maximum, total)
        stream = self._given_stream() if self.keep_prob < 1 else (0, 0)  # reading it may wait
        dq, dk, dv, dbias = attend_backward(self._problem(*stream), attended, grad)

        size = self.q.shape[-1]
        parts = {"query": dq[..., :size], "key": dk[..., :size], "value": dv}
        if self.query_rope is not None:
            parts |= {"query_rope": dq[..., size:], "key_rope": dk[..., size:]}
        gradients = {name: from_bsnd(part, self.layout) for name, part in parts.items()}
        if self.pse is not None and dbias is not None:
            unread_rows = self.pse.shape[2] - dbias.shape[2]
            gradients["pse"] = torch.nn.functional.pad(dbias, (0, 0, unread_rows, 0))
        if self.sink is not None:
            gradients["sink"] = sink_gradient(self.sink, attended, grad)
        return gradients

    def _stored(self, statistic: Tensor) -> Tensor:
        """A [batch, queries, heads] statistic as a chip stores it."""
        if not self.packed:
            return repeated(statistic.transpose(1, 2))
        if self.softmax_layout == "TND":
            return repeated(statistic[0])
        return repeated(heads_first(statistic[0], self._query_lengths()))

    def _loaded(self, stored: Tensor) -> Tensor:
        if not self.packed:
            return stored[..., 0].transpose(1, 2)
        if self.softmax_layout == "TND":
            return stored[None, ..., 0]
        return tokens_first(stored[..., 0], self._query_lengths()).unsqueeze(0)

    def _query_lengths(self) -> list[int]:
        return [span.query_length for span in self.spans]
