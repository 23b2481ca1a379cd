"""Recurrent networks on the backing device's whole-sequence kernels.

PyTorch picks oneDNN and cuDNN by device name, and would run npu one time step at a time. What
those kernels do not cover still runs that way.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._aten import override_composite, run_default
from torch_npu._chip.scope import unjudged

_MODES = {"rnn_relu": 0, "rnn_tanh": 1, "lstm": 2, "gru": 3}  # as cuDNN and oneDNN number them


class Layer(NamedTuple):
    """One layer, in one direction or both."""

    kind: str
    input: Tensor  #: [time, batch, features], or packed
    states: list[Tensor]  #: h, and c for an LSTM, each [directions, batch, size]
    weights: list[list[Tensor]]  #: for each direction
    batch_sizes: list[int]  #: empty unless the input is packed


#: Returns the output, then the final states.
Kernel = Callable[[Layer], Sequence[Tensor]]


def _cudnn(layer: Layer) -> Sequence[Tensor]:
    hidden_size, output_size = layer.states[-1].size(2), layer.states[0].size(2)
    projection_size = 0 if output_size == hidden_size else output_size
    shape = (_MODES[layer.kind], hidden_size, projection_size, 1, False)
    weights = [weight for direction in layer.weights for weight in direction]
    count, bidirectional = len(layer.weights[0]), len(layer.weights) == 2
    with torch.no_grad():  # this copies: it cannot rebind npu weights as it does CUDA ones
        flat = torch._cudnn_rnn_flatten_weight(
            weights, count, layer.input.size(-1), *shape, bidirectional
        )
    hx, cx, *_ = (*(state.contiguous() for state in layer.states), None)
    train = torch.is_grad_enabled()  # with no dropout, it only keeps what backward needs
    results = torch.ops.aten._cudnn_rnn(
        layer.input, weights, count, flat, hx, cx, *shape, 0.0, train, bidirectional,
        layer.batch_sizes, None,
    )  # fmt: skip
    return results[: 1 + len(layer.states)]


def _each_direction(run: Callable[..., Sequence[Tensor]]) -> Kernel:
    """A kernel that calls `run(input, states, weights, reverse)`, in at least float32."""

    def kernel(layer: Layer) -> Sequence[Tensor]:
        def widen(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [x.to(torch.promote_types(x.dtype, torch.float32)).contiguous() for x in tensors]

        input, *states = widen([layer.input, *layer.states])
        results = [
            run(input, [state[direction] for state in states], widen(weights), direction == 1)
            for direction, weights in enumerate(layer.weights)
        ]
        outputs, *finals = zip(*results, strict=True)
        joined = [outputs[0] if len(outputs) == 1 else torch.cat(outputs, -1)]
        return [x.to(layer.input.dtype) for x in (*joined, *map(torch.stack, finals))]

    return kernel


@_each_direction
def _onednn_lstm(
    input: Tensor, states: list[Tensor], weights: list[Tensor], reverse: bool
) -> Sequence[Tensor]:
    has_biases = len(weights) == 4
    biases = weights[2:] or [torch.zeros_like(weight) for weight in weights]
    return torch.ops.aten.mkldnn_rnn_layer(
        input, *weights[:2], *biases, *states, reverse, [], _MODES["lstm"], states[0].size(1), 1,
        has_biases, False, False, torch.is_grad_enabled(),
    )[:3]  # fmt: skip


@_each_direction
def _cpu_gru(
    input: Tensor, states: list[Tensor], weights: list[Tensor], reverse: bool
) -> Sequence[Tensor]:
    """oneDNN has no kernel for it, but the inputs of all steps can share one matrix product."""
    input_weight, hidden_weight, *biases = weights
    input_bias, hidden_bias = biases or (None, None)
    order = slice(None, None, -1 if reverse else 1)
    (hidden,), outputs = states, []
    for gates in F.linear(input, input_weight, input_bias).unbind()[order]:
        hidden_gates = F.linear(hidden, hidden_weight, hidden_bias)
        hidden, _ = torch.ops.aten._thnn_fused_gru_cell.default(gates, hidden_gates, hidden)
        outputs.append(hidden)
    return torch.stack(outputs[order]), hidden


def _choose_cudnn(kind: str, input: Tensor, states: list[Tensor]) -> Kernel | None:
    cudnn = torch.backends.cudnn
    usable = cudnn.enabled and cudnn.is_available() and input.dtype in cudnn.CUDNN_TENSOR_DTYPES
    return _cudnn if usable else None


def _choose_on_cpu(kind: str, input: Tensor, states: list[Tensor]) -> Kernel | None:
    if input.dim() != 3 or input.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return None
    if kind == "lstm" and len(states) == 2 and states[0].shape == states[1].shape:
        onednn = torch.backends.mkldnn
        return _onednn_lstm if onednn.is_available() and onednn.enabled else None
    return _cpu_gru if kind == "gru" else None


def _is_plain(input: Tensor, others: list[Tensor]) -> bool:
    if input.numel() == 0 or torch._C._dispatch_isTensorSubclassLike(input):
        return False
    return all(x.dtype == input.dtype for x in others)  # or an error, unless autocast settles it


@unjudged
def _network(
    choose: Callable[..., Kernel | None], kind: str, overload: str, input: Tensor, *arguments: Any
) -> Any:
    packed = overload == "data"
    sizes: list[int] = arguments[0].tolist() if packed else []
    rest: tuple[Any, ...] = (*arguments[1:], False) if packed else arguments
    hx, params, _, layers, dropout, train, bidirectional, batch_first = rest
    states = list(hx) if kind == "lstm" else [hx]
    directions = 2 if bidirectional else 1
    batch = sizes[0] if packed else input.size(0 if batch_first else 1)
    kernel = choose(kind, input, states) if _is_plain(input, [*states, *params]) else None
    if kernel is None or any(x.shape[:2] != (layers * directions, batch) for x in states):
        return run_default(getattr(getattr(torch.ops.aten, kind), overload), input, *arguments)

    count = len(params) // (layers * directions)
    weights = [params[start : start + count] for start in range(0, len(params), count)]
    output, finals = input.transpose(0, 1) if batch_first else input, []
    for first in range(0, len(weights), directions):
        part = slice(first, first + directions)
        output = F.dropout(output, dropout, train) if first else output
        layer = Layer(kind, output, [x[part] for x in states], weights[part], sizes)
        output, *final = kernel(layer)
        finals.append(final)
    output = output.transpose(0, 1) if batch_first else output
    return output, *map(torch.cat, zip(*finals, strict=True))


for _kind, _overload in itertools.product(_MODES, ("input", "data")):
    _declare = functools.partial(override_composite, f"{_kind}.{_overload}")
    _declare(backing="cpu")(functools.partial(_network, _choose_on_cpu, _kind, _overload))
    _declare(backing="cuda")(functools.partial(_network, _choose_cudnn, _kind, _overload))
