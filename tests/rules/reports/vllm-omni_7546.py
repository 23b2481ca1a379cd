# vllm-project/vllm-omni#7546 | Ascend910B3 (assumed) | aclnnNonzeroV2 failed during capture
import torch

probabilities = torch.rand(2, 64).npu()
with torch.npu.graph(torch.npu.NPUGraph()):
    torch.nonzero(probabilities > 0.5)
