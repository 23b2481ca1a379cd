"""The gated delta rule: in chunks for prefill, and token by token for decoding."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_dtype,
    check_float,
    check_in_range,
    check_rank,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.numerics import widen

CHUNK = 64


def _per_value_head(
    query: Tensor, key: Tensor, value: Tensor, beta: Tensor | None, g: Tensor | None, scale: float
) -> list[Tensor]:
    """q, k, v, beta and g, each of shape (tokens, value heads, features or 1)."""
    v = widen(value)
    q, k = (widen(x).repeat_interleave(v.shape[1] // x.shape[1], 1) for x in (query, key))
    ones = torch.ones_like(v[..., :1])
    return [
        q * scale,
        k,
        v,
        ones if beta is None else ones * beta[..., None],
        0 * ones if g is None else ones * g[..., None],
    ]


def _lengths(actual_seq_lengths: Tensor, tokens: int) -> list[int]:
    """These decide how many steps run, so the host has to wait for them."""
    lengths: list[int] = actual_seq_lengths.tolist()
    if min(lengths, default=0) < 0 or sum(lengths) != tokens:
        fail(f"actual_seq_lengths must be lengths that add up to {tokens}, but got {lengths}")
    return lengths


def _chunk(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, beta: Tensor, g: Tensor
) -> tuple[Tensor, Tensor]:
    """A token's correction depends on those before it, which makes a triangular system."""
    total = g.cumsum(1)
    # Each pair's own sum: a difference of totals loses all that comes after a gate of -1e9.
    decay = g.expand(-1, -1, g.shape[1]).tril(-1).cumsum(1).exp().tril()
    surprise = beta * (v - total.exp() * (k @ state.mT))
    corrections = torch.linalg.solve_triangular(
        beta * (k @ k.mT) * decay, surprise, upper=False, unitriangular=True
    )
    out = total.exp() * (q @ state.mT) + (q @ k.mT * decay) @ corrections
    return out, state * total[:, -1:].exp() + corrections.mT @ (k * decay[:, -1:].mT)


