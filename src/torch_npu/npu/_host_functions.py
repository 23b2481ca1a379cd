"""Python functions that a stream calls in its turn, and a graph at each replay."""

from collections.abc import Callable
from typing import Any

import torch

from torch_npu.npu._replay import Step
from torch_npu.npu._task_groups import open_tape
from torch_npu.npu.streams import current_stream

#: The calls that graphs hold, which name them by their place.
_captured: list[tuple[Callable[[Any], object], Any]] = []
_library = torch.library.Library("npu_host", "DEF")


def _call(index: int) -> None:
    function, data = _captured[index]
    current_stream().synchronize()
    function(data)


_library.define("call(int index) -> ()")
_library.impl("call", _call, "CompositeExplicitAutograd")


def _launch_host_func(op_stream: torch.Stream, fn: Callable[[Any], object], user_data: Any) -> None:
    """Call `fn(user_data)` after the stream's work so far, and before its later work."""
    if tape := open_tape():
        tape.steps.append(Step(torch.ops.npu_host.call.default, {"index": len(_captured)}))
        _captured.append((fn, user_data))
    else:
        op_stream.synchronize()
        fn(user_data)


def _subscribe_report(op_stream: torch.Stream) -> None:
    """A chip needs a thread for a stream's host functions. Here the caller's own runs them."""


_unsubscribe_report = _subscribe_report
