"""`scaled_dot_product_attention`, where the backing device would build the whole score matrix.

That is with dropout, a narrower value or a mask that needs a gradient, among others. The core's
`Composites.cpp` then picks the operator that PyTorch keeps for devices such as npu. Its tensors are
[(batch,) heads, tokens, size].
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_npu._aten import override
from torch_npu._backing import DEVICE_TYPES
from torch_npu._kernels.attention import FAR, Attended, Attention, Span
from torch_npu._kernels.dropout import Dropout
from torch_npu._ops.attention._core import attend, attend_backward, attend_by_tiles
from torch_npu._ops.attention._dropout import next_seed_and_offset
from torch_npu._runtime.native import core

_FORWARD = "_scaled_dot_product_fused_attention_overrideable"
_BACKWARD = f"{_FORWARD}_backward"


def _backing_kernel(name: str) -> Callable[[Callable[..., Any]], None]:
    def declare(function: Callable[..., Any]) -> None:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            if not core().in_backing_scope():  # as without us
                raise NotImplementedError(f"{name} is implemented for npu tensors only")
            return function(*args, **kwargs)

        for backing in DEVICE_TYPES:
            override(name, key=backing.upper(), backing=backing)(kernel)

    return declare


def _with_batch(tensor: Tensor) -> Tensor:
    return tensor[(None,) * (4 - tensor.dim())]


def _tokens_first(tensor: Tensor) -> Tensor:
    return _with_batch(tensor).transpose(1, 2)


def _heads_first(tensor: Tensor, rank: int) -> Tensor:
    return tensor.transpose(1, 2)[0] if rank == 3 else tensor.transpose(1, 2)


def _problem(
    inputs: Sequence[Any], dropout_p: float, stream: Sequence[Any], causal: bool, scale: Any
) -> Attention:
    """`inputs` are the query, the key, the value, and the mask or None."""
    dtype, bias = inputs[0].dtype, inputs[3]
    if bias is not None:  # the kernel wants one dtype and dense rows, and copies cost far less
        dtype = torch.promote_types(dtype, bias.dtype)
        bias = _with_batch(bias.contiguous() if bias.dim() and bias.stride(-1) > 1 else bias)
    query, key, value = (_tokens_first(tensor).to(dtype) for tensor in inputs[:3])
    batch, queries, _, size = query.shape
    high = 0 if causal else FAR
    return Attention(
        *(query, key, value),
        [Span(index, 0, queries, 0, key.shape[1], high=high) for index in range(batch)],
        size**-0.5 if scale is None else scale,
        bias=bias,
        dropout=Dropout(1 - dropout_p, int(stream[0]), int(stream[1])) if dropout_p else None,
    )


@_backing_kernel(_FORWARD)
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    dropout_p: float = 0.0,
    causal: bool = False,
    return_debug_mask: bool = False,
    scale: float | None = None,
) -> tuple[Any, ...]:
    stream = next_seed_and_offset() if dropout_p else (0, 0)
    attended = attend(_problem((query, key, value, bias), dropout_p, stream, causal, scale))
    return (
        _heads_first(attended.output, query.dim()).to(query.dtype),
        _heads_first(attended.logsumexp, query.dim()),
        # In the places for nested tensors' offsets. Beside a mask of -1e38, the log-sum-exp has
        # rounded the sum away.
        *(attended.maximum, attended.total),
        *(query.shape[-2], key.shape[-2]),
        *(query.new_full([], number, dtype=torch.int64) for number in stream),
        query.new_empty(0),
    )


@_backing_kernel(_BACKWARD)
def _(grad: Tensor, *arguments: Any, scale: float | None = None) -> tuple[Tensor | None, ...]:
    inputs, (wanted, output, _, maximum, total) = arguments[:4], arguments[4:9]
    dropout_p, causal, *stream = arguments[-4:]
    problem = _problem(inputs, dropout_p, stream, causal, scale)
    mixed, dmixed = (_tokens_first(tensor).to(problem.query.dtype) for tensor in (output, grad))
    problem = problem._replace(bias_is_constant=not wanted[3])
    gradients = attend_backward(problem, Attended(mixed, maximum, total), dmixed)
    dbias = None if gradients.bias is None else gradients.bias.view(inputs[3].shape)
    return *(_heads_first(part, grad.dim()).to(grad.dtype) for part in gradients[:3]), dbias


@override(_BACKWARD, key="AutogradPrivateUse1")
def _(grad: Tensor | None, *arguments: Any, scale: float | None = None) -> Any:
    """Second derivatives come from the reference, as those of `npu_*` operators do."""
    if grad is None:
        return (None,) * 4
    if not torch.is_grad_enabled():
        with torch._C._AutoDispatchBelowAutograd():
            return getattr(torch.ops.aten, _BACKWARD).default(grad, *arguments, scale=scale)
    # A tensor that was passed twice must get each argument's gradient separately.
    inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in arguments[:4]]
    wanted, (dropout_p, causal, *stream) = arguments[4], arguments[-4:]
    with torch.autocast("npu", enabled=False):
        output = attend_by_tiles(_problem(inputs, dropout_p, stream, causal, scale)).output
    leaves: list[Any] = [tensor for tensor, want in zip(inputs, wanted, strict=True) if want]
    gradients = iter(torch.autograd.grad(output, leaves, _tokens_first(grad), create_graph=True))
    return tuple(next(gradients) if want else None for want in wanted)
