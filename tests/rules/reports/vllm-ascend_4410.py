# vllm-project/vllm-ascend#4410 | Ascend910B3 (assumed) | _npu_flash_attention hung on a bool mask
import torch

import torch_npu

q, k, v = (torch.randn(16, 4, 128).bfloat16().npu() for _ in range(3))
mask = torch.ones(2048, 2048).triu(1).to(torch.bool).npu()
heads = {"scale_value": 0.1, "num_heads": 4, "num_kv_heads": 4}
torch_npu._npu_flash_attention(
    query=q,
    key=k,
    value=v,
    mask=mask,
    seq_len=torch.tensor([16]).int(),
    out=torch.empty_like(q),
    **heads,
)
