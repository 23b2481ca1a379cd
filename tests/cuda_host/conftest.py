import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def _no_cudnn_attention():
    """The stub cannot plan it, so flash attention runs in its place."""
    torch.backends.cuda.enable_cudnn_sdp(False)
