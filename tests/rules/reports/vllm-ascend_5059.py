# vllm-project/vllm-ascend#5059 | Ascend910B3 (assumed) | attention refused lengths padded with -1
import torch

import torch_npu

q = torch.randn(4, 4, 128).bfloat16().npu()
k, v = (torch.randn(4, 128, 4 * 128).bfloat16().npu() for _ in range(2))
mask = torch.ones(2048, 2048, dtype=torch.int8).triu(1).npu()
lengths = {"actual_seq_lengths": [2, 4, -1], "actual_seq_lengths_kv": [9, 9, 0]}
settings = {"num_heads": 4, "input_layout": "TND", "scale": 0.1, "sparse_mode": 3}
pages = {"block_table": torch.arange(3, dtype=torch.int32).view(-1, 1).npu(), "block_size": 128}
torch_npu.npu_fused_infer_attention_score(q, k, v, atten_mask=mask, **lengths, **settings, **pages)
