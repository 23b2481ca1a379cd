"""Half-precision attention on the kernels that PyTorch ships: cuDNN, flash and memory-efficient.

They keep only the log-sum-exp of each row's scores, and finding the maximum would take a second
pass over them. So the log-sum-exp stands in for the maximum, and the sum that goes with it is 1.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import cuda

from torch_npu._kernels.attention import BACKWARD, FORWARD, Attended, Attention, Gradients, Span
from torch_npu._kernels.cuda import cuda_kernel, with_aligned_rows

aten = torch.ops.aten

#: How far a query sees to the left and to the right, when the last one is level with the last key.
Window = tuple[int, int]
UNBOUNDED = -1
FULL, CAUSAL = (UNBOUNDED, UNBOUNDED), (UNBOUNDED, 0)
#: Sequences are counted along an axis of the launch grid.
MOST_SEQUENCES = 2**16 - 1


def _swapped(*tensors: Tensor) -> list[Tensor]:
    """Between [batch, tokens, heads, size] and [batch, heads, tokens, size]."""
    return [tensor.transpose(1, 2) for tensor in tensors]


@dataclasses.dataclass
class _Library:
    """One family of kernels. Tensors are as in `Attention`, and `lse` is [batch, heads, tokens]."""

    problem: Attention
    window: Window

    @functools.cached_property
    def inputs(self) -> list[Tensor]:
        return [with_aligned_rows(tensor) for tensor in self.problem[:3]]

    def forward(self) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def backward(self, grad: Tensor, output: Tensor, lse: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    @property
    def blind(self) -> Tensor | None:
        """Which queries see no key, if any can. It broadcasts to [batch, queries, heads]."""
        return None


class _Cudnn(_Library):
    def forward(self) -> tuple[Tensor, Tensor]:
        output, lse, *_ = aten._scaled_dot_product_cudnn_attention.default(
            *_swapped(*self.inputs),
            None,
            True,
            0.0,
            self.window == CAUSAL,
            scale=self.problem.scale,
        )
        return output.transpose(1, 2), lse.flatten(2)

    def backward(self, grad: Tensor, output: Tensor, lse: Tensor) -> Sequence[Tensor]:
        query, key, _ = self.inputs
        no_seed = lse.new_empty((), dtype=torch.int64)
        gradients = aten._scaled_dot_product_cudnn_attention_backward.default(
            *_swapped(self._like_query(grad), *self.inputs, self._like_query(output)),
            logsumexp=lse.unsqueeze(-1),
            philox_seed=no_seed,
            philox_offset=no_seed,
            attn_bias=None,
            cum_seq_q=None,
            cum_seq_k=None,
            max_q=query.shape[1],
            max_k=key.shape[1],
            dropout_p=0.0,
            is_causal=self.window == CAUSAL,
            scale=self.problem.scale,
        )
        return _swapped(*gradients)

    def _like_query(self, tensor: Tensor) -> Tensor:
        """PyTorch caches cuDNN's plans for an output that is laid out as its forward pass did."""
        order = [*sorted(range(3), key=self.inputs[0].stride, reverse=True), 3]
        dense = with_aligned_rows(tensor.permute(order).contiguous())
        return dense.permute([order.index(dim) for dim in range(4)])


