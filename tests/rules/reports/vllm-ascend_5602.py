import torch

import torch_npu

q = torch.randn(16, 4, 256).bfloat16().npu()
k, v = (torch.randn(4, 128, 4 * 256).bfloat16().npu() for _ in range(2))
mask = torch.ones(2048, 2048, dtype=torch.int8).triu(1).npu()
lengths = {"actual_seq_lengths": [16], "actual_seq_lengths_kv": [16]}
settings = {"num_heads": 4, "input_layout": "TND", "scale": 0.1, "sparse_mode": 4}
settings |= {"pre_tokens": 8, "next_tokens": 0}
pages = {"block_table": torch.arange(1, dtype=torch.int32).view(-1, 1).npu(), "block_size": 128}
torch_npu.npu_fused_infer_attention_score(q, k, v, atten_mask=mask, **lengths, **settings, **pages)
