# vllm-project/vllm-ascend#10727 | Ascend910B3 (assumed) | worked with a clone
import torch

routed, side = torch.zeros(8, 2, dtype=torch.int32).npu(), torch.npu.Stream()
kept = []
for step in range(2):
    routed.fill_(step)
    source = routed[:4].clone()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        kept.append((source, source.to("cpu", non_blocking=True)))
side.synchronize()
