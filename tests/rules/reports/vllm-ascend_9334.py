# vllm-project/vllm-ascend#9334 | Ascend950DT_9582 | a second output was asked for without its smoothing scale
import torch

import torch_npu

x, residual, gamma = (torch.randn(shape).bfloat16().npu() for shape in [(8, 512), (8, 512), (512,)])
torch_npu.npu_add_rms_norm_dynamic_quant(x, residual, gamma, output_mask=[True, True])
