"""How inference attention must be told where its sequences are: lengths and block tables."""

from torch import Tensor

from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, FROM_910B
from torch_npu._chip.rules.fused.attention._shared import (
    INCREMENTAL,
    INFERENCE,
    PROMPT,
    along,
    falls,
    input_axes,
    is_packed,
)
from torch_npu._chip.rules.fused.attention.inference import DECODE, PREFILL, inputs

Lengths = list[int] | None

_PACKED = PREFILL.using(
    **inputs("8, 2, 128"),
    input_layout="'TND'",
    actual_seq_lengths=[3, 8],
    actual_seq_lengths_kv=[3, 8],
)
_PAGED = DECODE.using(
    key="ones(2, 128, 256)",
    value="ones(2, 128, 256)",
    block_table="ones(1, 1, dtype='int32')",
    block_size=128,
    actual_seq_lengths_kv=[100],
)

packed = Limits.of(*INFERENCE, call=_PACKED, chips=A2_A3)
paged = Limits.of(*INFERENCE, INCREMENTAL, call=_PAGED, chips=A2_A3)

paged.ranks("block_table", 2, chips=FROM_910B)


@packed.rule(
    "tnd-lengths",
    "Pass cu_seqlens[1:], for at most 4096 sequences. Only paged keys take plain lengths.",
    {"actual_seq_lengths_kv": [5, 3]},
    chips=FROM_910B,
)
def _(
    input_layout: str,
    actual_seq_lengths: Lengths,
    actual_seq_lengths_kv: Lengths,
    block_table: Tensor | None,
) -> bool:
    """packed inference attention without a running total for each sequence"""
    if not is_packed(input_layout):
        return False
    if not actual_seq_lengths or not actual_seq_lengths_kv or len(actual_seq_lengths) > 4096:
        return True
    return falls(actual_seq_lengths) or (block_table is None and falls(actual_seq_lengths_kv))


@packed.rule(
    "tnd-total",
    "Cut the padding off, or count it as one more sequence.",
    {"actual_seq_lengths": [3, 5]},
    source="vllm-project/vllm-ascend#6076",
)
def _(
    query: Tensor,
    key: Tensor,
    input_layout: str,
    actual_seq_lengths: Lengths,
    actual_seq_lengths_kv: Lengths,
    block_table: Tensor | None,
) -> object:
    """packed inference attention with lengths that do not end at the number of tokens"""
    if not is_packed(input_layout):
        return False
    key_totals = actual_seq_lengths_kv if block_table is None else None
    for name, tensor, totals in (("query", query, actual_seq_lengths), ("key", key, key_totals)):
        if totals and totals[-1] != (tokens := along(tensor, input_layout, "S")):
            return f"a packed {name} of {tokens} tokens whose lengths end at {totals[-1]}"
    return False


@packed.rule(
    "tnd-head-size",
    "Pad the heads to 64, 128 or 192, or use npu_fusion_attention.",
    inputs("8, 2, 256"),
    source="vllm-project/vllm-ascend#9632",
)
def _(
    query: Tensor,
    value: Tensor,
    input_layout: str,
    query_rope: Tensor | None,
    block_table: Tensor | None,
) -> object:
    """packed inference attention with heads other than 64, 128 or 192, or paged ones above 256"""
    if not is_packed(input_layout) or query_rope is not None:
        return False
    sizes = (query.shape[-1], value.shape[-1])
    if block_table is not None:  # vllm-ascend serves heads of 256 so, and avoids those of 512
        return sizes[0] > 256
    is_built = sizes in ((64, 64), (128, 128), (192, 192), (192, 128))
    return not is_built and "packed inference attention with head sizes {} and {}".format(*sizes)


def _batch(query: Tensor, layout: str, totals: Lengths) -> int:
    return len(totals or ()) if is_packed(layout) else along(query, layout, "B")


