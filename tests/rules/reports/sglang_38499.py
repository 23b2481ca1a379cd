# sgl-project/sglang#38499 | Ascend910B3 (assumed) | three rows of positions without sections gave wrong embeddings
import torch

import torch_npu

positions = torch.randint(0, 64, (3, 8)).npu()
q, k, cache = (torch.randn(shape).bfloat16().npu() for shape in [(8, 512), (8, 128), (64, 128)])
torch_npu.npu_mrope(positions, q, k, cache, 128, mrope_section=[0, 0, 0], rotary_mode="half")
