"""Limits of sparse attention, and of the indexers that choose its keys."""

import torch
from torch import Tensor

from torch_npu._chip.declaration import Renamed
from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, FROM_910B
from torch_npu._chip.rules.fused.attention._shared import POWERS_OF_TWO, as_list, falls

_QUANT_INDEXER = "npu_quant_lightning_indexer"
_QUANT_SPARSE = "npu_kv_quant_sparse_flash_attention"

_INDEX = Call(
    "torch_npu.npu_lightning_indexer",
    query="ones(1, 2, 8, 128)",
    key="ones(1, 16, 1, 128)",
    weights="ones(1, 2, 8)",
    sparse_count=4,
)
indexer = Limits.of("npu_lightning_indexer", _QUANT_INDEXER, call=_INDEX, chips=FROM_910B)
indexer.size_among("query", -1, [128], "head size")
indexer.size_among("key", -2, [1], "head count")
indexer.size_among("query", -2, [8, 16, 24, 32, 64], "head count", chips=["950"])
indexer.size("query", -2, 1, 64, chips=A2_A3)
indexer.choices("sparse_mode", [0, 3], 2)
indexer.contiguous("key", operators=["npu_lightning_indexer"], chips=A2_A3)
indexer.without_dtypes(
    "weights",
    "float32",
    "Cast it to the query's dtype.",
    chips=["950"],
    operators=["npu_lightning_indexer"],
)
indexer.same_dtype("query", "key", id="mixed-dtypes")


@indexer.rule("count", "Select at most 2048 keys.", {"sparse_count": 2049})
def _(operator: str, sparse_count: int) -> bool:
    """a sparse_count above 2048, but for multiples of 1024 up to 8192 without quantization"""
    is_large = sparse_count in range(3072, 8193, 1024) and _QUANT_INDEXER not in operator
    return not (1 <= sparse_count <= 2048 or is_large)


_ATTEND = Call(
    "torch_npu.npu_sparse_flash_attention",
    query="ones(1, 1, 2, 512)",
    key="ones(1, 16, 1, 512)",
    value="ones(1, 16, 1, 512)",
    sparse_indices="ones(1, 1, 1, 1, dtype='int32')",
    scale_value=0.1,
    query_rope="ones(1, 1, 2, 64)",
    key_rope="ones(1, 16, 1, 64)",
    attention_mode=2,
)
plain = Limits.of("npu_sparse_flash_attention", call=_ATTEND, chips=FROM_910B)
sparse = Limits.of("npu_sparse_flash_attention", _QUANT_SPARSE, call=_ATTEND, chips=FROM_910B)
plain.size_among("query", -1, [512], "head size")
plain.size_among("query_rope", -1, [64], "head size")
sparse.size_among("key", -2, [1], "head count")
sparse.size_among("query", -2, POWERS_OF_TWO, "head count", chips=A2_A3)
plain.same_dtype("query", "key value", id="mixed-dtypes")
plain.contiguous("key value key_rope", chips=A2_A3)
sparse.choices("attention_mode", [2], 0)
sparse.choices("sparse_block_size", POWERS_OF_TWO, 3, chips=A2_A3)
sparse.choices("sparse_block_size", [1], 2, chips=["950"], id="token-blocks")


@sparse.rule("sinks", "Leave `sinks` out.", {"sinks": "ones(2).float()"}, chips=A2_A3)
def _(sinks: Tensor | None) -> bool:
    """sparse attention with sinks"""
    return sinks is not None


quantized = Limits.of(
    _QUANT_SPARSE,
    call=Call(
        f"torch_npu.{_QUANT_SPARSE}",
        query="ones(1, 1, 2, 576)",
        key="ones(1, 16, 1, 656, dtype='int8')",
        value="ones(1, 16, 1, 512, dtype='int8')",
        sparse_indices="ones(1, 1, 1, 1, dtype='int32')",
        scale_value=0.1,
        key_quant_mode=2,
        value_quant_mode=2,
        attention_mode=2,
    ),
    chips=FROM_910B,
)
quantized.size_among("query", -1, [576], "head size")
quantized.size_among("key", -1, [656], "head size")
quantized.dtypes("key", "int8", chips=A2_A3)
quantized.choices("key_quant_mode value_quant_mode", [2], 0)
quantized.choices("tile_size", [128], 64)

_KV_NAMES = {"layout_key": "layout_kv", "actual_seq_lengths_key": "actual_seq_lengths_kv"}
both = Limits(
    "sparse-attention",
    _INDEX,
    operators=[
        "npu_lightning_indexer",
        _QUANT_INDEXER,
        Renamed("npu_sparse_flash_attention", _KV_NAMES),
        Renamed(_QUANT_SPARSE, _KV_NAMES),
    ],
    source="the npu_lightning_indexer and npu_sparse_flash_attention manuals",
    chips=FROM_910B,
)


@both.rule("layouts", "Use one layout for both, or page the keys.", {"layout_key": "'TND'"})
def _(layout_query: str, layout_key: str) -> bool:
    """an indexer or sparse attention with layouts other than BSND or TND for both inputs"""
    return layout_query not in ("BSND", "TND") or layout_key not in (layout_query, "PA_BSND")


