# vllm-project/vllm-ascend#10309 | Ascend310P3 | a blocking copy to the host failed during capture
import torch

lengths = torch.arange(4).npu()
with torch.npu.graph(torch.npu.NPUGraph()):
    (lengths + 1).cpu()
