# vllm-project/vllm-omni#7546 | Ascend910B3 (assumed) | worked outside the graph
import torch

probabilities = torch.rand(2, 64).npu()
torch.nonzero(probabilities > 0.5)