class _Flash(_Library):
    """Takes any window, and sequences that are packed into a batch of one."""

    @property
    def is_packed(self) -> bool:
        return len(self.problem.spans) != len(self.problem.query)

    def forward(self) -> tuple[Tensor, Tensor]:
        output, lse, *_ = aten._flash_attention_forward.default(
            *self._unbatched(*self.inputs), **self._options(), return_debug_mask=False
        )
        return (output[None], lse[None]) if self.is_packed else (output, lse)

    def backward(self, grad: Tensor, output: Tensor, lse: Tensor) -> Sequence[Tensor]:
        grad, output = with_aligned_rows(grad), with_aligned_rows(output)
        no_seed = lse.new_empty(2, dtype=torch.uint64)
        gradients = aten._flash_attention_backward.default(
            *self._unbatched(grad, *self.inputs, output, lse),
            **self._options(),
            rng_state=no_seed,
            unused=no_seed,
        )
        return [gradient[None] for gradient in gradients] if self.is_packed else gradients

    def _unbatched(self, *tensors: Tensor) -> Sequence[Tensor]:
        return [tensor[0] for tensor in tensors] if self.is_packed else tensors

    def _options(self) -> dict[str, Any]:
        spans = [span for span in self.problem.spans if span.query_length]
        lengths = [span.query_length for span in spans], [span.key_length for span in spans]
        starts: Any = None, None
        if self.is_packed:
            sums = [list(itertools.accumulate(each, initial=0)) for each in lengths]
            starts = torch.tensor(sums, dtype=torch.int32, device="cpu")
            starts = starts.to(self.problem.query.device, non_blocking=True)
        return {
            "cum_seq_q": starts[0],
            "cum_seq_k": starts[1],
            "max_q": max(lengths[0]),
            "max_k": max(lengths[1]),
            "dropout_p": 0.0,
            "is_causal": self.window == CAUSAL,
            "scale": self.problem.scale,
            "window_size_left": self.window[0],
            "window_size_right": self.window[1],
        }


class _FlashWithPaddedValues(_Flash):
    """For values narrower than the keys, as in latent attention. Flash takes only one size."""

    @functools.cached_property
    def inputs(self) -> list[Tensor]:
        return [*map(with_aligned_rows, self.problem[:2]), self._padded(self.problem.value)]

    def forward(self) -> tuple[Tensor, Tensor]:
        output, lse = super().forward()
        return self._cut(output), lse

    def backward(self, grad: Tensor, output: Tensor, lse: Tensor) -> Sequence[Tensor]:
        dquery, dkey, dvalue = super().backward(self._padded(grad), self._padded(output), lse)
        return dquery, dkey, self._cut(dvalue)

    def _padded(self, tensor: Tensor) -> Tensor:
        return with_aligned_rows(F.pad(tensor, (0, self.problem.key.shape[-1] - tensor.shape[-1])))

    def _cut(self, tensor: Tensor) -> Tensor:
        return tensor[..., : self.problem.value.shape[-1]]


class _Efficient(_Library):
    """Takes any mask, as a bias, and needs a key head for each query head."""

    def forward(self) -> tuple[Tensor, Tensor]:
        output, lse, *_ = aten._scaled_dot_product_efficient_attention.default(
            *self._arguments(), True, 0.0, self.window == CAUSAL, scale=self.problem.scale
        )
        return output.transpose(1, 2), lse[..., : output.shape[2]]

    def backward(self, grad: Tensor, output: Tensor, lse: Tensor) -> Sequence[Tensor]:
        # The kernel works out the strides of these two from their sizes.
        grad, output = _swapped(*(with_aligned_rows(t.contiguous()) for t in (grad, output)))
        no_seed = torch.zeros((), dtype=torch.int64, device="cpu")
        gradients = aten._scaled_dot_product_efficient_attention_backward.default(
            grad,
            *self._arguments(),
            out=output,
            logsumexp=F.pad(lse, (0, -lse.shape[-1] % 32), value=torch.inf),
            philox_seed=no_seed,
            philox_offset=no_seed,
            dropout_p=0.0,
            grad_input_mask=[True, True, True, False],
            is_causal=self.window == CAUSAL,
            scale=self.problem.scale,
        )
        dquery, *shared = _swapped(*gradients[:3])
        if self._group > 1:
            shared = [gradient.unflatten(2, (-1, self._group)).sum(3) for gradient in shared]
        return dquery, *shared

    @property
    def _group(self) -> int:
        return self.problem.query.shape[2] // self.problem.key.shape[2]

    def _arguments(self) -> list[Tensor | None]:
        query, *shared = self.inputs
        if self._group > 1:
            shared = [tensor.repeat_interleave(self._group, 2) for tensor in shared]
        return [*_swapped(query, *shared), self._bias()]

    def _bias(self) -> Tensor | None:
        if self._hidden is None or self.blind is None:
            return None
        batch, queries, heads, _ = self.problem.query.shape
        keys = self.problem.key.shape[1]
        bias = self.problem.query.new_zeros(*self._hidden.shape[:3], keys + -keys % 16)[..., :keys]
        # Blind queries see everything, and are zeroed later, so no softmax is over nothing.
        bias.masked_fill_(self._hidden & ~self.blind.mT.unsqueeze(-1), -torch.inf)
        return bias.expand(batch, heads, queries, keys)

    @functools.cached_property
    def _hidden(self) -> Tensor | None:
        if self.problem.mask is None:
            return None
        span = self.problem.spans[0]
        queries, keys = span.query_length, span.key_length
        hidden = self.problem.mask[: len(self.problem.spans), :, :queries, :keys].bool()
        if not _is_banded(span):
            return hidden
        low, high = _band(span)
        return hidden | ~hidden.new_ones(queries, keys).triu_(low).tril_(high)

    @functools.cached_property
    def blind(self) -> Tensor | None:
        return None if self._hidden is None else self._hidden.all(-1).mT


