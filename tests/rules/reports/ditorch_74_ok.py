# DeepLink-org/ditorch#74 | Ascend910B3 | worked with SUM
import torch
import torch.distributed as dist

dist.init_process_group("hccl")
torch.npu.set_device(dist.get_rank())
dist.all_reduce(torch.ones(4).npu(), dist.ReduceOp.SUM)
dist.destroy_process_group()
