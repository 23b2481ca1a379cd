"""torch.compile on npu tensors."""


def register() -> None:
    """Make npu known to torch.compile, without importing it."""