@packed.rule(
    "length-count",
    "Give a length for each sequence, padding included.",
    {"actual_seq_lengths": [1, 3, 8]},
    operators=[*INFERENCE, PROMPT, INCREMENTAL],
    chips=FROM_910B,
    source="vllm-project/vllm-ascend#8107 and #10769",
)
def _(
    query: Tensor, input_layout: str, actual_seq_lengths: Lengths, actual_seq_lengths_kv: Lengths
) -> object:
    """inference attention with fewer key lengths than sequences"""
    given, batch = len(actual_seq_lengths_kv or ()), _batch(query, input_layout, actual_seq_lengths)
    is_shared = given == 1 and not is_packed(input_layout)
    return 0 < given < batch and not is_shared and f"{given} key lengths for {batch} sequences"


@packed.rule(
    "length-range",
    "Outside packed layouts, pass each sequence's own length and not a running total.",
    example=PREFILL.but(actual_seq_lengths_kv=[17]),
    operators=[*INFERENCE, PROMPT, INCREMENTAL],
)
def _(
    key: Tensor,
    input_layout: str,
    actual_seq_lengths_kv: Lengths,
    block_table: Tensor | None = None,
) -> bool:
    """inference attention with a key length beyond the end of the key"""
    if not actual_seq_lengths_kv or block_table is not None or is_packed(input_layout):
        return False
    used = actual_seq_lengths_kv[: along(key, input_layout, "B")]
    return max(used) > along(key, input_layout, "S")


@paged.rule(
    "block-table",
    "Pass the keys' lengths, and a row for each sequence with room for the longest.",
    {"actual_seq_lengths_kv": [129]},
    chips=FROM_910B,
    source="vllm-project/vllm-ascend#10769",
)
def _(
    query: Tensor,
    input_layout: str,
    actual_seq_lengths: Lengths,
    actual_seq_lengths_kv: Lengths,
    block_table: Tensor | None,
    block_size: int,
) -> object:
    """paged inference attention with a block_table that does not cover its sequences"""
    if block_table is None:
        return False
    if not actual_seq_lengths_kv:
        return "a block_table without the keys' lengths"
    batch, longest = _batch(query, input_layout, actual_seq_lengths), max(actual_seq_lengths_kv)
    is_small = len(block_table) < batch or 0 < block_table.shape[1] * block_size < longest
    shape = [*block_table.shape]
    return is_small and f"a block_table of shape {shape} for {batch} x {longest} keys"


@paged.rule(
    "spare-blocks",
    "Cut the padding off the block_table.",
    {"block_table": "ones(2, 1, dtype='int32')"},
    chips=["950"],
    source="vllm-project/vllm-ascend#7986",
)
def _(
    query: Tensor, input_layout: str, actual_seq_lengths: Lengths, block_table: Tensor | None
) -> bool:
    """paged inference attention with more rows in block_table than sequences"""
    batch = _batch(query, input_layout, actual_seq_lengths)
    return block_table is not None and len(block_table) > batch


@paged.rule(
    "block-size",
    "Use blocks of 128 tokens.",
    {"key": "ones(2, 100, 256)", "value": "ones(2, 100, 256)", "block_size": 100},
)
def _(
    query: Tensor,
    key: Tensor,
    input_layout: str,
    block_table: Tensor | None,
    block_size: int,
    query_rope: Tensor | None = None,
) -> object:
    """paged inference attention with a block_size that is unaligned or too large"""
    if block_table is None:
        return False
    step, most = (32 if key.itemsize == 1 else 16), 512
    if is_packed(input_layout) or query_rope is not None:
        most = 1024
    elif along(query, input_layout, "S") > 1:
        step = 128
    fits = 0 < block_size <= most and block_size % step == 0
    return not fits and f"a block_size of {block_size}, not a multiple of {step} up to {most}"


@paged.rule(
    "cache-layout",
    "View the caches as [blocks, block_size, heads * size].",
    {"key": "ones(2, 128, 2, 128)", "value": "ones(2, 128, 2, 128)"},
)
def _(
    key: Tensor,
    input_layout: str,
    num_heads: int,
    num_key_value_heads: int,
    block_table: Tensor | None,
    query_rope: Tensor | None = None,
) -> bool:
    """paged inference attention with a cache in a shape that its layout does not take"""
    if block_table is None or key.dim() != 4:
        return block_table is not None and key.dim() == 3 and key.shape[-1] > 65535
    is_flat_only = query_rope is None and input_axes(input_layout) in ("BSH", "BSND")
    return is_flat_only or key.shape[1] != (num_key_value_heads or num_heads)
