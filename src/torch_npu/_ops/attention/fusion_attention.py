"""Attention for training, in its three versions, and their gradients."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses.fake_tensor import DataDependentOutputException

from torch_npu._ops._core import Arguments, Make, Operator, Sample, Samples, operator
from torch_npu._ops.attention._training import TrainingCall

_GRADIENT_OPERANDS = (
    "Tensor query, Tensor key, Tensor value, Tensor dy, int head_num, str input_layout, *,"
    " Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,"
    " Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None,"
    " Tensor? attention_in=None"
)
_HINTS = ["inner_precise", "gen_mask_parallel", "sync"]
_RECOMPUTED = {"softmax_in": "the softmax is worked out again from its maximum and sum"}
_COUNTED = {**_RECOMPUTED, "numels": "the number of scores follows from the shapes"}
_TENSOR_LENGTHS = ["actual_seq_qlen", "actual_seq_kvlen"]
_INPUTS = ("query", "key", "value", "pse", "sink")
_INPUTS_V2 = ("query", "key", "value", "pse", "query_rope", "key_rope", "sink")

_forward = functools.partial(
    operator,
    call=TrainingCall,
    differentiable=[0],
    hints=_HINTS,
    random=True,
)
_backward = functools.partial(operator, call=TrainingCall, hints=_HINTS)


def _results(call: TrainingCall) -> tuple[Any, ...]:
    output, maximum, total, seed, offset = call.forward()
    return output, maximum, total, output.new_empty(0), seed, offset, call.score_count()


def _fake(call: TrainingCall) -> tuple[Any, ...]:
    if call.keep_prob < 1 and not call.seed and call.dropout_mask is None:
        # A graph would keep the seed as a constant. This error makes torch.compile break it here.
        raise DataDependentOutputException(npu_fusion_attention.overload)
    reserved = call.query.new_empty(0)
    return *call.empty_results(), reserved, call.seed, call.offset, call.score_count()


def _fake_v3(call: TrainingCall) -> tuple[Tensor, ...]:
    seed, offset = (call.query.new_empty(1, dtype=torch.int64) for _ in range(2))
    return *call.empty_results(), call.query.new_empty(0), seed, offset


def _gradients(call: TrainingCall, names: tuple[str, ...] = _INPUTS) -> tuple[Tensor, ...]:
    gradients = call.backward()
    return tuple(gradients.get(name, call.query.new_empty(0)) for name in names)


@_forward(
    "npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, str input_layout,"
    " Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1.,"
    " float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,"
    " int inner_precise=0, int[]? prefix=None, int[]? actual_seq_qlen=None,"
    " int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True,"
    ' bool sync=False, str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None,'
    " int seed=0, int offset=0) -> (Tensor, Tensor, Tensor, Tensor, int, int, int)",
    fake_kernel=_fake,
)
def npu_fusion_attention(call: TrainingCall) -> tuple[Any, ...]:
    """Return dropout(softmax(scale * (query @ key.T + pse))) @ value, and what backward needs.

    `input_layout` is BSH, SBH, BSND, BNSD or TND. In TND the sequences follow one another, and
    `actual_seq_qlen` and `actual_seq_kvlen` are the running sums of their lengths. Key and value
    may have fewer heads than the query. `sink` is one more score for each head, with a zero value.

    Without `atten_mask` nothing is hidden, whatever `sparse_mode` is. With it, the modes show:

    - 0: where the mask is 0, from `pre_tockens` before to `next_tockens` after the diagonal.
    - 1: where the mask is 0.
    - 2, 3: a causal triangle from the top left corner (2) or the bottom right one (3).
    - 4: the band of mode 0, around the diagonal from the bottom right.
    - 5, 6: mode 3's triangle, and each sequence's first `prefix` keys. Mode 5 also reads the mask.
    - 7, 8: mode 3 with mode 4 for the last sequence, and mode 2 with mode 4 for the first.

    Modes 2 to 4 and 6 to 8 take the mask to be the usual triangle, and do not read its values.
    A query that sees no key gives zeros.

    The results are (output, softmax_max, softmax_sum, an empty tensor, seed, offset, the number of
    scores). The statistics are float32 [B, N, S, 8], each value eight times. In TND they are
    [T, N, 8], but hold each sequence as [N, S, 8] unless `softmax_layout` is "TND". Backward
    replays dropout from `seed` and `offset`, so a `dropout_mask` must have been made from those.
    """
    return _results(call)


@_forward(
    "npu_fusion_attention_v2(Tensor query, Tensor key, Tensor value, int head_num,"
    " str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,"
    " Tensor? query_rope=None, Tensor? key_rope=None, float scale=1., float keep_prob=1.,"
    " int pre_tokens=2147483647, int next_tokens=2147483647, int inner_precise=0,"
    " int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None,"
    " int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, int pse_type=1,"
    ' int[]? q_start_idx=None, int[]? kv_start_idx=None, str softmax_layout="", Tensor? sink=None,'
    " Tensor? dropout_mask=None, int seed=0, int offset=0) -> (Tensor, Tensor, Tensor, Tensor,"
    " int, int, int)",
    fake_kernel=_fake,
)
def npu_fusion_attention_v2(call: TrainingCall) -> tuple[Any, ...]:
    """`npu_fusion_attention`, with query_rope @ key_rope.T added to query @ key.T.

    `pse` is added before scaling if `pse_type` is 1, and after it if that is 0.
    """
    return _results(call)


@_forward(
    "npu_fusion_attention_v3(Tensor query, Tensor key, Tensor value, int head_num,"
    " str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,"
    " float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,"
    " int inner_precise=0, SymInt[]? prefix=None, Tensor? actual_seq_qlen=None,"
    " Tensor? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True,"
    ' bool sync=False, str softmax_layout="", Tensor? sink=None) -> (Tensor, Tensor, Tensor,'
    " Tensor, Tensor, Tensor)",
    fake_kernel=_fake_v3,
    any_device=_TENSOR_LENGTHS,
)
def npu_fusion_attention_v3(call: TrainingCall) -> tuple[Tensor, ...]:
    """`npu_fusion_attention` for graphs: the lengths, the seed and the offset are tensors."""
    output, maximum, total, *stream = call.forward()
    seed, offset = (output.new_full([1], number, dtype=torch.int64) for number in stream)
    return output, maximum, total, output.new_empty(0), seed, offset


@_backward(
    f"npu_fusion_attention_grad({_GRADIENT_OPERANDS}, float scale_value=1., float keep_prob=1.,"
    " int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, int seed=0,"
    " int offset=0, int numels=0, int[]? prefix=None, int[]? actual_seq_qlen=None,"
    " int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True,"
    ' bool sync=False, str softmax_layout="", Tensor? sink=None) -> (Tensor, Tensor, Tensor,'
    " Tensor, Tensor)",
    fake_kernel=lambda call: call.empty_gradients(_INPUTS),
    ignored=_COUNTED,
)
def npu_fusion_attention_grad(call: TrainingCall) -> tuple[Tensor, ...]:
    """The gradients of `npu_fusion_attention` for (query, key, value, pse, sink).

    `attention_in`, `softmax_max` and `softmax_sum` are the forward results, which may come from
    more keys than these, as in ring attention. The gradient of an absent input is empty.
    """
    return _gradients(call)


@_backward(
    f"npu_fusion_attention_grad_v2({_GRADIENT_OPERANDS}, Tensor? query_rope=None,"
    " Tensor? key_rope=None, float scale_value=1., float keep_prob=1., int pre_tokens=2147483647,"
    " int next_tokens=2147483647, int inner_precise=0, int seed=0, int offset=0, int numels=0,"
    " int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None,"
    " int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, int pse_type=1,"
    ' int[]? q_start_idx=None, int[]? kv_start_idx=None, str softmax_layout="",'
    " Tensor? sink=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    fake_kernel=lambda call: call.empty_gradients(_INPUTS_V2),
    ignored=_COUNTED,
)
def npu_fusion_attention_grad_v2(call: TrainingCall) -> tuple[Tensor, ...]:
    """The gradients of `npu_fusion_attention_v2`.

    They are for (query, key, value, pse, query_rope, key_rope, sink).
    """
    return _gradients(call, _INPUTS_V2)


@_backward(
    f"npu_fusion_attention_grad_v3({_GRADIENT_OPERANDS}, float scale_value=1., float keep_prob=1.,"
    " int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0,"
    " Tensor? seed=None, Tensor? offset=None, SymInt[]? prefix=None,"
    " Tensor? actual_seq_qlen=None, Tensor? actual_seq_kvlen=None, int sparse_mode=0,"
    ' bool gen_mask_parallel=True, bool sync=False, str softmax_layout="", Tensor? sink=None)'
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    fake_kernel=lambda call: call.empty_gradients(_INPUTS),
    ignored=_RECOMPUTED,
    any_device=[*_TENSOR_LENGTHS, "seed", "offset"],
)
def npu_fusion_attention_grad_v3(call: TrainingCall) -> tuple[Tensor, ...]:
    """The gradients of `npu_fusion_attention_v3` for (query, key, value, pse, sink)."""
    return _gradients(call)


def _connect(forward: Operator, backward: Operator, inputs: tuple[str, ...]) -> None:
    def for_backward(given: Arguments, grad: Tensor, *results: Any) -> Arguments:
        names = ("attention_in", "softmax_max", "softmax_sum", "seed", "offset")
        known = dict(zip(names, results, strict=True), dy=grad, scale_value=given["scale"])
        return backward.own(given | known)

    @forward.gradient
    def _(
        grad: Tensor,
        result0: Any,
        result1: Any,
        result2: Any,
        result4: Any,
        result5: Any,
        **given: Any,
    ) -> Arguments:
        arguments = for_backward(given, grad, result0, result1, result2, result4, result5)
        return dict(zip(inputs, backward.overload(**arguments), strict=True))

    @backward.samples
    def _(make: Make) -> Samples:
        for sample in forward.sample_source(make) if forward.sample_source else ():
            given = forward.bind(sample.args, sample.kwargs)
            with torch.no_grad():
                results = forward(**given)
            arguments = for_backward(given, make(*results[0].shape), *results[:3], *results[4:6])
            leading = [arguments.pop(name) for name in backward.argument_names[:6]]
            yield Sample(*leading, **arguments)


_connect(npu_fusion_attention, npu_fusion_attention_grad, _INPUTS)
_connect(npu_fusion_attention_v2, npu_fusion_attention_grad_v2, _INPUTS_V2)
_connect(npu_fusion_attention_v3, npu_fusion_attention_grad_v3, _INPUTS)


def _triangle(size: int) -> Tensor:
    return torch.ones(size, size, dtype=torch.bool).triu(1)


@npu_fusion_attention.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 8), make(2, 5, 4), make(2, 5, 3), 2, "BSH", scale=0.5)
    yield Sample(
        *(make(1, 2, 4, 3) for _ in range(3)),
        2,
        "BNSD",
        pse=make(1, 2, 4, 4),
        atten_mask=_triangle(4),
        sink=make(2),
        keep_prob=0.8,
        seed=3,
    )
    yield Sample(
        *(make(5, 2, 3) for _ in range(3)),
        2,
        "TND",
        atten_mask=_triangle(8),
        actual_seq_qlen=[2, 5],
        actual_seq_kvlen=[3, 5],
        sparse_mode=3,
    )
    yield Sample(*(make(3, 0, 4) for _ in range(3)), 2, "SBH")


@npu_fusion_attention_v2.samples
def _(make: Make) -> Samples:
    rope = {"query_rope": make(1, 3, 2, 2), "key_rope": make(1, 3, 2, 2)}
    yield Sample(*(make(1, 3, 2, 4) for _ in range(3)), 2, "BSND", **rope)


@npu_fusion_attention_v3.samples
def _(make: Make) -> Samples:
    lengths = {name: make.exactly([2, 5], torch.int64) for name in _TENSOR_LENGTHS}
    yield Sample(*(make(5, 2, 3) for _ in range(3)), 2, "TND", **lengths)


@npu_fusion_attention.benchmarks
def _(make: Make) -> Samples:
    yield Sample(*(make(2, 8, 1024, 64) for _ in range(3)), 8, "BNSD", scale=0.125)
    yield Sample(
        make(1, 16, 1024, 128),
        *(make(1, 4, 1024, 128) for _ in range(2)),
        16,
        "BNSD",
        atten_mask=_triangle(2048),
        scale=128**-0.5,
        sparse_mode=3,
    )


@npu_fusion_attention.peer
def _(query: Tensor, key: Tensor, value: Tensor, scale: float, sparse_mode: int) -> tuple[Tensor]:
    """PyTorch's flash kernel, in float32 because that is its fastest on most CPUs."""
    inputs = (query.float(), key.float(), value.float())
    output = F.scaled_dot_product_attention(
        *inputs, is_causal=sparse_mode == 3, scale=scale, enable_gqa=True
    )
    return (output.to(query.dtype),)
