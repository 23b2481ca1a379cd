"""Limits of the fused operators, which are those in `torch.ops.npu`."""
