"""ATB's attention over a paged cache: decoding, and prefill that continues a sequence."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples
from torch_npu._ops._core.checks import check_choice, check_dtype, check_float, check_shape
from torch_npu._ops._lib.paging import take_blocks
from torch_npu._ops._lib.scales import scale_values
from torch_npu._ops.attention._atb import AtbCall, Mask, atb_operator, mask_for
from torch_npu._ops.attention._core import WORKSPACE, attend
from torch_npu._ops.attention._dequantize import per_channel

_decoding = functools.partial(atb_operator, any_device=["context_lens"])
_prefill = functools.partial(atb_operator, any_device=["context_lens", "seq_len"])

_INT8_CACHE, _INT8_QUERY_AND_CACHE = 1, 3
_PREFIX_MASKS = {3: Mask.CAUSAL, 4: Mask.UNDESCRIBED, 5: Mask.UNDESCRIBED}
_NAMED_PREFIX_MASKS = {
    None: Mask.CAUSAL,
    "mask_type_causal_mask": Mask.CAUSAL,
    "mask_type_norm_compress": Mask.CAUSAL,
    "mask_type_alibi_compress": Mask.UNDESCRIBED,
    "mask_type_alibi_compress_sort": Mask.UNDESCRIBED,
}


@_decoding(
    "_npu_paged_attention(Tensor query, Tensor key_cache, Tensor value_cache, int num_kv_heads,"
    " int num_heads, float scale_value, Tensor block_table, Tensor context_lens, Tensor(a!) out,"
    " *, Tensor? workspace=None) -> ()",
    ignored=WORKSPACE,
)
def paged_attention(call: AtbCall) -> None:
    """Write softmax(scale_value * query @ key.T) @ value to `out`, for one token of each sequence.

    `query` is [sequences, heads, size], and a cache is [blocks, block_size, kv_heads, size] or NZ's
    [blocks, kv_heads * size / 16, block_size, 16]. Sequence i has `context_lens[i]` tokens, in the
    blocks that row i of `block_table` lists. No other block is read.
    """
    call.write(call.attend(Mask.NONE).output)


@_decoding(
    "_npu_paged_attention_get_workspace(Tensor query, Tensor key_cache, Tensor value_cache,"
    " int num_kv_heads, int num_heads, float scale_value, Tensor block_table, Tensor context_lens,"
    " Tensor(a!) out) -> Tensor",
    fake_kernel=AtbCall.no_workspace,
)
def paged_attention_get_workspace(call: AtbCall) -> Tensor:
    """The `workspace` for `_npu_paged_attention`: empty, as it needs none here."""
    return call.no_workspace()


@atb_operator(
    "_npu_paged_attention_v2.out(Tensor query, Tensor key_cache, Tensor block_table,"
    " SymInt[] context_lens, *, Tensor? value_cache=None, Tensor? mask=None, int num_kv_heads=0,"
    " int num_heads=0, float scale_value=1.0, int mask_type=0, Tensor? workspace=None,"
    " Tensor(a!) out) -> Tensor(a!)",
    ignored=WORKSPACE,
)
def paged_attention_v2(call: AtbCall) -> Tensor:
    """`_npu_paged_attention`. With `mask_type` 2, `mask` [sequences, heads, 1, keys] is added."""
    return call.write(call.attend(mask_for(call.mask_type, {0: Mask.NONE, 2: Mask.ADDED})).output)


@atb_operator(
    "_npu_paged_attention_v2_get_workspace(Tensor query, Tensor key_cache, Tensor block_table,"
    " SymInt[] context_lens, *, Tensor? value_cache=None, Tensor? mask=None, int num_kv_heads=0,"
    " int num_heads=0, float scale_value=1.0, int mask_type=0, Tensor(a!) out) -> Tensor",
    fake_kernel=AtbCall.no_workspace,
)
def paged_attention_v2_get_workspace(call: AtbCall) -> Tensor:
    """The `workspace` for `_npu_paged_attention_v2`: empty, as it needs none here."""
    return call.no_workspace()


@_decoding(
    "_npu_paged_attention_mla(Tensor query, Tensor key_cache, int num_kv_heads, int num_heads,"
    " float scale_value, Tensor block_table, Tensor context_lens, int mla_vheadsize,"
    " Tensor(a!) out) -> ()",
)
def paged_attention_mla(call: AtbCall) -> None:
    """`_npu_paged_attention`, where a value is the first `mla_vheadsize` channels of its key."""
    call.write(call.attend(Mask.NONE).output)


@_decoding(
    "_npu_paged_attention_quant(Tensor query, Tensor key_cache, Tensor value_cache,"
    " int num_kv_heads, int num_heads, float scale_value, Tensor block_table, Tensor context_lens,"
    " int quant_type, int outdata_type, Tensor k_descale, Tensor v_descale, Tensor(a!) out) -> ()",
    ignored={"outdata_type": "repeats the dtype of `out`"},
)
def paged_attention_quant(call: AtbCall) -> None:
    """`_npu_paged_attention` over an int8 cache. The result has the dtype of `out`.

    With `quant_type` 1, `k_descale` and `v_descale` scale each channel of the cache. With 3 the
    query is int8 too, and they scale each query head's scores and result. A chip then also rounds
    the probabilities to int8, and this does not.
    """
    assert call.k_descale is not None and call.v_descale is not None
    check_choice("quant_type", call.quant_type, (_INT8_CACHE, _INT8_QUERY_AND_CACHE))
    problem = call.problem(Mask.NONE)
    check_dtype("key_cache", problem.key, [torch.int8])
    check_dtype("value_cache", problem.value, [torch.int8])
    assert problem.block_table is not None
    lengths = [span.key_length for span in problem.spans]
    used, table, _ = take_blocks(problem.block_table, lengths, problem.key)
    key, value = (cache[used].float() for cache in (problem.key, problem.value))

    key_scale, value_scale = scale_values(call.k_descale), scale_values(call.v_descale)
    problem = problem._replace(query=problem.query.float(), block_table=table)
    if call.quant_type == _INT8_CACHE:
        check_float(query=call.query)
        key = key * per_channel("k_descale", key_scale, key)
        value = value * per_channel("v_descale", value_scale, value)
        call.write(attend(problem._replace(key=key, value=value)).output)
    else:
        check_dtype("query", call.query, [torch.int8])
        check_shape("k_descale", key_scale, [call.num_heads])
        check_shape("v_descale", value_scale, [call.num_heads])
        query = problem.query * key_scale.unsqueeze(-1)
        output = attend(problem._replace(query=query, key=key, value=value)).output
        call.write(output * value_scale.unsqueeze(-1))


@_prefill(
    "_npu_paged_attention_splitfuse(Tensor query, Tensor key_cache, Tensor value_cache,"
    " Tensor block_table, Tensor context_lens, Tensor mask, Tensor seq_len, int num_kv_heads,"
    " int num_heads, float scale_value, Tensor(a!) out) -> ()",
)
def paged_attention_splitfuse(call: AtbCall) -> None:
    """`_npu_paged_attention` for `seq_len[i]` tokens of sequence i, with `mask` added to scores.

    `mask` is [tokens of all sequences, keys], with a large negative number where a key is hidden.
    """
    call.write(call.attend(Mask.ADDED_BY_TOKEN).output)


@_prefill(
    "_npu_paged_attention_splitfuse_v2(Tensor query, Tensor key_cache, Tensor value_cache,"
    " Tensor block_table, Tensor context_lens, Tensor mask, Tensor seq_len, int num_kv_heads,"
    " int num_heads, float scale_value, *, int? mask_type=5, Tensor(a!) out) -> ()",
)
def paged_attention_splitfuse_v2(call: AtbCall) -> None:
    """`_npu_flash_attention_qlens`, with the arguments of `_npu_paged_attention_splitfuse`."""
    call.write(call.attend(mask_for(call.mask_type, dict.fromkeys([None, 5], Mask.CAUSAL))).output)


@_prefill(
    "_npu_flash_attention_qlens(Tensor query, Tensor key_cache, Tensor value_cache,"
    " Tensor block_table, Tensor mask, Tensor seq_len, Tensor context_lens, int num_kv_heads,"
    " int num_heads, float scale_value, Tensor(a!) out) -> ()",
)
def flash_attention_qlens(call: AtbCall) -> None:
    """Causal `_npu_paged_attention`, for the last `seq_len[i]` tokens of sequence i.

    `mask` is taken to be the usual small triangle, and its values are not read.
    """
    call.write(call.attend(Mask.CAUSAL).output)


@atb_operator(
    "_npu_flash_attention_prefix_v2.out(Tensor query, Tensor key_cache, Tensor value_cache,"
    " Tensor block_table, Tensor mask, SymInt[] seq_len, SymInt[] context_lens, *,"
    " Tensor? slopes=None, int kernel_type=1, int mask_type=3, int num_kv_heads=0,"
    " int num_heads=0, float scale_value=1, Tensor(a!) out) -> Tensor(a!)",
    hints=["kernel_type"],
    lacks={"mask_type": "4 and 5"},
)
def flash_attention_prefix_v2(call: AtbCall) -> Tensor:
    """`_npu_flash_attention_qlens`, which is `mask_type` 3, with lengths in lists."""
    return call.write(call.attend(mask_for(call.mask_type, _PREFIX_MASKS)).output)


@atb_operator(
    "npu_self_attention_prefix_encoder(Tensor query, Tensor key, Tensor value,"
    " Tensor block_tables, SymInt[] seqlen, SymInt[] kv_seqlen, int q_headnum, float qk_scale,"
    " int kv_headnum, *, Tensor? mask=None, Tensor? slopes=None, str? mask_type=None) -> Tensor",
    fake_kernel=AtbCall.empty_output,
    lacks={"mask_type": "for ALiBi"},
)
def prefix_encoder(call: AtbCall) -> Tensor:
    """`_npu_flash_attention_qlens`, with lengths in lists, into a new tensor."""
    return call.attend(mask_for(call.mask_type, _NAMED_PREFIX_MASKS)).output[0]


@atb_operator(
    "npu_self_attention_prefix_encoder.out(Tensor query, Tensor key, Tensor value,"
    " Tensor block_tables, SymInt[] seqlen, SymInt[] kv_seqlen, int q_headnum, float qk_scale,"
    " int kv_headnum, *, Tensor? mask=None, Tensor? slopes=None, str? mask_type=None,"
    " Tensor(a!) output) -> Tensor(a!)",
)
def prefix_encoder_out(call: AtbCall) -> Tensor:
    """`npu_self_attention_prefix_encoder`, into `output`."""
    return call.write(prefix_encoder.delegate(call.given).unsqueeze(0))


def _inputs(make: Make, tokens: int = 2) -> tuple[Tensor, ...]:
    """A query, two caches and their block table, for sequences of up to 2 and 4 tokens."""
    table = make.exactly([[1, -1], [2, 0]])
    return make(tokens, 2, 4), make(3, 2, 1, 4), make(3, 2, 1, 4), table


@paged_attention.samples
@paged_attention_get_workspace.samples
def _(make: Make) -> Samples:
    query, key, value, table = _inputs(make)
    yield Sample(query, key, value, 1, 2, 0.5, table, make.exactly([2, 3]), make(2, 2, 4))


@paged_attention_v2.samples
@paged_attention_v2_get_workspace.samples
def _(make: Make) -> Samples:
    query, key, value, table = _inputs(make)
    options = {"mask": make(2, 2, 1, 4), "mask_type": 2, "num_kv_heads": 1, "num_heads": 2}
    yield Sample(query, key, table, [2, 3], value_cache=value, out=make(2, 2, 4), **options)


@paged_attention_mla.samples
def _(make: Make) -> Samples:
    query, key, _, table = _inputs(make)
    yield Sample(query, key, 1, 2, 0.5, table, make.exactly([2, 3]), 3, make(2, 2, 3))


@paged_attention_quant.samples
def _(make: Make) -> Samples:
    query, *caches, table = _inputs(make)
    key, value = ((8 * cache).to(torch.int8) for cache in caches)
    scales = [make.uniform(4, high=0.1, dtype=torch.float32) for _ in range(2)]
    lengths = make.exactly([2, 3])
    yield Sample(query, key, value, 1, 2, 0.5, table, lengths, 1, 1, *scales, make(2, 2, 4))


@paged_attention_splitfuse.samples
@paged_attention_splitfuse_v2.samples
def _(make: Make) -> Samples:
    keys, queries = make.exactly([2, 3]), make.exactly([1, 2])
    yield Sample(*_inputs(make, 3), keys, make(3, 4), queries, 1, 2, 0.5, out=make(3, 2, 4))


@flash_attention_qlens.samples
def _(make: Make) -> Samples:
    keys, queries = make.exactly([2, 3]), make.exactly([1, 2])
    yield Sample(*_inputs(make, 3), make(4, 4), queries, keys, 1, 2, 0.5, make(3, 2, 4))


@flash_attention_prefix_v2.samples
def _(make: Make) -> Samples:
    options = {"num_kv_heads": 1, "num_heads": 2}
    yield Sample(*_inputs(make, 3), make(4, 4), [1, 2], [2, 3], out=make(3, 2, 4), **options)


@prefix_encoder.samples
def _(make: Make) -> Samples:
    yield Sample(*_inputs(make, 3), [1, 2], [2, 3], 2, 0.5, 1)


@prefix_encoder_out.samples
def _(make: Make) -> Samples:
    yield Sample(*_inputs(make, 3), [1, 2], [2, 3], 2, 0.5, 1, output=make(3, 2, 4))


@paged_attention.benchmarks
def _(make: Make) -> Samples:
    for batch, heads, key_heads, size, blocks in ((16, 32, 8, 128, 8), (8, 9, 3, 64, 4)):
        yield Sample(
            make(batch, heads, size),
            *(make(batch * blocks, 128, key_heads, size) for _ in range(2)),
            key_heads,
            heads,
            size**-0.5,
            make.permutation(batch * blocks).view(batch, blocks),
            make.integers(batch, low=128 * (blocks - 1), high=128 * blocks),
            make(batch, heads, size),
        )


@paged_attention.peer
def _(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
) -> None:
    """Gather the blocks, and give PyTorch's flash kernel the heads of a group as its queries."""
    key, value = (
        cache.index_select(0, block_table.flatten()).view(len(query), -1, *cache.shape[2:])
        for cache in (key_cache, value_cache)
    )
    visible = (torch.arange(key.shape[1]) < context_lens.view(-1, 1, 1, 1)).to(key.device)
    inputs = (query.unflatten(1, (key.shape[2], -1)), key.transpose(1, 2), value.transpose(1, 2))
    out.copy_(F.scaled_dot_product_attention(*inputs, visible, scale=scale_value).flatten(1, 2))
