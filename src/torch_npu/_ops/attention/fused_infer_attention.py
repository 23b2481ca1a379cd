"""Attention for inference: prefill and decoding, over a dense or a paged cache."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Operator, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dtype, check_shape, fail
from torch_npu._ops.attention._core import WORKSPACE
from torch_npu._ops.attention._inference import InferenceCall

_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, *, Tensor? pse_shift=None, Tensor? atten_mask=None,"
    " SymInt[]? actual_seq_lengths=None, SymInt[]? actual_seq_lengths_kv=None,"
    " Tensor? dequant_scale1=None, Tensor? quant_scale1=None, Tensor? dequant_scale2=None,"
    " Tensor? quant_scale2=None, Tensor? quant_offset2=None, Tensor? antiquant_scale=None,"
    " Tensor? antiquant_offset=None, Tensor? key_antiquant_scale=None,"
    " Tensor? key_antiquant_offset=None, Tensor? value_antiquant_scale=None,"
    " Tensor? value_antiquant_offset=None, Tensor? block_table=None,"
    " Tensor? query_padding_size=None, Tensor? kv_padding_size=None,"
    " Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None,"
    " SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None,"
    " Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1.0,"
    ' int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH",'
    " int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0,"
    " int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0,"
    " bool softmax_lse_flag=False"
)
_ARGUMENTS_V2 = (
    "Tensor query, Tensor key, Tensor value, *, Tensor? query_rope=None, Tensor? key_rope=None,"
    " Tensor? pse_shift=None, Tensor? atten_mask=None, SymInt[]? actual_seq_qlen=None,"
    " SymInt[]? actual_seq_kvlen=None, Tensor? block_table=None, Tensor? dequant_scale_query=None,"
    " Tensor? dequant_scale_key=None, Tensor? dequant_offset_key=None,"
    " Tensor? dequant_scale_value=None, Tensor? dequant_offset_value=None,"
    " Tensor? dequant_scale_key_rope=None, Tensor? quant_scale_out=None,"
    " Tensor? quant_offset_out=None, Tensor? quant_scale_p=None, Tensor? learnable_sink=None,"
    " int num_query_heads=1, int num_key_value_heads=0, float softmax_scale=1.0,"
    ' int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH",'
    " int sparse_mode=0, int block_size=0, int query_quant_mode=0, int key_quant_mode=0,"
    " int value_quant_mode=0, int inner_precise=0, bool return_softmax_lse=False,"
    " int? query_dtype=None, int? key_dtype=None, int? value_dtype=None,"
    " int? query_rope_dtype=None, int? key_rope_dtype=None, int? key_shared_prefix_dtype=None,"
    " int? value_shared_prefix_dtype=None, int? dequant_scale_query_dtype=None,"
    " int? dequant_scale_key_dtype=None, int? dequant_scale_value_dtype=None,"
    " int? dequant_scale_key_rope_dtype=None, int? out_dtype=None"
)
_OUT = "Tensor? workspace=None, Tensor(a!) attention_out, Tensor(b!) softmax_lse"
_operator = functools.partial(operator, call=InferenceCall, hints=["inner_precise"])
_out_operator = functools.partial(
    _operator,
    ignored=WORKSPACE,
    fake_kernel=lambda call: (call.attention_out, call.softmax_lse),
)


def _written(call: InferenceCall, functional: Operator) -> tuple[Tensor, Tensor]:
    assert call.attention_out is not None and call.softmax_lse is not None
    output, lse = functional.delegate(call.given)
    check_dtype("attention_out", call.attention_out, [output.dtype])
    # Serving code passes [tokens, heads * size] for [tokens, heads, size], and the other way round.
    if call.attention_out.numel() != output.numel():
        check_shape("attention_out", call.attention_out, output.shape)
    if call.softmax_lse_flag:
        check_shape("softmax_lse", call.softmax_lse, lse.shape)
        call.softmax_lse.copy_(lse)
    call.attention_out.copy_(output.reshape(call.attention_out.shape))
    return call.attention_out, call.softmax_lse


def _no_workspace(call: InferenceCall) -> Tensor:
    return call.query.new_empty(0, dtype=torch.uint8)


def _zero_results(call: InferenceCall) -> tuple[Tensor, ...]:
    return tuple(result.new_zeros(result.shape) for result in call.empty_results())


@_operator(
    f"npu_fused_infer_attention_score({_ARGUMENTS}) -> (Tensor, Tensor)",
    fake_kernel=InferenceCall.empty_results,
)
def npu_fused_infer_attention_score(call: InferenceCall) -> tuple[Tensor, Tensor]:
    """Return softmax(scale * query @ key.T + pse_shift) @ value, and the scores' log-sum-exp.

    `input_layout` is BSH, BSND, BNSD, NSD, TND or NTD, and may go on to name another layout for the
    result, as BNSD_BSND does. `actual_seq_lengths` and `actual_seq_lengths_kv` give each sequence's
    lengths, as running sums in TND and NTD. `query_rope @ key_rope.T` is added to the product.

    With a `block_table`, key and value are a paged cache, and their lengths are never running sums.
    The cache is [blocks, block_size, heads * size], [blocks, heads, block_size, size] or NZ's
    [blocks, heads, size / 16, block_size, 16]. Only the blocks in use are read.

    Masks and sparse modes 0 to 4 are those of `npu_fusion_attention`. As on a chip, a sparse mode
    does nothing where S is 1, unless there are rotary channels. A query that sees no key gives
    zeros and a log-sum-exp of minus infinity. That second result is float32 [B, N, S, 1] or
    [T, N, 1], and is empty without `softmax_lse_flag`.

    An int8 or int4 cache stands for (cache + offset) * scale. The antiquant modes give a scale for
    each channel (0), token (1), head (2), token and head (3), cache slot (4), or slot and head (5).
    `quant_scale2` makes the result round(output * quant_scale2 + quant_offset2), in int8. An int8
    query scales the scores by `dequant_scale1` and the output by `quant_scale1 * dequant_scale2`;
    a chip also rounds the probabilities to int8, and this does not.

    `.out(..., out=[output, lse])` writes to the given tensors.
    """
    return call.results()


@_out_operator(
    f"npu_fused_infer_attention_score.out({_ARGUMENTS}, {_OUT}) -> (Tensor(a!), Tensor(b!))",
)
def score_out(call: InferenceCall) -> tuple[Tensor, Tensor]:
    """`npu_fused_infer_attention_score`, into `attention_out` and `softmax_lse`."""
    return _written(call, npu_fused_infer_attention_score)


@_operator(
    f"npu_fused_infer_attention_score_v2({_ARGUMENTS_V2}) -> (Tensor, Tensor)",
    fake_kernel=InferenceCall.empty_results,
)
def npu_fused_infer_attention_score_v2(call: InferenceCall) -> tuple[Tensor, Tensor]:
    """`npu_fused_infer_attention_score`, with clearer names for the arguments.

    `learnable_sink` is one more score for each head, whose value is zero. `out_dtype` may ask for
    a float8 result in place of int8.
    """
    return call.results()


@_out_operator(
    f"npu_fused_infer_attention_score_v2.out({_ARGUMENTS_V2}, {_OUT}) -> (Tensor(a!), Tensor(b!))",
)
def score_v2_out(call: InferenceCall) -> tuple[Tensor, Tensor]:
    """`npu_fused_infer_attention_score_v2`, into `attention_out` and `softmax_lse`."""
    return _written(call, npu_fused_infer_attention_score_v2)


@_operator(
    f"_npu_fused_infer_attention_score_get_max_workspace({_ARGUMENTS}) -> Tensor",
)
def get_max_workspace(call: InferenceCall) -> Tensor:
    """The `workspace` for `npu_fused_infer_attention_score.out`: empty, as it needs none here."""
    return _no_workspace(call)


@_operator(
    f"_npu_fused_infer_attention_score_v2_get_max_workspace({_ARGUMENTS_V2}) -> Tensor",
)
def get_max_workspace_v2(call: InferenceCall) -> Tensor:
    """The `workspace` for `npu_fused_infer_attention_score_v2.out`: empty, as it needs none."""
    return _no_workspace(call)


@_operator(
    "_npu_fused_infer_attention_score_infer_output(Tensor query, Tensor value, *,"
    ' str input_layout="BSH", Tensor? quant_scale2=None, Tensor? block_table=None,'
    " int num_heads=1, int num_key_value_heads=0, bool softmax_lse_flag=False,"
    " Tensor? query_rope=None) -> (Tensor, Tensor)",
    hints=[],
)
def infer_output(call: InferenceCall) -> tuple[Tensor, ...]:
    """Two tensors of the shapes and dtypes that `npu_fused_infer_attention_score` returns."""
    return _zero_results(call)


@_operator(
    "_npu_fused_infer_attention_score_v2_infer_output(Tensor query, Tensor value, *,"
    ' int? query_dtype=None, int? value_dtype=None, str input_layout="BSH",'
    " Tensor? quant_scale_out=None, Tensor? block_table=None, int num_query_heads=1,"
    " int num_key_value_heads=0, bool return_softmax_lse=False, Tensor? query_rope=None,"
    " int? out_dtype=None) -> (Tensor, Tensor)",
    hints=[],
)
def infer_output_v2(call: InferenceCall) -> tuple[Tensor, ...]:
    """Two tensors of the shapes and dtypes that `npu_fused_infer_attention_score_v2` returns."""
    return _zero_results(call)


class _PromptCall(InferenceCall):
    def __post_init__(self) -> None:
        if 10 <= self.sparse_mode <= 14:  # modes 0 to 4, at a chip's higher precision
            self.sparse_mode -= 10
        super().__post_init__()


class _IncrementalCall(InferenceCall):
    renamed: ClassVar[dict[str, str]] = {
        **InferenceCall.renamed,
        "actual_seq_lengths": "actual_seq_lengths_kv",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.packed or self.q.shape[1] != 1:
            fail(f"query must hold one token for each sequence, but got {list(self.query.shape)}")


@operator(
    "npu_prompt_flash_attention(Tensor query, Tensor key, Tensor value, *,"
    " Tensor? padding_mask=None, Tensor? atten_mask=None, Tensor? pse_shift=None,"
    " int[]? actual_seq_lengths=None, Tensor? deq_scale1=None, Tensor? quant_scale1=None,"
    " Tensor? deq_scale2=None, Tensor? quant_scale2=None, Tensor? quant_offset2=None,"
    " int num_heads=1, float scale_value=1.0, int pre_tokens=2147483647, int next_tokens=0,"
    ' str input_layout="BSH", int num_key_value_heads=0, int[]? actual_seq_lengths_kv=None,'
    " int sparse_mode=0) -> Tensor",
    call=_PromptCall,
    fake_kernel=lambda call: call.empty_results()[0],
)
def npu_prompt_flash_attention(call: InferenceCall) -> Tensor:
    """The first result of `npu_fused_infer_attention_score`, for a prompt.

    `next_tokens` is 0 by default, so with an `atten_mask` no query sees past the diagonal.
    """
    return call.results()[0]


@operator(
    "npu_incre_flash_attention(Tensor query, Tensor key, Tensor value, *,"
    " Tensor? padding_mask=None, Tensor? atten_mask=None, Tensor? pse_shift=None,"
    " SymInt[]? actual_seq_lengths=None, Tensor? antiquant_scale=None,"
    " Tensor? antiquant_offset=None, Tensor? block_table=None, Tensor? dequant_scale1=None,"
    " Tensor? quant_scale1=None, Tensor? dequant_scale2=None, Tensor? quant_scale2=None,"
    " Tensor? quant_offset2=None, Tensor? kv_padding_size=None, int num_heads=1,"
    ' float scale_value=1.0, str input_layout="BSH", int num_key_value_heads=0, int block_size=0,'
    " int inner_precise=1) -> Tensor",
    call=_IncrementalCall,
    hints=["inner_precise"],
    fake_kernel=lambda call: call.empty_results()[0],
)
def npu_incre_flash_attention(call: InferenceCall) -> Tensor:
    """The first result of `npu_fused_infer_attention_score`, for one token of each sequence.

    Here `actual_seq_lengths` gives the lengths of the keys.
    """
    return call.results()[0]


def _publish(plain: Operator, writing: Operator, workspace: Operator, shapes: Operator) -> None:
    """Callers write `.out(..., out=[output, lse])`, which PyTorch's own overloads refuse."""

    def write(*args: Any, out: Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
        if out is not None:
            kwargs["attention_out"], kwargs["softmax_lse"] = out
        return getattr(torch.ops.npu, name).out(*args, **kwargs)

    def default(*args: Any, **kwargs: Any) -> Any:
        return getattr(torch.ops.npu, name).default(*args, **kwargs)

    def function(*args: Any, **kwargs: Any) -> Any:
        writes = "out" in kwargs or "attention_out" in kwargs
        return (write if writes else default)(*args, **kwargs)

    function.__name__ = name = plain.base_name
    vars(function).update(out=write, default=default)
    plain.wrapper(function)

    @workspace.samples
    def samples(make: Make) -> Samples:
        yield from plain.sample_source(make) if plain.sample_source else ()

    @writing.samples
    def _(make: Make) -> Samples:
        for sample in samples(make):
            output, lse = (r.new_zeros(r.shape) for r in plain(*sample.args, **sample.kwargs))
            yield Sample(*sample.args, **sample.kwargs, attention_out=output, softmax_lse=lse)

    @shapes.samples
    def _(make: Make) -> Samples:
        for sample in samples(make):
            yield Sample(sample.args[0], sample.args[2], **shapes.own(sample.kwargs))


_publish(npu_fused_infer_attention_score, score_out, get_max_workspace, infer_output)
_publish(npu_fused_infer_attention_score_v2, score_v2_out, get_max_workspace_v2, infer_output_v2)


@npu_fused_infer_attention_score.samples
def _(make: Make) -> Samples:
    yield Sample(
        *(make(4, 2, 3), make(3, 2, 3), make(3, 2, 5)),
        atten_mask=torch.ones(8, 8, dtype=torch.bool).triu(1),
        actual_seq_lengths=[1, 4],
        actual_seq_lengths_kv=[2, 4],
        block_table=make.exactly([[1, -1], [2, 0]]),
        num_heads=2,
        num_key_value_heads=1,
        input_layout="TND",
        sparse_mode=3,
        block_size=2,
        softmax_lse_flag=True,
    )
    yield Sample(
        *(make(2, 2, 4), make(3, 2, 4), make(3, 2, 4)),
        actual_seq_lengths=[1, 2],
        actual_seq_lengths_kv=[2, 3],
        block_table=make.exactly([[1, -1], [2, 0]]),
        num_heads=2,
        num_key_value_heads=1,
        input_layout="TND",
        block_size=2,
    )
    yield Sample(
        make(2, 2, 1, 8, std=0.1),
        *(make.integers(2, 2, 5, 1, high=2**31) for _ in range(2)),
        antiquant_scale=make(2, 2, 1, 8),
        num_heads=2,
        input_layout="BNSD_BSND",
    )


@npu_fused_infer_attention_score_v2.samples
def _(make: Make) -> Samples:
    yield Sample(*(make(2, 3, 8) for _ in range(3)), learnable_sink=make(2), num_query_heads=2)


@npu_prompt_flash_attention.samples
def _(make: Make) -> Samples:
    yield Sample(*(make(2, 3, 8) for _ in range(3)), actual_seq_lengths=[2, 3], num_heads=2)


@npu_incre_flash_attention.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 1, 8), make(2, 3, 8), make(2, 3, 8), actual_seq_lengths=[2], num_heads=2)
