# sgl-project/sglang#29759 | Ascend950DT_9582 | the chip has no npu_gemma_rms_norm
import torch

import torch_npu

torch_npu.npu_gemma_rms_norm(
    torch.randn(8, 2048).bfloat16().npu(), torch.randn(2048).bfloat16().npu(), 1e-6
)
