# vllm-project/vllm-ascend#8764 | Ascend910B3 (assumed) | a NumPy view was read before the non-blocking copy landed
import torch

host = torch.zeros(8, dtype=torch.int64).pin_memory()
view = host.numpy()
host.copy_(torch.arange(8).npu() + 1, non_blocking=True)
view[:4].max()
