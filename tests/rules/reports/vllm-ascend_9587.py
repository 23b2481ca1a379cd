# vllm-project/vllm-ascend#9587 | Ascend910B3 (assumed) | the recurrent gated delta rule refused a float32 state
import torch

import torch_npu

q, k, v = (torch.randn(2, 4, 128).bfloat16().npu() for _ in range(3))
state = torch.zeros(2, 4, 128, 128, dtype=torch.float32).npu()
gates = {"beta": torch.rand(2, 4).bfloat16().npu(), "g": -torch.rand(2, 4).npu()}
rows = {
    "actual_seq_lengths": torch.ones(2).int().npu(),
    "ssm_state_indices": torch.arange(2).int().npu(),
}
torch_npu.npu_recurrent_gated_delta_rule(q, k, v, state, scale=0.1, **gates, **rows)
