"""Limits of the attention operators."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL
from torch_npu._chip.tensors import head_size


def _manual(name: str, call: Call, *twins: str) -> Limits:
    id, source = name.removeprefix("npu_").replace("_", "-"), f"the {name} manual"
    return Limits(id, call, operators=[name, *twins], source=source, kind="unverified", chips=ALL)


def _attention(name: str, heads: str, most_head_size: int, *twins: str) -> Limits:
    code = f"x = ones(1, heads, rows, size)\ntorch_npu.{name}(x, x, x, {heads}=heads, **options)"
    call = Call(code, heads=2, rows=16, size=16, options="dict(input_layout='BNSD')")
    limits = _manual(name, call, *twins)

    @limits.rule("heads", "Use at most 256 heads.", {"heads": 257})
    def _(arguments: Mapping[str, Any]) -> bool:
        """attention with more than 256 heads"""
        return arguments[heads] > 256

    @limits.rule("head-size", f"Keep it at or below {most_head_size}.", {"size": 784})
    def _(query: Tensor, input_layout: str, arguments: Mapping[str, Any]) -> bool:
        """attention with a head size above the manual's"""
        return head_size(query, arguments[heads], input_layout) > most_head_size

    @limits.rule(
        "compressed-mask",
        "Pass the 2048 x 2048 upper-triangle mask.",
        {"options": "dict(input_layout='BNSD', sparse_mode=2, atten_mask=causal_mask(16))"},
    )
    def _(atten_mask: Tensor | None, sparse_mode: int) -> bool:
        """a mask that is not 2048 x 2048 in sparse modes 2 to 4"""
        is_compressed = sparse_mode in (2, 3, 4) and atten_mask is not None
        return is_compressed and atten_mask.shape[-2:] != (2048, 2048)

    return limits


_training = _attention("npu_fusion_attention", "head_num", 768, "npu_fusion_attention_v3")
_inference = _attention("npu_fused_infer_attention_score", "num_heads", 512)
_ONE_ROW = "dict(input_layout='BNSD', atten_mask=~ones(1, 1, 1, rows, dtype='bool'))"


@_training.rule(
    "mask-broadcast",
    "A mask does not broadcast over queries: expand it to a row for each.",
    {"options": _ONE_ROW},
    operators=[f"npu_fusion_attention{g}{v}" for g in ("", "_grad") for v in ("", "_v2", "_v3")],
    kind="refused",
    source="huggingface/diffusers#13490",
    always=True,
)
def _(query: Tensor, input_layout: str, atten_mask: Tensor | None, sparse_mode: int) -> object:
    """npu_fusion_attention with a mask of one row for several queries"""
    layout = input_layout.upper()
    if atten_mask is None or layout == "TND" or sparse_mode not in (0, 1, 5):
        return False
    broadcasts = atten_mask.shape[-2] == 1 < query.shape[layout.index("S")]
    return broadcasts and f"npu_fusion_attention with an atten_mask of shape {[*atten_mask.shape]}"


@_inference.rule(
    "short-mask",
    "Give the lengths in actual_seq_lengths_kv.",
    {"rows": 528, "options": _ONE_ROW},
    kind="differs",
    source="vllm-project/vllm-ascend#15503",
    chips=ALL[:-1],
)
def _(atten_mask: Tensor | None) -> bool:
    """npu_fused_infer_attention_score ignores a [1, 1, 1, S] mask past position 512"""
    return (
        atten_mask is not None and atten_mask.shape[:-1] == (1, 1, 1) and atten_mask.numel() > 512
    )


Limits(
    "chunk-gated-delta-rule",
    Call(
        "torch_npu.npu_chunk_gated_delta_rule(query, query, query, beta=query[..., 0],\n"
        "    initial_state=query.new_zeros(1, 1, 16, 16),\n"
        "    actual_seq_lengths=torch.tensor([4]).int().npu())",
        query="ones(4, 1, 16, dtype='bfloat16')",
    ),
    operators=["npu_chunk_gated_delta_rule"],
    source="vllm-project/vllm-ascend#16359",
).without_dtypes("query", "float16", "Run the model in bfloat16.", always=True)
