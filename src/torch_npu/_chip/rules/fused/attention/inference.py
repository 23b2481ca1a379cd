"""Limits of npu_fused_infer_attention_score and its relatives: inputs, heads and options."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL, BEFORE_950, FROM_910B
from torch_npu._chip.rules.fused.attention._shared import (
    COMPRESSED_MODES,
    INCREMENTAL,
    INFERENCE,
    POWERS_OF_TWO,
    PROMPT,
    TRIANGLE,
    along,
    input_axes,
    is_packed,
)
from torch_npu._chip.tensors import head_size

FAMILY = (*INFERENCE, PROMPT, INCREMENTAL)
_SDPA_SOURCE = "Ascend/op-plugin, ScaledDotProductAttentionKernelNpuOpApi.cpp"


def inputs(shape: str) -> dict[str, Any]:
    return dict.fromkeys(("query", "key", "value"), f"ones({shape})")


PREFILL = Call(
    "torch_npu.npu_fused_infer_attention_score",
    **inputs("1, 2, 16, 128"),
    num_heads=2,
    input_layout="'BNSD'",
)
DECODE = PREFILL.using(query="ones(1, 2, 1, 128)")
_LATENT = PREFILL.using(
    **inputs("1, 1, 16, 512") | {"query": "ones(1, 2, 1, 512)"},
    query_rope="ones(1, 2, 1, 64)",
    key_rope="ones(1, 1, 16, 64)",
    num_key_value_heads=1,
)

family = Limits.of(*FAMILY, call=PREFILL, chips=A2_A3)
fused = Limits.of(*INFERENCE, call=PREFILL, chips=A2_A3)
latent = Limits.of(*INFERENCE, call=_LATENT, chips=A2_A3)

fused.only_on(FROM_910B, source=f"{_SDPA_SOURCE}; vllm-project/vllm-ascend#11899")
family.without_dtypes(
    "query", "float32 float64", "Cast to float16 or bfloat16.", source=_SDPA_SOURCE, chips=ALL
)
family.dtypes(
    "atten_mask",
    "bool int8 uint8",
    fix="Pass a bool mask in which True hides a key. A bias goes in `pse_shift`.",
    example=PREFILL.using(atten_mask="causal_mask(16)").but(atten_mask="causal_mask(16).half()"),
)
# Kernels copy a strided query themselves, whatever the manual says.
fused.contiguous("key value", source="vllm-project/vllm-ascend#13456", chips=FROM_910B)
latent.contiguous("key_rope", source="sgl-project/sglang#34936", chips=FROM_910B)
family.choices("sparse_mode", (0, 1, 2, 3, 4, 9), 5, operators=[*INFERENCE, PROMPT])


def _is_decoding(query: Tensor, layout: str) -> bool:
    return not is_packed(layout) and along(query, layout, "S") == 1


@family.rule(
    "layout",
    "Reshape the query, or name its layout.",
    {"input_layout": "'BSH'"},
    chips=ALL,
    source="Ascend/op-plugin, FusedInferAttentionScoreKernelNpuOpApi.cpp",
)
def _(query: Tensor, input_layout: str) -> bool:
    """inference attention with a query that is not in `input_layout`"""
    axes = input_axes(input_layout)
    return axes not in ("BSH", "BSND", "BNSD", "NSD", "TND", "NTD") or query.dim() != len(axes)


@family.rule("mixed-dtypes", "Cast them to one dtype.", {"key": "ones(1, 2, 16, 128).bfloat16()"})
def _(query: Tensor, key: Tensor, value: Tensor, pse_shift: Tensor | None) -> bool:
    """inference attention whose query, key, value and pse_shift are different kinds of float"""
    given = (x for x in (query, key, value, pse_shift) if x is not None)
    return len({x.dtype for x in given if x.is_floating_point() and x.itemsize > 1}) > 1


@family.rule(
    "head-count",
    "Pass the inputs' own numbers. The query's must be a multiple of the key's.",
    {"num_key_value_heads": 1},
    chips=ALL,
)
def _(
    query: Tensor,
    key: Tensor,
    input_layout: str,
    num_heads: int,
    num_key_value_heads: int,
    block_table: Tensor | None = None,
) -> bool:
    """inference attention with heads that do not match num_heads and num_key_value_heads"""
    key_heads = num_key_value_heads or num_heads
    if num_heads < 1 or num_heads % key_heads:
        return True
    if "H" in input_axes(input_layout):
        return query.shape[-1] % num_heads > 0
    keys_match = block_table is not None or along(key, input_layout, "N") == key_heads
    return along(query, input_layout, "N") != num_heads or not keys_match


@family.rule(
    "heads", "Split the heads between calls.", {**inputs("1, 257, 2, 16"), "num_heads": 257}
)
def _(num_heads: int, num_key_value_heads: int, query_rope: Tensor | None = None) -> bool:
    """inference attention with more than 256 heads, or more than 64 for one key head"""
    return num_heads > 256 or (query_rope is None and 0 < num_key_value_heads * 64 < num_heads)


@family.rule(
    "head-size",
    "Pass latent attention's rotary part in query_rope and key_rope.",
    inputs("1, 2, 16, 576"),
    chips=BEFORE_950,
)
def _(query: Tensor, num_heads: int, input_layout: str) -> bool:
    """inference attention with a head size above 512"""
    return head_size(query, num_heads, input_axes(input_layout)) > 512


# The manuals demand it in one place, and in another give a limit for heads that lack it.
@family.rule("head-alignment", "Pad the heads.", inputs("1, 2, 16, 20"), kind="unverified")
def _(query: Tensor, num_heads: int, input_layout: str) -> bool:
    """inference attention over several queries with a head size that is not a multiple of 16"""
    is_aligned = head_size(query, num_heads, input_axes(input_layout)) % 16 == 0
    return not is_aligned and not _is_decoding(query, input_layout)


@family.rule("value-shape", "Pad the value to the key's shape.", {"value": "ones(1, 2, 16, 64)"})
def _(key: Tensor, value: Tensor, input_layout: str) -> bool:
    """inference attention with a key and a value of different shapes"""
    is_unabsorbed_mla = key.shape[-1] * 128 == value.shape[-1] * 192
    return key.shape != value.shape and not is_packed(input_layout) and not is_unabsorbed_mla


@fused.rule(
    "compressed-mask",
    "Pass torch.ones(2048, 2048).triu(1).bool(), whatever the lengths.",
    example=PREFILL.using(sparse_mode=3, atten_mask="causal_mask()").but(atten_mask=None),
    operators=[*INFERENCE, PROMPT],
)
def _(
    query: Tensor,
    input_layout: str,
    atten_mask: Tensor | None,
    sparse_mode: int,
    actual_seq_lengths: list[int] | None,
) -> bool:
    """inference attention in sparse mode 2, 3 or 4 without a 2048 x 2048 mask"""
    if sparse_mode not in COMPRESSED_MODES:
        return False
    sequences = len(actual_seq_lengths or ()) if is_packed(input_layout) else 1
    if along(query, input_layout, "S") <= sequences:  # decoding has no sparse modes
        return False
    return atten_mask is None or atten_mask.squeeze().shape != (TRIANGLE, TRIANGLE)


@family.rule(
    "mask-shape",
    "A mask does not broadcast: expand it to [B, 1, Sq, Skv], or pass the lengths.",
    {"atten_mask": "~ones(1, 1, 1, 16, dtype='bool')"},
)
def _(
    query: Tensor,
    key: Tensor,
    input_layout: str,
    atten_mask: Tensor | None,
    sparse_mode: int = 0,
    block_table: Tensor | None = None,
    block_size: int = 0,
) -> object:
    """inference attention with a mask that does not cover every query and key"""
    if atten_mask is None or sparse_mode > 1 or is_packed(input_layout):
        return False
    rows = along(query, input_layout, "S")
    if block_table is None:
        columns = along(key, input_layout, "S")
    else:
        columns = block_table.shape[-1] * block_size if rows == 1 else 0
    is_small = atten_mask.shape[-2] < rows or atten_mask.shape[-1] < columns
    return is_small and f"a mask of shape {[*atten_mask.shape]} for {rows} x {columns} scores"


@fused.rule("decode-precision", "Use 0 or 1.", example=DECODE.but(inner_precise=2))
def _(query: Tensor, input_layout: str, inner_precise: int) -> bool:
    """inference attention for one query with an inner_precise above 1"""
    return inner_precise > 1 and _is_decoding(query, input_layout)


@family.rule(
    "ceiling",
    "Split the batch, or page the keys.",
    {"query": "ones(1, 2, 1, 1)", **dict.fromkeys(("key", "value"), "ones(1, 2, 262145, 1)")},
    kind="unverified",
)
def _(query: Tensor, key: Tensor, input_layout: str, block_table: Tensor | None = None) -> bool:
    """inference attention over more than 65536 sequences, or 20 Mi keys (256 Ki when decoding)"""
    most_keys = 2**18 if _is_decoding(query, input_layout) else 20 * 2**20
    is_long = block_table is None and along(key, input_layout, "S") > most_keys
    return is_long or along(query, input_layout, "B") > 65536


@latent.rule(
    "rope-shape",
    "Pad to these sizes, or join the rotary part to the query and the key.",
    {"query_rope": "ones(1, 2, 1, 32)", "key_rope": "ones(1, 1, 16, 32)"},
)
def _(
    query: Tensor,
    query_rope: Tensor | None,
    key_rope: Tensor | None,
    num_heads: int,
    input_layout: str,
) -> bool:
    """latent attention without heads of 128 or 512 and both rotary parts, of 64"""
    if query_rope is None or key_rope is None:
        return query_rope is not key_rope
    sizes = [head_size(x, num_heads, input_axes(input_layout)) for x in (query, query_rope)]
    return sizes not in ([128, 64], [512, 64])


@latent.rule(
    "latent-heads",
    "Pad the query's heads to a power of two.",
    {"query": "ones(1, 5, 1, 512)", "query_rope": "ones(1, 5, 1, 64)", "num_heads": 5},
    source="the npu_fused_infer_attention_score manual, and vllm-project/vllm-ascend#9560",
)
def _(
    query: Tensor,
    query_rope: Tensor | None,
    num_heads: int,
    num_key_value_heads: int,
    input_layout: str,
) -> bool:
    """latent attention of size 512 without one key head and 1, 2, 4 ... 128 query heads"""
    if query_rope is None or head_size(query, num_heads, input_axes(input_layout)) != 512:
        return False
    return num_heads not in POWERS_OF_TWO or (num_key_value_heads or num_heads) != 1


@latent.rule("extras", "Leave it out.", {"pse_shift": "ones(1, 2, 1, 16)"})
def _(input_layout: str, query_rope: Tensor | None, arguments: Mapping[str, Any]) -> bool:
    """a bias, left padding or a shared prefix in packed or latent inference attention"""
    extras = ("pse_shift", "query_padding_size", "kv_padding_size", "key_shared_prefix")
    is_plain = query_rope is None and not is_packed(input_layout)
    return not is_plain and any(arguments.get(name) is not None for name in extras)


@fused.rule(
    "sink",
    "Pack the tokens.",
    example=Call(
        "x = ones(1, 16, 128, dtype='bfloat16')\n"
        "torch_npu.npu_fused_infer_attention_score_v2(x, x, x, learnable_sink=sink)",
        sink=None,
    ).but(sink="ones(1, dtype='bfloat16')"),
    operators=INFERENCE[1:],
    source="the npu_fused_infer_attention_score_v2 manual",
)
def _(query: Tensor, learnable_sink: Tensor | None, input_layout: str) -> bool:
    """learnable_sink outside a packed layout, or with heads larger than 192"""
    return learnable_sink is not None and (not is_packed(input_layout) or query.shape[-1] > 192)


prompt = Limits.of(PROMPT, call=Call(f"torch_npu.{PROMPT}", **inputs("1, 16, 128")), chips=["310P"])
prompt.only_on(
    BEFORE_950,
    operators=[PROMPT, INCREMENTAL],
    source="Ascend/op-plugin, FlashAttentionKernelNpuOpApi.cpp",
    fix="Use npu_fused_infer_attention_score.",
)
prompt.choices("sparse_mode", [0], 2)
prompt.choices("pre_tokens", [2**31 - 1], 8)
prompt.choices("next_tokens", [0, 2**31 - 1], 8)


@prompt.rule("options", "Use a mask, and repeat the key's heads.", {"actual_seq_lengths": [8]})
def _(
    actual_seq_lengths: list[int] | None,
    actual_seq_lengths_kv: list[int] | None,
    pse_shift: Tensor | None,
    num_heads: int,
    num_key_value_heads: int,
) -> bool:
    """npu_prompt_flash_attention with lengths, a bias or grouped heads"""
    is_grouped = num_key_value_heads not in (0, num_heads)
    return bool(actual_seq_lengths or actual_seq_lengths_kv) or pse_shift is not None or is_grouped
