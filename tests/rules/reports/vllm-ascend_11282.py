# vllm-project/vllm-ascend#11282 | Ascend910_9382 | sending one expert out of a whole NZ weight hung
import torch
import torch.distributed as dist

import torch_npu

torch.npu.config.allow_internal_format = True
dist.init_process_group("hccl")
rank = dist.get_rank()
torch.npu.set_device(rank)
experts = torch_npu.npu_format_cast(torch.randn(4, 64, 64).bfloat16().npu(), 29)
for work in dist.batch_isend_irecv(
    [dist.P2POp(dist.irecv if rank else dist.isend, experts[1], 1 - rank)]
):
    work.wait()
dist.destroy_process_group()
