# vllm-project/vllm-ascend#8764 | Ascend910B3 (assumed) | worked once it waited for an event
import torch

host = torch.zeros(8, dtype=torch.int64).pin_memory()
view = host.numpy()
host.copy_(torch.arange(8).npu() + 1, non_blocking=True)
landed = torch.npu.Event()
landed.record()
landed.synchronize()
view[:4].max()
