# vllm-project/vllm-omni#597 | Ascend910B3 (assumed) | all_gather refused a slice that is not contiguous
import torch
import torch.distributed as dist

dist.init_process_group("hccl")
torch.npu.set_device(dist.get_rank())
part = torch.randn(2, 8, 4, 16).npu()[:, :3]
dist.all_gather([torch.zeros_like(part) for _ in range(dist.get_world_size())], part)
dist.destroy_process_group()
