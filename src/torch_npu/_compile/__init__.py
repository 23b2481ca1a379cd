"""torch.compile on npu tensors.

Dynamo and AOTAutograd trace the program on npu, so autocast and gradients follow the device's
rules. Each finished graph is then moved to the backing device, and Inductor compiles it there.
"""

import wrapt


def register() -> None:
    """Make npu known to Dynamo and Inductor, which are slow to import, once someone else has."""
    wrapt.register_post_import_hook("torch_npu._compile.dynamo:register", "torch._dynamo")
    wrapt.register_post_import_hook(
        "torch_npu._compile.patches:route_npu_graphs", "torch._inductor.compile_fx"
    )
