# vllm-project/vllm-ascend#13394 | Ascend910B3 (assumed) | worked with record_stream
import torch

side = torch.npu.Stream()


def sample(probabilities):
    with torch.npu.stream(side):
        noise = torch.empty_like(probabilities).exponential_()
    torch.npu.current_stream().wait_stream(side)
    noise.record_stream(torch.npu.current_stream())
    return probabilities.div_(noise).argmax(-1)


for _ in range(2):
    sample(torch.rand(4, 256, device="npu"))
