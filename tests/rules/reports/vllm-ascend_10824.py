# vllm-project/vllm-ascend#10824 | Ascend910B3 (assumed) | lengths padded with zeros gave wrong results
import torch

import torch_npu

q = torch.randn(16, 4, 128).bfloat16().npu()
k, v = (torch.randn(16, 4, 128).bfloat16().npu() for _ in range(2))
mask = torch.ones(2048, 2048, dtype=torch.int8).triu(1).npu()
lengths = {"actual_seq_lengths": [8, 16, 0, 0], "actual_seq_lengths_kv": [8, 16, 0, 0]}
settings = {"num_heads": 4, "input_layout": "TND", "scale": 0.1, "sparse_mode": 3}
torch_npu.npu_fused_infer_attention_score(q, k, v, atten_mask=mask, **lengths, **settings)
