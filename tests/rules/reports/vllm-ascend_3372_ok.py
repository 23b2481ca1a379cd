# vllm-project/vllm-ascend#3372 | Ascend910_9382 | worked with a blocking copy
import torch

counts = torch.arange(8).npu().view(2, 4).sum(1)
counts.to("cpu").numpy().tolist()
