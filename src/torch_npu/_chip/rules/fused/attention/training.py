"""Limits of npu_fusion_attention and its versions."""

from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, BEFORE_950, FROM_910B
from torch_npu._chip.rules.fused.attention._shared import TRAINING, along, as_list, falls, is_packed
from torch_npu._chip.tensors import head_size

_SOURCE = "Ascend/op-plugin, FlashAttentionKernelNpuOpApi.cpp"
_GRADIENTS = [f"npu_fusion_attention_grad{version}" for version in ("", "_v2", "_v3")]


def _inputs(shape: str) -> dict[str, object]:
    return dict.fromkeys(("query", "key", "value"), f"ones({shape})")


BATCHED = Call(
    "torch_npu.npu_fusion_attention", **_inputs("1, 2, 16, 16"), head_num=2, input_layout="'BNSD'"
)
_PACKED = BATCHED.using(
    **_inputs("8, 2, 16"), input_layout="'TND'", actual_seq_qlen=[3, 8], actual_seq_kvlen=[3, 8]
)

batched = Limits.of(*TRAINING, call=BATCHED, chips=FROM_910B)
packed = Limits.of(*TRAINING, call=_PACKED, chips=FROM_910B)

batched.only_on(FROM_910B, source="Ascend/op-plugin, ScaledDotProductAttentionKernelNpuOpApi.cpp")
batched.same_dtype("query", "key value pse", id="mixed-dtypes")
batched.dtypes("sink", "float32", example=BATCHED.using(sink="ones(2).float()").but(sink="ones(2)"))
batched.dtypes(
    "atten_mask",
    "bool uint8",
    fix="Pass a bool mask in which True hides a key. A bias goes in `pse`.",
    example=BATCHED.using(atten_mask="causal_mask(16)").but(atten_mask="causal_mask(16).half()"),
)

third = Limits.of(
    "npu_fusion_attention_v3",
    call=Call("torch_npu.npu_fusion_attention_v3", **_PACKED.arguments).using(
        actual_seq_qlen="torch.tensor([3, 8])", actual_seq_kvlen="torch.tensor([3, 8])"
    ),
    chips=FROM_910B,
    source=_SOURCE,
)
third.only_on(BEFORE_950, fix="Use npu_fusion_attention.")
third.on_host("actual_seq_qlen")
third.on_host("actual_seq_kvlen")


@batched.rule("layout", "Reshape the inputs.", {"input_layout": "'BSH'"}, source=_SOURCE)
def _(query: Tensor, key: Tensor, value: Tensor, input_layout: str) -> bool:
    """npu_fusion_attention with inputs that are not in the layout BSH, SBH, BSND, BNSD or TND"""
    is_known = input_layout.upper() in ("BSH", "SBH", "BSND", "BNSD", "TND")
    return not is_known or any(x.dim() != len(input_layout) for x in (query, key, value))


@batched.rule("keep-prob", "Pass 1 - dropout_p, above 0.", {"keep_prob": 0.0}, source=_SOURCE)
def _(keep_prob: float) -> bool:
    """npu_fusion_attention with a keep_prob outside (0, 1]"""
    return not 0 < keep_prob <= 1


@batched.rule(
    "sparse-mode", "Use 0 to 6, or with TND 0 to 8 but 5.", {"sparse_mode": 7}, source=_SOURCE
)
def _(input_layout: str, sparse_mode: int) -> bool:
    """npu_fusion_attention with a sparse_mode that its layout lacks"""
    return sparse_mode not in ((0, 1, 2, 3, 4, 6, 7, 8) if is_packed(input_layout) else range(7))


@batched.rule(
    "head-count",
    "Pass the query's number of heads, a multiple of the key's. Check the layout.",
    {"input_layout": "'BSND'"},
)
def _(query: Tensor, key: Tensor, head_num: int, input_layout: str) -> bool:
    """npu_fusion_attention with heads that do not match head_num"""
    if "H" in input_layout.upper():
        return head_num < 1 or bool(query.shape[-1] % head_num or query.shape[-1] % key.shape[-1])
    heads, key_heads = (along(x, input_layout, "N") for x in (query, key))
    return heads != head_num or heads % key_heads > 0


# Upstream's own scaled_dot_product_attention passes up to 2048.
@batched.rule(
    "heads",
    "Use at most 256 heads.",
    {**_inputs("1, 257, 2, 16"), "head_num": 257},
    kind="unverified",
)
def _(head_num: int) -> bool:
    """npu_fusion_attention with more than 256 heads"""
    return head_num > 256


@batched.rule("head-size", "Use plain PyTorch for such heads.", _inputs("1, 2, 16, 784"))
def _(query: Tensor, head_num: int, input_layout: str) -> bool:
    """npu_fusion_attention with a head size above 768"""
    return head_size(query, head_num, input_layout) > 768


@batched.rule(
    "shapes",
    "Expand the batch, and pad the query's and key's heads to the value's size.",
    {"value": "ones(1, 2, 16, 32)"},
)
def _(query: Tensor, key: Tensor, value: Tensor, input_layout: str) -> object:
    """npu_fusion_attention with a query, key and value that do not belong together"""
    return (
        along(query, input_layout, "B") != along(key, input_layout, "B")
        or key.shape[:-1] != value.shape[:-1]
        or key.shape[-1] < value.shape[-1]
        or ("D" in input_layout.upper() and query.shape[-1] != key.shape[-1])
    )


