"""ATB's multi-head latent attention, whose keys come as a latent part and a rotary part."""

import dataclasses
import functools

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples
from torch_npu._ops._core.checks import check_choice, check_shape, fail, not_implemented
from torch_npu._ops.attention._atb import AtbCall, Mask, atb_operator, mask_for
from torch_npu._ops.attention._core import WORKSPACE, merge

_CACHED = (
    "Tensor q_nope, Tensor q_rope, Tensor ctkv, Tensor k_rope, Tensor block_tables,"
    " SymInt[] context_lens, int q_headnum, float qk_scale, int kv_headnum"
)
_OPTIONS = (
    "Tensor? mask=None, SymInt[]? qseqlen=None, Tensor? qk_descale=None, Tensor? pv_descale=None,"
    " str? mask_type=None, str? calc_type=None, str? cache_mode=None"
)
_RING = (
    "Tensor q_nope, Tensor q_rope, Tensor k_nope, Tensor k_rope, Tensor value, Tensor mask,"
    " Tensor seqlen, int head_num, int kv_head_num, *, Tensor? pre_out=None, Tensor? prev_lse=None,"
    " float qk_scale=1, str? kernel_type=None, str? mask_type=None, str? input_layout=None,"
    " str? calc_type=None"
)
_MASKS = {
    None: Mask.NONE,
    "undefined": Mask.NONE,
    "mask_type_spec": Mask.ADDED_BY_TOKEN,
    "mask_type_free": Mask.UNDESCRIBED,
}
_RING_MASKS = {None: Mask.NONE, "no_mask": Mask.NONE, "mask_type_triu": Mask.CAUSAL_FROM_START}

_ring_operator = functools.partial(atb_operator, any_device=["seqlen"], hints=["kernel_type"])


def _decode(call: AtbCall) -> tuple[Tensor, Tensor]:
    calculations = (None, "calc_type_undefined", "calc_type_spec", "calc_type_ring")
    check_choice("calc_type", call.calc_type, calculations)
    if call.cache_mode == "int8_nzcache":
        not_implemented("cache_mode='int8_nzcache'")
    check_choice("cache_mode", call.cache_mode, (None, "krope_ctkv", "nzcache"))
    attended = call.attend(mask_for(call.mask_type, _MASKS))
    output = attended.output[0]
    lse = attended.logsumexp[0].unsqueeze(-1) if call.return_lse else output.new_empty(0)
    return output, lse.to(output.dtype)


def _fake_with_lse(call: AtbCall) -> tuple[Tensor, Tensor]:
    shape = (*call.q.shape[1:3], 1) if call.return_lse else (0,)
    return call.empty_output(), call.query.new_empty(shape)


def _write_both(call: AtbCall, output: Tensor, lse: Tensor | None) -> tuple[Tensor, Tensor]:
    assert call.lse is not None
    if lse is not None:
        check_shape("the log-sum-exp", call.lse, lse.shape)
    written = call.write(output.unsqueeze(0))
    return written, call.lse if lse is None else call.lse.copy_(lse)


@atb_operator(
    f"npu_multi_head_latent_attention({_CACHED}, *, {_OPTIONS}) -> Tensor",
    fake_kernel=AtbCall.empty_output,
    lacks={"mask_type": '"mask_type_free"', "cache_mode": '"int8_nzcache"'},
)
def latent_attention(call: AtbCall) -> Tensor:
    """Return softmax(qk_scale * (q_nope @ ctkv.T + q_rope @ k_rope.T)) @ ctkv, from a paged cache.

    The layouts are those of `_npu_paged_attention`. Each sequence has one query, or `qseqlen`.
    "mask_type_spec" adds `mask`, [tokens, keys], to the scores.
    With `return_lse`, a second result is the scores' log-sum-exp, as [tokens, heads, 1].
    """
    return _decode(call)[0]


@atb_operator(
    f"npu_multi_head_latent_attention.out({_CACHED}, *, {_OPTIONS}, Tensor(a!) output)"
    " -> Tensor(a!)",
)
def latent_attention_out(call: AtbCall) -> Tensor:
    """`npu_multi_head_latent_attention`, into `output`."""
    return call.write(latent_attention.delegate(call.given).unsqueeze(0))


@atb_operator(
    f"npu_multi_head_latent_attention.lse({_CACHED}, bool return_lse, *, {_OPTIONS},"
    " Tensor? workspace=None) -> (Tensor, Tensor)",
    ignored=WORKSPACE,
    fake_kernel=_fake_with_lse,
)
def latent_attention_lse(call: AtbCall) -> tuple[Tensor, Tensor]:
    """`npu_multi_head_latent_attention`, and the log-sum-exp if `return_lse`."""
    return _decode(call)


@atb_operator(
    f"npu_multi_head_latent_attention.lse_out({_CACHED}, bool return_lse, *, {_OPTIONS},"
    " Tensor? workspace=None, Tensor(a!) output, Tensor(b!) lse) -> (Tensor(a!), Tensor(b!))",
    ignored=WORKSPACE,
    fake_kernel=lambda call: (call.out, call.lse),
)
def latent_attention_lse_out(call: AtbCall) -> tuple[Tensor, Tensor]:
    """`npu_multi_head_latent_attention`, into `output` and, if `return_lse`, `lse`."""
    output, lse = latent_attention_lse.delegate(call.given)
    return _write_both(call, output, lse if call.return_lse else None)


