# hiyouga/LlamaFactory#6694 | Ascend910A (assumed) | no Conv3D kernel for bfloat16
import torch

patches = torch.nn.Conv3d(3, 32, (2, 14, 14), stride=(2, 14, 14), bias=False).bfloat16().npu()
patches(torch.randn(4, 3, 2, 14, 14).bfloat16().npu())
