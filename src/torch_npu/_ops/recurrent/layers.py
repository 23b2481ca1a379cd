"""One GRU or LSTM layer over (steps, batch, features), in one direction, and an LSTM cell."""

import warnings

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_float,
    check_rank,
    check_shape,
    check_shapes,
    check_together,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.numerics import widen

_ONE_LAYER_ONLY = {
    "has_biases": "upstream always adds the biases that it is given",
    "num_layers": "it must be 1",
    "dropout": "it acts between layers, as in torch.nn, and there is only one (it warns)",
    "train": "it switches only dropout",
    **dict.fromkeys(("bidirectional", "batch_first"), "it must be False"),
}
_LACKS = {"num_layers": "above 1", "bidirectional": "True", "batch_first": "True"}


def _over_time(steps: list[tuple[Tensor, ...]], dtype: torch.dtype) -> tuple[Tensor, ...]:
    return tuple(torch.stack(values).to(dtype) for values in zip(*steps, strict=True))


@operator(
    "npu_gru(Tensor input, Tensor hx, Tensor weight_input, Tensor weight_hidden,"
    " Tensor bias_input, Tensor bias_hidden, Tensor seq_length, bool has_biases, int num_layers,"
    " float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor, Tensor,"
    " Tensor, Tensor, Tensor)",
    differentiable=[0, 1],
    ignored={**_ONE_LAYER_ONLY, "seq_length": "upstream does not pass it to the chip"},
    lacks=_LACKS,
)
def npu_gru(
    input: Tensor,
    hx: Tensor,
    weight_input: Tensor,
    weight_hidden: Tensor,
    bias_input: Tensor,
    bias_hidden: Tensor,
) -> tuple[Tensor, ...]:
    """`nn.GRU`'s layer, given its weights transposed.

    Returns, for every step: the state, twice; the update, reset and new gates; and the state's
    share of the new gate, before the reset.
    """
    size = _state_size("hx", hx, input)
    check_shape("weight_input", weight_input, (input.shape[2], 3 * size))
    check_shape("weight_hidden", weight_hidden, (size, 3 * size))
    check_shapes([3 * size], bias_input=bias_input, bias_hidden=bias_hidden)

    state = widen(hx).reshape(hx.shape[-2:])
    steps: list[tuple[Tensor, ...]] = []
    weight, bias = widen(weight_hidden), widen(bias_hidden)
    for projected in widen(input) @ widen(weight_input) + bias_input:
        from_input, from_state = projected.chunk(3, 1), (state @ weight + bias).chunk(3, 1)
        reset, update = ((from_input[gate] + from_state[gate]).sigmoid() for gate in (0, 1))
        new = (from_input[2] + reset * from_state[2]).tanh()
        state = new.lerp(state, update)
        steps.append((state, state, update, reset, new, from_state[2]))
    return _over_time(steps, bias_input.dtype)


@operator(
    "npu_lstm(Tensor input, Tensor weight, Tensor bias, Tensor seq_mask, Tensor h, Tensor c,"
    " bool has_biases, int num_layers, float dropout, bool train, bool bidirectional,"
    " bool batch_first, bool flag_seq, bool direction) -> (Tensor, Tensor, Tensor, Tensor, Tensor,"
    " Tensor, Tensor, Tensor)",
    differentiable=[0, 1, 2],
    ignored={**_ONE_LAYER_ONLY, "seq_mask": "only flag_seq reads it"},
    lacks={**_LACKS, "flag_seq": "True"},
)
def npu_lstm(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    h: Tensor,
    c: Tensor,
    flag_seq: bool,
    direction: bool,
) -> tuple[Tensor, ...]:
    """`nn.LSTM`'s layer, given cat([weight_ih, weight_hh], 1).T and the sum of its biases.

    Returns, for every step: h, twice; c; the input, cell, forget and output gates; and tanh(c).
    With `direction`, it runs from the last step to the first.
    """
    size = _state_size("h", h, input)
    check_shape("c", c, h.shape)
    check_shape("weight", weight, (input.shape[2] + size, 4 * size))
    check_shape("bias", bias, [4 * size])

    if flag_seq:
        not_implemented("flag_seq")
    for_input, for_state = widen(weight).tensor_split([input.shape[2]])
    h, c = (widen(state).reshape(state.shape[-2:]) for state in (h, c))
    projected, order = (widen(input) @ for_input + bias).unbind(), -1 if direction else 1
    steps: list[tuple[Tensor, ...]] = []
    for from_input in projected[::order]:
        h, c, *gates = _lstm_step(from_input + h @ for_state, c)
        steps.append((h, h, c, *gates))
    return _over_time(steps[::order], input.dtype)


