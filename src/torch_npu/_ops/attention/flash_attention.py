"""ATB's attention over whole prompts, without a cache."""

import functools

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples
from torch_npu._ops.attention._atb import AtbCall, Mask, atb_operator, mask_for

_operator = functools.partial(atb_operator, any_device=["seq_len"])

_MASKS = {
    0: Mask.NONE,
    1: Mask.HIDES,
    2: Mask.ADDED,
    3: Mask.CAUSAL,
    **dict.fromkeys([4, 5, 6], Mask.UNDESCRIBED),
}


@_operator(
    "_npu_flash_attention(Tensor query, Tensor key, Tensor value, Tensor mask, Tensor seq_len,"
    " float scale_value, int num_heads, int num_kv_heads, Tensor(a!) out) -> ()",
)
def flash_attention(call: AtbCall) -> None:
    """Write softmax(scale_value * query @ key.T) @ value to `out`, for each sequence.

    The tensors are [tokens, heads, size], where sequences of `seq_len` tokens follow one another.
    `mask` is [rows, columns] or [sequences, rows, columns], and hides a key where it is not zero.
    Each sequence uses its top left corner.
    """
    call.write(call.attend(Mask.HIDES).output)


@atb_operator(
    "_npu_flash_attention_v2.out(Tensor query, Tensor key, Tensor value, SymInt[] seq_len, *,"
    " Tensor? mask=None, Tensor? slopes=None, int kernel_type=0, int mask_type=2,"
    " float scale_value=1, int num_heads=0, int num_kv_heads=0, Tensor(a!) out) -> Tensor(a!)",
    hints=["kernel_type"],
    lacks={"mask_type": "4, 5 and 6"},
)
def flash_attention_v2(call: AtbCall) -> Tensor:
    """`_npu_flash_attention`, with a choice of masks.

    With `mask_type` 0 there is none, with 1 it hides keys, and with 2 it is added to the scores,
    as an ALiBi bias is. 3 is causal, and does not read the mask's values.
    """
    return call.write(call.attend(mask_for(call.mask_type, _MASKS)).output)


@_operator(
    "_npu_flash_attention_v3(Tensor query, Tensor key, Tensor value, Tensor mask, Tensor seq_len,"
    " float scale_value, int num_heads, int num_kv_heads, *, int? mask_type=3, Tensor(a!) out)"
    " -> ()",
)
def flash_attention_v3(call: AtbCall) -> None:
    """Causal `_npu_flash_attention`. `mask` is taken to be the usual triangle, and is not read."""
    call.write(call.attend(mask_for(call.mask_type, dict.fromkeys([None, 3], Mask.CAUSAL))).output)


@_operator(
    "_npu_flash_attention_unpad(Tensor query, Tensor key, Tensor value, Tensor seq_len,"
    " float scale_value, int num_heads, int num_kv_heads, Tensor(a!) out) -> ()",
)
def flash_attention_unpad(call: AtbCall) -> None:
    """`_npu_flash_attention` without a mask."""
    call.write(call.attend(Mask.NONE).output)


@_operator(
    "_npu_flash_attention_unpad_v2(Tensor query, Tensor key, Tensor value, Tensor seq_len,"
    " float scale_value, int num_heads, int num_kv_heads, *, int? kernel_type=0, Tensor(a!) out)"
    " -> ()",
    hints=["kernel_type"],
)
def flash_attention_unpad_v2(call: AtbCall) -> None:
    """`_npu_flash_attention` without a mask. `kernel_type` chooses only a chip's precision."""
    call.write(call.attend(Mask.NONE).output)


def _inputs(make: Make) -> tuple[Tensor, ...]:
    return make(5, 2, 4), make(5, 1, 4), make(5, 1, 3)


@flash_attention.samples
@flash_attention_v3.samples
def _(make: Make) -> Samples:
    mask = torch.ones(4, 4, dtype=make.dtype).triu(1)
    yield Sample(*_inputs(make), mask, make.exactly([2, 3]), 0.5, 2, 1, out=make(5, 2, 3))


@flash_attention_v2.samples
def _(make: Make) -> Samples:
    options = {"mask": make(2, 3, 3), "num_heads": 2, "num_kv_heads": 1}
    yield Sample(*_inputs(make), [2, 3], out=make(5, 6), **options)


@flash_attention_unpad.samples
@flash_attention_unpad_v2.samples
def _(make: Make) -> Samples:
    yield Sample(*_inputs(make), make.exactly([2, 3]), 0.5, 2, 1, out=make(5, 2, 3))
