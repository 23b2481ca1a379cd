# vllm-project/vllm-omni#4992 | Ascend910B3 (assumed) | npu_rms_norm crashed on CPU tensors
import torch

import torch_npu

torch_npu.npu_rms_norm(torch.randn(2, 64), torch.ones(64), epsilon=1e-6)
