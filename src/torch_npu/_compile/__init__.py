"""torch.compile on npu tensors.

Dynamo and AOTAutograd trace the program on npu, so autocast and gradients follow the device's
rules. Each finished graph is then moved to the backing device, and Inductor compiles it there.
"""

from importlib import import_module

import wrapt


def register() -> None:
    """Make npu known to Dynamo, which is slow to import, once someone else has."""
    wrapt.register_post_import_hook(lambda _: import_module(f"{__name__}.dynamo"), "torch._dynamo")
