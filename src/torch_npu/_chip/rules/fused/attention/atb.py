"""Limits of the ATB operators. They have no manual, so these come from source and from reports."""

from torch import Tensor

from torch_npu._chip import verdicts
from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, BEFORE_950

_CACHES = dict.fromkeys(("key_cache", "value_cache"), "ones(2, 128, 2, 128)")
_MASK = "ones(16, 16).triu(1)"
_HEADS = {"num_heads": 2, "num_kv_heads": 2, "scale_value": 0.1}

# These are all one operation of the library's.
flash = Limits.of(
    "_npu_flash_attention",
    "_npu_flash_attention_unpad",
    "_npu_flash_attention_unpad_v2",
    "_npu_flash_attention_v3",
    call=Call(
        "torch_npu._npu_flash_attention_unpad",
        **dict.fromkeys(("query", "key", "value", "out"), "ones(16, 2, 128)"),
        seq_len="torch.tensor([16]).int()",
        **_HEADS,
    ),
    source="vllm-project/vllm-ascend#10200",
)
flash.without_dtypes("query", "float32", "Cast to half precision, or use npu_fusion_attention.")
flash.on_host("seq_len", source="vllm-project/vllm-ascend#6448", chips=A2_A3)
flash.without_dtypes(
    "mask",
    "bool",
    "Pass a mask in the query's dtype: with this one the kernel hangs.",
    operators=["_npu_flash_attention"],
    source="vllm-project/vllm-ascend#4410",
    example=Call("torch_npu._npu_flash_attention", **flash.call.arguments, mask=_MASK).but(
        mask=f"{_MASK}.bool()"
    ),
)

paged = Limits.of(
    "_npu_paged_attention",
    call=Call(
        "torch_npu._npu_paged_attention",
        **dict.fromkeys(("query", "out"), "ones(1, 2, 128)"),
        **_CACHES,
        **_HEADS,
        block_table="ones(1, 1, dtype='int32')",
        context_lens="torch.tensor([16]).int()",
    ),
    source="Ascend/op-plugin, test_atb_paged_attention.py",
    kind="unverified",
    chips=A2_A3,
)
paged.dtypes("query", "float16 bfloat16")
paged.dtypes("block_table context_lens", "int32")
paged.on_host("context_lens")


@paged.rule(
    "block-volume",
    "Use smaller blocks.",
    dict.fromkeys(_CACHES, "ones(2, 256, 2, 128)"),
    kind="refused",
    chips=["310P"],
    source="vllm-project/vllm-ascend, model_runner_310p.py",
)
def _(key_cache: Tensor, num_kv_heads: int) -> bool:
    """_npu_paged_attention with a block size times head size above 128 x 128"""
    return key_cache.shape[1:].numel() // num_kv_heads > 128 * 128


Limits.of(
    "npu_ring_mla",
    call=Call(
        "torch_npu.atb.npu_ring_mla",
        **dict.fromkeys(("q_nope", "k_nope", "value"), "ones(16, 2, 128)"),
        **dict.fromkeys(("q_rope", "k_rope"), "ones(16, 2, 64)"),
        mask="ones(512, 512).triu(1)",
        seqlen="torch.tensor([16]).int()",
        head_num=2,
        kv_head_num=2,
        calc_type="'calc_type_first_ring'",
    ),
    source="Ascend/op-plugin, RingMlaAtb.cpp",
).on_host(
    "seqlen",
)

store = Limits.of(
    "_npu_reshape_and_cache",
    "_npu_reshape_and_cache_siso",
    call=Call(
        "torch_npu._npu_reshape_and_cache",
        **dict.fromkeys(("key", "value"), "ones(1, 2, 128)"),
        **_CACHES,
        slot_indices="ones(1, dtype='int32')",
    ),
    source="vllm-project/vllm-ascend#706",
)
store.dtypes("slot_indices", "int32")
store.only_on(
    BEFORE_950, source="vllm-project/vllm-ascend#7636", fix="Use npu_scatter_pa_kv_cache."
)

_ROTATE = Call(
    "for table in tables:\n    torch_npu._npu_rotary_embedding(\n"
    "        ones(1, dtype='int64'), ones(1, 128), ones(1, 128), 128, table, is_neox_style)",
    tables="[ones(4, 128)]",
    is_neox_style=True,
)
_SLICE = "Pass only the channels that rotate, and their number as head_size."
rotary = Limits.of(
    "_npu_rotary_embedding", call=_ROTATE, source="Ascend/op-plugin, RopeAtb.cpp", kind="differs"
)


@rotary.rule(
    "partial-pairs",
    _SLICE,
    {"tables": "[ones(4, 64)]", "is_neox_style": False},
    kind="refused",
    source="vllm-project/vllm-ascend#6310",
)
def _(head_size: int, cos_sin_cache: Tensor, is_neox_style: bool) -> bool:
    """_npu_rotary_embedding of pairs with a head_size other than the width of cos_sin_cache"""
    return not is_neox_style and head_size != cos_sin_cache.shape[-1]


@rotary.rule("partial-halves", _SLICE, {"tables": "[ones(4, 64)]"})
def _(query: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox_style: bool) -> bool:
    """_npu_rotary_embedding ignores head_size, and rotates every channel of a wider head"""
    is_whole_heads = query.shape[-1] % head_size == 0
    return is_neox_style and is_whole_heads and head_size > cos_sin_cache.shape[-1]


@rotary.rule(
    "second-table",
    "Use npu_mrope or npu_rotary_mul for a second table.",
    {"tables": "[ones(4, 128), ones(4, 128) / 2]"},
)
def _(cos_sin_cache: Tensor) -> bool:
    """_npu_rotary_embedding keeps using the first cos_sin_cache that the process gave it"""
    row = cos_sin_cache[1:2].flatten().tolist()  # position 1 holds each frequency
    return bool(verdicts.remembered.setdefault("rotary table", row) != row)
