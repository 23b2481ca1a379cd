# vllm-project/vllm-ascend#3372 | Ascend910_9382 | a host tensor was read right after a non-blocking copy
import torch

counts = torch.arange(8).npu().view(2, 4).sum(1)
counts.to("cpu", non_blocking=True).numpy().tolist()
