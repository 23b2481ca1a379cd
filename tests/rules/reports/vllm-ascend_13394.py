# vllm-project/vllm-ascend#13394 | Ascend910B3 (assumed) | noise from a side stream was reused too early, and sampling met inf
import torch

side = torch.npu.Stream()


def sample(probabilities):
    with torch.npu.stream(side):
        noise = torch.empty_like(probabilities).exponential_()
    torch.npu.current_stream().wait_stream(side)
    return probabilities.div_(noise).argmax(-1)


for _ in range(2):
    sample(torch.rand(4, 256, device="npu"))
