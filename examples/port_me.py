"""Code that is fine on a GPU. `torch-npu check examples/port_me.py` shows where a chip objects."""

import torch

positions = torch.arange(16, dtype=torch.float64, device="npu")
frequencies = positions.repeat_interleave(2)
images = torch.randn(8, 3, 32, 32, device="npu")
for batch in images.split(2):
    statistics = batch.double().mean()
