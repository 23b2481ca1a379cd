# vllm-project/vllm-ascend#11924 | Ascend950DT_9582 | worked without x_dtype
import torch

import torch_npu

x, experts = (
    torch.randn(8, 256).bfloat16().npu(),
    torch.randint(0, 4, (8, 2), dtype=torch.int32).npu(),
)
counts = {
    "expert_num": 4,
    "expert_tokens_num_type": 1,
    "expert_tokens_num_flag": True,
    "active_expert_range": [0, 4],
}
torch_npu.npu_moe_init_routing_v2(x, experts, active_num=16, **counts)
