# vllm-project/vllm-ascend#9456 | Ascend910B3 (assumed) | a copy stream waited for itself, and read counts too early
import torch

host, side, main = (
    torch.zeros(8, dtype=torch.int64).pin_memory(),
    torch.npu.Stream(),
    torch.npu.current_stream(),
)
counts = (torch.rand(8, 4).npu() > 0.5).sum(1)
with torch.npu.stream(side):
    side.wait_stream(torch.npu.current_stream())
    host.copy_(counts, non_blocking=True)
side.synchronize()
