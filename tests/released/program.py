"""For `torch-npu check`: an Ascend 910A has no bfloat16."""

import torch

x = torch.ones(2, 2, dtype=torch.bfloat16).npu()
x @ x
