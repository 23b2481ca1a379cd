"""Upstream's way to make npu known to Dynamo and Inductor, which here know it once imported."""

import torch._dynamo  # noqa: F401