@operator(
    "npu_lstm_cell(Tensor input, Tensor w_ih, Tensor w_hh, Tensor h, Tensor c, Tensor? b_ih=None,"
    " Tensor? b_hh=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    differentiable=[0, 1, 2],
)
def npu_lstm_cell(
    input: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    h: Tensor,
    c: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
) -> tuple[Tensor, ...]:
    """`nn.LSTMCell`, given its weights transposed.

    The results are those of `npu_lstm` for one step, but h and c, the second and third, lack the
    dimension of steps.
    """
    check_float(input=input, w_ih=w_ih, w_hh=w_hh, h=h, c=c)
    check_rank("input", input, 2)
    check_rank("h", h, 2)
    size = h.shape[1]
    check_shapes([input.shape[0], size], h=h, c=c)
    check_shape("w_ih", w_ih, (input.shape[1], 4 * size))
    check_shape("w_hh", w_hh, (size, 4 * size))
    check_together(b_ih=b_ih, b_hh=b_hh)
    check_shapes([4 * size], b_ih=b_ih, b_hh=b_hh)

    sums = widen(input) @ widen(w_ih) + widen(h) @ widen(w_hh)
    if b_ih is not None and b_hh is not None:
        sums = sums + b_ih + b_hh
    h, c, *gates = (result.to(input.dtype) for result in _lstm_step(sums, widen(c)))
    return h[None].clone(), h, c, *(gate[None] for gate in gates)


def _lstm_step(sums: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    """The new h and c; the input, cell, forget and output gates; and tanh(c)."""
    i, f, j, o = sums.chunk(4, 1)
    i, f, j, o = i.sigmoid(), f.sigmoid(), j.tanh(), o.sigmoid()
    c = f * c + i * j
    return o * c.tanh(), c, i, j, f, o, c.tanh()


@npu_gru.check
@npu_lstm.check
def _(
    input: Tensor, num_layers: int, dropout: float, bidirectional: bool, batch_first: bool
) -> None:
    check_float(input=input)
    check_rank("input", input, 3)
    if input.shape[0] == 0:
        fail("input must have at least one step")
    if num_layers != 1 or bidirectional or batch_first:
        not_implemented("num_layers > 1, bidirectional or batch_first")
    if dropout:
        warnings.warn(f"dropout={dropout} has no effect: it acts between layers", stacklevel=1)


def _state_size(name: str, state: Tensor, input: Tensor) -> int:
    check_rank(name, state, 2, 3)
    check_shape(name, state, (1, input.shape[1], state.shape[-1])[-state.dim() :])
    return state.shape[-1]


_ONE_LAYER = True, 1, 0.0, True, False, False


@npu_gru.samples
def _(make: Make) -> Samples:
    terms = make(3, 6), make(2, 6), make(6), make(6)
    yield Sample(make(2, 2, 3), make(1, 2, 2), *terms, make.exactly([]), *_ONE_LAYER)


@npu_lstm.samples
def _(make: Make) -> Samples:
    for backwards in (False, True):
        layer, state = (make(5, 8), make(8)), (make(1, 2, 2), make(1, 2, 2))
        yield Sample(make(2, 2, 3), *layer, make.exactly([]), *state, *_ONE_LAYER, False, backwards)


@npu_lstm_cell.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3), make(3, 8), make(2, 8), make(2, 2), make(2, 2), make(8), make(8))
