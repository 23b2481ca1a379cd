# vllm-project/vllm-ascend#12079 | Ascend910B3 (assumed) | worked with a snapshot for each copy
import torch

host, starts = (
    torch.zeros(8, dtype=torch.int32).pin_memory(),
    torch.zeros(8, dtype=torch.int32).npu(),
)
view = host.numpy()
for step in range(2):
    view[:] = step + 1
    starts.copy_(host.clone().pin_memory(), non_blocking=True)