def _band(span: Span) -> tuple[int, int]:
    """The span's `low` and `high`, cut to the distances that occur in it."""
    return max(span.low, 1 - span.query_length), min(span.high, span.key_length - 1)


def _is_banded(span: Span) -> bool:
    return _band(span) != (1 - span.query_length, span.key_length - 1)


def _window(spans: Sequence[Span]) -> Window | None:
    """The one window that gives every span its band, if there is one."""
    if not any(map(_is_banded, spans)):
        return FULL
    diagonals = [span.key_length - span.query_length for span in spans]
    pairs = list(zip(spans, diagonals, strict=True))
    left = min(diagonal - span.low for span, diagonal in pairs)
    right = min(span.high - diagonal for span, diagonal in pairs)
    # Flash attention measures windows against the keys, so it mistakes those of longer queries.
    if min(left, right, *diagonals) < 0 or any(
        _band(span) != _band(span._replace(low=diagonal - left, high=diagonal + right))
        for span, diagonal in pairs
    ):
        return None
    return (
        left if left < max(span.key_length for span in spans) - 1 else UNBOUNDED,
        right if right < max(span.query_length for span in spans) - 1 else UNBOUNDED,
    )


def _is_uniform(problem: Attention) -> bool:
    """Whether each entry of the batch is one whole sequence, all with the same band."""
    (batch, queries, *_), first = problem.query.shape, problem.spans[0]
    shared = (0, queries, 0, problem.key.shape[1], first.low, first.high, 0, 0, 0)
    return list(problem.spans) == [(index, *shared) for index in range(batch)]


def _is_packed(problem: Attention) -> bool:
    """Whether the sequences fill a batch of one, end to end."""
    queries = keys = 0
    for span in problem.spans:
        follows = (span.query_start, span.key_start) == (queries, keys)
        if not follows or span.prefix or bool(span.query_length) != bool(span.key_length):
            return False
        queries, keys = queries + span.query_length, keys + span.key_length
    return problem.query.shape[:2] == (1, queries) and problem.key.shape[:2] == (1, keys)


