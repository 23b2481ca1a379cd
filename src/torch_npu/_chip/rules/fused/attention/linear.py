"""Limits of linear attention: the gated delta rule, and the short convolutions before it."""

from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, FROM_910B
from torch_npu._chip.rules.fused.attention._shared import as_list

_USE_BFLOAT16 = "Run the model in bfloat16."
_STATE = "ones(4, 1, 16, 16, dtype='bfloat16')"
_TOKENS = {
    **dict.fromkeys(("query", "key", "value"), "ones(4, 1, 16, dtype='bfloat16')"),
    "beta": "ones(4, 1, dtype='bfloat16')",
    "actual_seq_lengths": "torch.tensor([4]).int().npu()",
    "scale": 0.25,
}

chunked = Limits.of(
    "npu_chunk_gated_delta_rule",
    call=Call("torch_npu.npu_chunk_gated_delta_rule", **_TOKENS, initial_state=f"{_STATE}[:1]"),
)
chunked.without_dtypes(
    "query", "float16", _USE_BFLOAT16, source="vllm-project/vllm-ascend#16359", always=True
)
chunked.without_dtypes(
    "query", "float32", _USE_BFLOAT16, source="vllm-project/vllm-ascend#13901", id="float32"
)
chunked.without_dtypes("initial_state", "float32", "Cast the state to bfloat16.")
chunked.ranks("value", 3, chips=FROM_910B)
chunked.size("query value", 1, 1, 64, chips=FROM_910B)
chunked.size("query value", -1, 1, 128, chips=FROM_910B)
chunked.required("beta initial_state actual_seq_lengths", chips=FROM_910B)

recurrent = Limits.of(
    "npu_recurrent_gated_delta_rule",
    "npu_recurrent_gated_delta_rule_functional",
    call=Call(
        "torch_npu.npu_recurrent_gated_delta_rule",
        **_TOKENS,
        state=_STATE,
        ssm_state_indices="torch.arange(4).int().npu()",
    ),
    chips=A2_A3,
)
recurrent.without_dtypes(
    "state", "float32", "Keep the state in bfloat16.", source="vllm-project/vllm-ascend#7109"
)
recurrent.ranks("value", 3)
recurrent.size("query value", 1, 1, 256)
recurrent.size("query value", -1, 1, 512)
recurrent.required("scale", source="Ascend/op-plugin, RecurrentGatedDeltaRuleKernelNpuOpApi.cpp")


@recurrent.rule(
    "long-sequence",
    "Use npu_chunk_gated_delta_rule for prefill.",
    {"actual_seq_lengths": "torch.tensor([9]).int().npu()"},
)
def _(actual_seq_lengths: Tensor | None) -> bool:
    """npu_recurrent_gated_delta_rule with more than 8 tokens of one sequence"""
    return max(as_list(actual_seq_lengths), default=0) > 8


cached = Limits.of(
    "npu_fused_causal_conv1d",
    call=Call(
        "torch_npu.npu_fused_causal_conv1d",
        x="ones(1, 1, 64)",
        weight="ones(3, 64)",
        conv_states="ones(1, 2, 64)",
    ),
    chips=["950"],
)
cached.same_dtype("x", "weight conv_states", id="mixed-dtypes")
cached.size("x", -1, 64, 16384, 16)
cached.size("weight", 0, 3, 3)
cached.contiguous("weight")

masked = Limits.of(
    "npu_masked_causal_conv1d",
    call=Call("torch_npu.npu_masked_causal_conv1d", input="ones(4, 1, 64)", weight="ones(3, 64)"),
    chips=["950"],
)
masked.same_dtype("input", "weight", id="mixed-dtypes")
masked.size("weight", 0, 3, 3)