@operator(
    "npu_chunk_gated_delta_rule(Tensor query, Tensor key, Tensor value, *, Tensor? beta=None,"
    " Tensor? initial_state=None, Tensor? actual_seq_lengths=None, float? scale=None,"
    " Tensor? g=None) -> (Tensor, Tensor)"
)
def npu_chunk_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    beta: Tensor | None,
    initial_state: Tensor | None,
    actual_seq_lengths: Tensor | None,
    scale: float | None,
    g: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Run the gated delta rule over packed sequences, and return the outputs and the last states.

    For each token and value head, S *= exp(g), then S += beta * outer(v - S @ k, k), and the
    output is scale * S @ q. The states S have shape (sequences, value heads, Dv, Dk). `scale` is 1
    by default.
    """
    assert initial_state is not None and actual_seq_lengths is not None
    inputs = _per_value_head(query, key, value, beta, g, 1.0 if scale is None else scale)
    out, states, end = torch.empty_like(value), torch.empty_like(initial_state), 0
    for sequence, length in enumerate(_lengths(actual_seq_lengths, len(value))):
        state, end = initial_state[sequence].to(inputs[0].dtype), end + length
        for start in range(end - length, end, CHUNK):
            tokens = slice(start, min(start + CHUNK, end))
            by_head, state = _chunk(state, *(x[tokens].transpose(0, 1) for x in inputs))
            out[tokens] = by_head.transpose(0, 1)
        states[sequence] = state
    return out, states


@operator(
    "npu_recurrent_gated_delta_rule(Tensor query, Tensor key, Tensor value, Tensor(a!) state, *,"
    " Tensor? beta=None, float? scale=None, Tensor? actual_seq_lengths=None,"
    " Tensor? ssm_state_indices=None, Tensor? num_accepted_tokens=None, Tensor? g=None,"
    " Tensor? gk=None) -> Tensor"
)
def npu_recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    beta: Tensor | None,
    scale: float | None,
    actual_seq_lengths: Tensor | None,
    ssm_state_indices: Tensor | None,
    num_accepted_tokens: Tensor | None,
    g: Tensor | None,
    gk: Tensor | None,
) -> Tensor:
    """Run `npu_chunk_gated_delta_rule`'s rule over a few tokens, and keep each token's state.

    Token t writes its state to `state[ssm_state_indices[t]]`. A sequence starts from the slot of
    its last accepted token, by default its first. exp(gk) decays each key feature further.
    """
    assert actual_seq_lengths is not None and ssm_state_indices is not None and scale is not None
    lengths = _lengths(actual_seq_lengths, len(value))
    q, k, v, beta, g = _per_value_head(query, key, value, beta, g, scale)
    decay = (g if gk is None else g + gk).exp()
    slots = ssm_state_indices.long()
    check_in_range("ssm_state_indices", slots, 0, len(state))
    accepted = (
        torch.ones_like(actual_seq_lengths) if num_accepted_tokens is None else num_accepted_tokens
    )
    check_values(
        ((accepted >= 1) & (accepted <= actual_seq_lengths)) | (actual_seq_lengths == 0),
        "num_accepted_tokens must be from 1 to each sequence's length",
    )

    # With the longest first, the sequences that are still running are always the first few.
    order = actual_seq_lengths.argsort(descending=True)[: sum(length > 0 for length in lengths)]
    starts = (actual_seq_lengths.cumsum(0) - actual_seq_lengths)[order]
    current, out = state[slots[starts + accepted[order] - 1]].to(v.dtype), torch.empty_like(v)
    for step in range(max(lengths, default=0)):
        t = starts[: sum(length > step for length in lengths)] + step
        current = current[: len(t)] * decay[t, :, None]
        surprise = beta[t] * (v[t] - (current * k[t, :, None]).sum(-1))
        current = current + surprise[..., None] * k[t, :, None]
        out[t] = (current * q[t, :, None]).sum(-1)
        state[slots[t]] = current.to(state.dtype)
    return out.to(value.dtype)


@operator(
    "npu_recurrent_gated_delta_rule_functional(Tensor query, Tensor key, Tensor value,"
    " Tensor state, *, Tensor? beta=None, float? scale=None, Tensor? actual_seq_lengths=None,"
    " Tensor? ssm_state_indices=None, Tensor? num_accepted_tokens=None, Tensor? g=None,"
    " Tensor? gk=None) -> (Tensor, Tensor)",
    arguments_of=npu_recurrent_gated_delta_rule.reference,
)
def recurrent_into_a_copy(state: Tensor, **others: Any) -> tuple[Tensor, Tensor]:
    """Like `npu_recurrent_gated_delta_rule`, but it returns an updated copy of `state` too."""
    state = state.clone()
    return npu_recurrent_gated_delta_rule.reference(state=state, **others), state


@npu_chunk_gated_delta_rule.fake
def _(value: Tensor, initial_state: Tensor) -> tuple[Tensor, Tensor]:
    return value, initial_state


@npu_recurrent_gated_delta_rule.fake
def _(value: Tensor) -> Tensor:
    return value


@recurrent_into_a_copy.fake
def _(value: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    return value, state


@npu_chunk_gated_delta_rule.check
@npu_recurrent_gated_delta_rule.check
@recurrent_into_a_copy.check
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    beta: Tensor | None,
    g: Tensor | None,
    actual_seq_lengths: Tensor | None,
) -> None:
    check_float(query=query, key=key, value=value, beta=beta, g=g)
    check_rank("query", query, 3)
    check_shape("key", key, query.shape)
    check_shape("value", value, (query.shape[0], *value.shape[-2:]))
    if query.shape[1] == 0 or value.shape[1] % query.shape[1]:
        fail(f"value must have a multiple of {query.shape[1]} heads, but got {value.shape[1]}")
    for name, gate in {"beta": beta, "g": g}.items():
        check_shape(name, gate, value.shape[:2])
    if actual_seq_lengths is None:
        fail("actual_seq_lengths is required")
    check_dtype("actual_seq_lengths", actual_seq_lengths, INDICES)
    check_rank("actual_seq_lengths", actual_seq_lengths, 1)


@npu_chunk_gated_delta_rule.check
def _(key: Tensor, value: Tensor, initial_state: Tensor | None, actual_seq_lengths: Tensor) -> None:
    if initial_state is None:
        fail("initial_state is required")
    check_shape(
        "initial_state", initial_state, (*actual_seq_lengths.shape, *value.shape[1:], key.shape[2])
    )


@npu_recurrent_gated_delta_rule.check
@recurrent_into_a_copy.check
def _(
    key: Tensor,
    value: Tensor,
    state: Tensor,
    scale: float | None,
    actual_seq_lengths: Tensor,
    ssm_state_indices: Tensor | None,
    num_accepted_tokens: Tensor | None,
    gk: Tensor | None,
) -> None:
    check_shape("state", state, (*state.shape[:1], *value.shape[1:], key.shape[2]))
    if ssm_state_indices is None or scale is None:
        fail("ssm_state_indices and scale are required")
    check_dtype("ssm_state_indices", ssm_state_indices, INDICES)
    check_shape("ssm_state_indices", ssm_state_indices, value.shape[:1])
    check_shape("num_accepted_tokens", num_accepted_tokens, actual_seq_lengths.shape)
    check_shape("gk", gk, (*value.shape[:2], key.shape[2]))


def _sample(make: Make, *state: Tensor, **others: Tensor) -> Sample:
    gates = {"beta": make.uniform(5, 4), "g": -make.uniform(5, 4, dtype=torch.float32)}
    tokens = make(5, 2, 3), make(5, 2, 3, std=0.5), make(5, 4, 2)
    return Sample(
        *tokens, *state, actual_seq_lengths=make.exactly([2, 0, 3]), scale=0.5, **gates, **others
    )


@npu_chunk_gated_delta_rule.samples
def _(make: Make) -> Samples:
    yield _sample(make, initial_state=make(3, 4, 2, 3))


@npu_recurrent_gated_delta_rule.samples
@recurrent_into_a_copy.samples
def _(make: Make) -> Samples:
    slots, accepted = make.permutation(5), make.exactly([2, 1, 2])
    yield _sample(make, make(6, 4, 2, 3), ssm_state_indices=slots)
    yield _sample(
        make,
        make(6, 4, 2, 3),
        ssm_state_indices=slots,
        num_accepted_tokens=accepted,
        gk=-make.uniform(5, 4, 3),
    )