@atb_operator(
    f"_npu_multi_head_latent_attention_get_workspace.lse({_CACHED}, bool return_lse, *,"
    f" {_OPTIONS}) -> Tensor",
    fake_kernel=AtbCall.no_workspace,
)
def latent_attention_get_workspace(call: AtbCall) -> Tensor:
    """The `workspace` for `npu_multi_head_latent_attention`: empty, as it needs none here."""
    return call.no_workspace()


def _ring_step(call: AtbCall) -> tuple[Tensor, Tensor]:
    check_choice("input_layout", call.input_layout, (None, "type_bsnd"))
    check_choice("calc_type", call.calc_type, (None, "calc_type_first_ring", "calc_type_default"))
    if isinstance(call.seq_len, Tensor) and call.seq_len.dim() == 2:
        check_shape("seqlen", call.seq_len, [2, call.seq_len.shape[1]])
        call = dataclasses.replace(call, seq_len=call.seq_len[0], context_lens=call.seq_len[1])
    attended = call.attend(mask_for(call.mask_type, _RING_MASKS))
    output, lse = attended.output[0], attended.logsumexp[0].float()
    if call.calc_type == "calc_type_default":
        if call.pre_out is None or call.prev_lse is None:
            fail("calc_type_default needs pre_out and prev_lse")
        check_shape("pre_out", call.pre_out, output.shape)
        check_shape("prev_lse", call.prev_lse, lse.T.shape)
        output, lse = merge(
            torch.stack([output, call.pre_out]), torch.stack([lse, call.prev_lse.T])
        )
    return output.to(call.query.dtype), lse.T


def _fake_ring_step(call: AtbCall) -> tuple[Tensor, Tensor]:
    lse = call.query.new_empty(call.num_heads, call.q.shape[1], dtype=torch.float32)
    return call.empty_output(), lse


@_ring_operator(
    f"npu_ring_mla({_RING}) -> (Tensor, Tensor)",
    fake_kernel=_fake_ring_step,
)
def ring_mla(call: AtbCall) -> tuple[Tensor, Tensor]:
    """Latent attention over one part of the keys, and its float32 log-sum-exp, [heads, tokens].

    `seqlen` holds each sequence's length, or a row for the queries and a row for the keys.
    With "mask_type_triu", query i sees keys 0 to i. "calc_type_default" joins the results with
    `pre_out` and `prev_lse`, from other keys; "calc_type_first_ring", the default, starts afresh.
    """
    return _ring_step(call)


@_ring_operator(
    f"npu_ring_mla.out({_RING}, Tensor(a!) output, Tensor(b!) softmax_lse) -> (Tensor(a!),"
    " Tensor(b!))",
    fake_kernel=lambda call: (call.out, call.lse),
)
def ring_mla_out(call: AtbCall) -> tuple[Tensor, Tensor]:
    """`npu_ring_mla`, into `output` and `softmax_lse`, which may be `pre_out` and `prev_lse`."""
    return _write_both(call, *ring_mla.delegate(call.given))


def _cached(make: Make) -> tuple[object, ...]:
    tensors = make(2, 2, 4), make(2, 2, 2), make(3, 2, 1, 4), make(3, 2, 1, 2)
    return *tensors, make.exactly([[1, -1], [2, 0]]), [2, 3], 2, 0.5, 1


def _uncached(make: Make) -> tuple[object, ...]:
    tensors = make(3, 2, 4), make(3, 2, 2), make(5, 2, 4), make(5, 2, 2), make(5, 2, 3), make(4, 4)
    return *tensors, make.exactly([[1, 2], [2, 3]]), 2, 2


@latent_attention.samples
def _(make: Make) -> Samples:
    yield Sample(*_cached(make))


@latent_attention_out.samples
def _(make: Make) -> Samples:
    yield Sample(*_cached(make), output=make(2, 2, 4))


@latent_attention_lse.samples
@latent_attention_get_workspace.samples
def _(make: Make) -> Samples:
    yield Sample(*_cached(make), True, calc_type="calc_type_ring")


@latent_attention_lse_out.samples
def _(make: Make) -> Samples:
    yield Sample(*_cached(make), True, output=make(2, 2, 4), lse=make(2, 2, 1))


@ring_mla.samples
def _(make: Make) -> Samples:
    earlier = {"pre_out": make(3, 2, 3), "prev_lse": make(2, 3, dtype=torch.float32)}
    yield Sample(*_uncached(make), calc_type="calc_type_default", **earlier)


@ring_mla_out.samples
def _(make: Make) -> Samples:
    results = {"output": make(3, 2, 3), "softmax_lse": make(2, 3, dtype=torch.float32)}
    yield Sample(*_uncached(make), mask_type="mask_type_triu", **results)
