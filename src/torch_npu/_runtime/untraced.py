"""Keeps Dynamo out of our frames. `torch.compiler.disable` would import it, which takes seconds."""

from typing import Any

from torch._C._dynamo import eval_frame


def keep_untraced(function: Any, with_callees: bool) -> None:
    """Dynamo otherwise compiles whatever runs after a graph break, unless it is torch's own."""
    skip, trace = eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT
    strategy = eval_frame._FrameExecStrategy(skip, skip if with_callees else trace)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