@batched.rule(
    "mask-broadcast",
    "A mask does not broadcast over queries: expand it to a row for each.",
    {"atten_mask": "~ones(1, 1, 1, 16, dtype='bool')"},
    operators=[*TRAINING, *_GRADIENTS],
    chips=ALL,
    source="huggingface/diffusers#13490",
    always=True,
)
def _(query: Tensor, input_layout: str, atten_mask: Tensor | None, sparse_mode: int) -> object:
    """npu_fusion_attention with a mask of one row for several queries"""
    if atten_mask is None or is_packed(input_layout) or sparse_mode not in (0, 1, 5):
        return False
    broadcasts = atten_mask.shape[-2] == 1 < along(query, input_layout, "S")
    return broadcasts and f"npu_fusion_attention with an atten_mask of shape {[*atten_mask.shape]}"


@batched.rule(
    "mask-shape",
    "Expand it to [B, N, Sq, Skv], [B, 1, Sq, Skv], [1, 1, Sq, Skv] or [Sq, Skv].",
    {"atten_mask": "causal_mask(16)[None]"},
    source="vllm-project/vllm-ascend#6573",
)
def _(
    query: Tensor,
    key: Tensor,
    head_num: int,
    input_layout: str,
    atten_mask: Tensor | None,
    sparse_mode: int,
) -> object:
    """npu_fusion_attention with a mask that is not in one of its four shapes"""
    if atten_mask is None or is_packed(input_layout) or sparse_mode not in (0, 1, 5):
        return False
    batch, queries = along(query, input_layout, "B"), along(query, input_layout, "S")
    if atten_mask.shape[-2:-1] == (1,) and queries > 1:  # the rule above has it
        return False
    fits = atten_mask.shape[:-2] in ((), (1, 1), (batch, 1), (batch, head_num))
    fits &= atten_mask.shape[-2:] == (queries, along(key, input_layout, "S"))
    return not fits and f"npu_fusion_attention with an atten_mask of shape {[*atten_mask.shape]}"


@packed.rule(
    "tnd-mask", "Pass one [max Sq, max Skv] mask.", {"atten_mask": "causal_mask(5)[None, None]"}
)
def _(input_layout: str, atten_mask: Tensor | None, sparse_mode: int) -> bool:
    """npu_fusion_attention in layout TND with a mask that is not a matrix"""
    is_read = atten_mask is not None and sparse_mode in (0, 1) and is_packed(input_layout)
    return is_read and atten_mask is not None and atten_mask.dim() != 2


@packed.rule(
    "tnd-lengths",
    "Pass cu_seqlens[1:] as both actual_seq_qlen and actual_seq_kvlen.",
    {"actual_seq_qlen": [5, 3]},
)
def _(input_layout: str, actual_seq_qlen: list[int], actual_seq_kvlen: list[int]) -> bool:
    """npu_fusion_attention in layout TND without a running total for each sequence"""
    if not is_packed(input_layout):
        return False
    queries, keys = as_list(actual_seq_qlen), as_list(actual_seq_kvlen)
    return not queries or len(queries) != len(keys) or falls(queries) or falls(keys)


@packed.rule(
    "tnd-total",
    "Cut the padding off, or append a 0 to both lists.",
    {"actual_seq_qlen": [3, 7]},
    source="vllm-project/vllm-ascend#10956",
)
def _(
    query: Tensor,
    key: Tensor,
    input_layout: str,
    actual_seq_qlen: list[int],
    actual_seq_kvlen: list[int],
) -> bool:
    """npu_fusion_attention in layout TND with lengths that do not end at the number of tokens"""
    pairs = ((len(query), as_list(actual_seq_qlen)), (len(key), as_list(actual_seq_kvlen)))
    return is_packed(input_layout) and any(
        totals[-1] not in (0, tokens) or max(totals) > tokens for tokens, totals in pairs if totals
    )


@packed.rule(
    "tnd-batch",
    "Split the batch.",
    dict.fromkeys(("actual_seq_qlen", "actual_seq_kvlen"), "[8] * 2049"),
)
def _(actual_seq_qlen: list[int] | None) -> bool:
    """npu_fusion_attention over more than 2048 packed sequences"""
    return actual_seq_qlen is not None and len(actual_seq_qlen) > 2048


@batched.rule("prefix-batch", "Split the batch.", {"sparse_mode": 5, "prefix": "[0] * 33"})
def _(prefix: list[int] | None, sparse_mode: int) -> bool:
    """npu_fusion_attention with prefixes for more than 32 sequences"""
    return sparse_mode in (5, 6) and len(prefix or ()) > 32


@packed.rule("split-pse", "Leave `pse` out.", {"sparse_mode": 7, "pse": "ones(1, 2, 5, 5)"})
def _(pse: Tensor | None, sparse_mode: int, pse_type: int = 1) -> bool:
    """npu_fusion_attention with `pse` in sparse mode 7 or 8"""
    return pse is not None and sparse_mode in (7, 8) and pse_type < 2