@both.rule(
    "lengths",
    "Pass running totals for TND, and each sequence's length for paged keys.",
    {"layout_key": "'PA_BSND'"},
)
def _(
    layout_query: str,
    layout_key: str,
    actual_seq_lengths_query: Tensor | None,
    actual_seq_lengths_key: Tensor | None,
) -> bool:
    """an indexer or sparse attention over packed or paged inputs without their lengths"""
    pairs = ((layout_query, actual_seq_lengths_query), (layout_key, actual_seq_lengths_key))
    return any(
        layout != "BSND" and (lengths is None or (layout == "TND" and falls(as_list(lengths))))
        for layout, lengths in pairs
    )


@both.rule(
    "block-size",
    "Use blocks of 128 tokens.",
    {"layout_key": "'PA_BSND'", "key": "ones(1, 8, 1, 128)"},
)
def _(key: Tensor, layout_key: str) -> bool:
    """an indexer or sparse attention with blocks that are not a multiple of 16 up to 1024"""
    return layout_key == "PA_BSND" and key.shape[1] not in range(16, 1025, 16)


training = Limits(
    "indexer-training",
    Call(
        "torch_npu.npu_dense_lightning_indexer_softmax_lse",
        query_index="ones(1, 2, 8, 128)",
        key_index="ones(1, 16, 1, 128)",
        weights="ones(1, 2, 8)",
    ),
    operators=[
        "npu_dense_lightning_indexer_softmax_lse",
        "npu_dense_lightning_indexer_grad_kl_loss",
        "npu_sparse_lightning_indexer_grad_kl_loss",
    ],
    source="the manuals of the lightning indexer's losses",
    chips=A2_A3,
)
training.size_among("query_index", -2, [8, 16, 32, 64], "head count")
training.size_among("query_index", -1, [128], "head size")
training.size_among("key_index", -2, [1], "head count")
training.same_dtype("query_index", "key_index query key", id="mixed-dtypes")
training.choices("sparse_mode", [3], 0)


@training.rule(
    "lengths",
    "Split the batch.",
    {
        "query_index": "ones(257, 1, 8, 128)",
        "key_index": "ones(257, 1, 1, 128)",
        "weights": "ones(257, 1, 8)",
    },
)
def _(query_index: Tensor, key_index: Tensor) -> bool:
    """a lightning indexer's loss over more than 256 sequences, or 128 Ki tokens in one"""
    longest = max(query_index.shape[1], key_index.shape[1])
    return query_index.dim() == 4 and (len(query_index) > 256 or longest > 2**17)


@training.rule("weights", "Cast the weights to float32.", {"weights": "ones(1, 2, 8).bfloat16()"})
def _(query_index: Tensor, weights: Tensor) -> bool:
    """a lightning indexer's loss with weights in neither float32 nor the queries' dtype"""
    return weights.dtype not in (torch.float32, query_index.dtype)


dense_loss = Limits(
    "indexer-loss",
    Call(
        "torch_npu.npu_dense_lightning_indexer_grad_kl_loss",
        **dict.fromkeys(("query", "key"), "ones(1, 2, 32, 128)"),
        **training.call.using(key_index="ones(1, 2, 1, 128)").arguments,
        **dict.fromkeys(("softmax_max", "softmax_sum"), "ones(1, 32, 2, 1).float()"),
        **dict.fromkeys(("softmax_max_index", "softmax_sum_index"), "ones(1, 1, 2).float()"),
        scale_value=0.1,
    ),
    **training.options | {"operators": training.options["operators"][1:2]},
)
dense_loss.size_among(
    "query", -2, [32, 64, 128], "head count", operators=training.options["operators"][1:]
)
dense_loss.size_among("query", -1, [128], "head size")

blocks = Limits.of(
    "npu_block_sparse_attention",
    call=Call(
        "torch_npu.npu_block_sparse_attention",
        **dict.fromkeys(("query", "key", "value"), "ones(1, 1, 16, 64)"),
        **dict.fromkeys(("q_input_layout", "kv_input_layout"), "'BNSD'"),
        block_sparse_mask="ones(1, 1, 1, 1, dtype='int8')",
        block_shape=[128, 128],
    ),
    chips=A2_A3,
)
blocks.same_dtype("query", "key value", id="mixed-dtypes")
blocks.dtypes("query", "float16 bfloat16")
blocks.size_among("query", -1, [64, 128], "head size")


@blocks.rule("block-shape", "Use a multiple of 128.", {"block_shape": [128, 64]})
def _(block_shape: list[int]) -> bool:
    """npu_block_sparse_attention with blocks of keys that are not a multiple of 128"""
    return block_shape[1] % 128 > 0


@blocks.rule("precision", "Pass inner_precise=0.", {"query": "ones(1, 1, 16, 64).bfloat16()"})
def _(query: Tensor, inner_precise: int) -> bool:
    """npu_block_sparse_attention of bfloat16 with a float16 softmax, which is the default"""
    return query.dtype == torch.bfloat16 and inner_precise != 0
