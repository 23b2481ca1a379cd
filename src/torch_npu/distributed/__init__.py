"""`hccl`: collectives on npu tensors."""


def register() -> None:
    """Add the `hccl` backend to torch.distributed."""