def _is_plain(problem: Attention) -> bool:
    extras = problem.block_table, problem.query_rope, problem.bias, problem.sink, problem.dropout
    return (
        all(extra is None for extra in extras)
        and problem.query.dtype in (torch.float16, torch.bfloat16)
        and all(
            t.dtype == problem.query.dtype and 0 < t.numel() < 2**31 and t.shape[-1] % 8 == 0
            for t in problem[:3]
        )
        and problem.key.shape[:3] == problem.value.shape[:3]
        and len(problem.key) == len(problem.query)
        and problem.scale > 0
        and problem.mask_block == (1, 1)
        and 0 < len(problem.spans) <= MOST_SEQUENCES
        # For single queries, flash attention reorders its statistics and cuDNN plans at each step.
        and max(span.query_length for span in problem.spans) > 1
    )


def _prefers_cudnn(device: torch.device) -> bool:
    """As PyTorch does: its flash kernel does not use the matrix units of Hopper and later."""
    return torch.cuda.get_device_capability(device)[0] in (9, 10)


def _choose(problem: Attention, backward: bool) -> _Library | None:
    if not _is_plain(problem):
        return None
    is_uniform = _is_uniform(problem)
    if not is_uniform and (problem.mask is not None or not _is_packed(problem)):
        return None
    spans = problem.spans[:1] if is_uniform else [s for s in problem.spans if s.query_length]
    query, key, value = _swapped(*problem[:3])
    ungrouped = cuda.SDPAParams(query, query, query, None, 0.0, False, False)
    if problem.mask is not None:
        # A band joins the mask, which must not grow on that account.
        is_whole = 1 not in problem.mask.shape[2:]
        fits = (is_whole or not _is_banded(spans[0])) and problem.mask.numel() < 2**30
        usable = fits and cuda.can_use_efficient_attention(ungrouped)
        return _Efficient(problem, FULL) if usable else None

    window = _window(spans)
    if window is None:
        return None
    # cuDNN and the memory-efficient kernel put the first query level with the first key.
    is_square = query.shape[2] == key.shape[2]
    is_simple = is_uniform and (window == FULL or (window == CAUSAL and is_square))
    params = cuda.SDPAParams(query, key, value, None, 0.0, is_simple and window == CAUSAL, True)
    # PyTorch applies the backward kernels' limits on this only to tensors that require grad.
    size = max(query.shape[-1], value.shape[-1]) if backward else 0
    if (
        is_simple
        and size <= 128
        and _prefers_cudnn(query.device)
        and cuda.can_use_cudnn_attention(params)
    ):
        return _Cudnn(problem, window)
    if size <= 192 and cuda.can_use_flash_attention(params):
        return _Flash(problem, window)
    if is_simple and cuda.can_use_efficient_attention(ungrouped):
        return _Efficient(problem, window)
    as_wide_as_keys = cuda.SDPAParams(query, key, key, None, 0.0, False, True)
    is_narrow = value.shape[-1] < key.shape[-1]
    if is_narrow and size <= 192 and cuda.can_use_flash_attention(as_wide_as_keys):
        return _FlashWithPaddedValues(problem, window)
    return None


def applies(problem: Attention, backward: bool = False) -> bool:
    return _choose(problem, backward) is not None


@cuda_kernel(FORWARD, applies=applies)
def attend(problem: Attention) -> Attended:
    library = _choose(problem, backward=False)
    assert library is not None
    output, lse = library.forward()
    maximum, total = lse.mT, torch.ones_like(lse).mT
    if (blind := library.blind) is not None:
        output.masked_fill_(blind.unsqueeze(-1), 0)
        maximum.masked_fill_(blind, torch.finfo(lse.dtype).min)
        total.masked_fill_(blind, 0)
    return Attended(output, maximum, total)


@cuda_kernel(BACKWARD, applies=functools.partial(applies, backward=True))
def attend_backward(problem: Attention, attended: Attended, grad: Tensor) -> Gradients:
    library = _choose(problem, backward=True)
    assert library is not None
    lse = attended.logsumexp.float()
    if (blind := library.blind) is not None:
        lse.masked_fill_(blind, torch.inf)  # which makes each of the row's probabilities zero
    return Gradients(*library.backward(grad, attended.output, lse.mT.contiguous()))
