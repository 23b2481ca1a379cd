"""Counts the floating-point operations of matrix products, convolutions and attention."""

from itertools import pairwise
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

#: Attention has two products, and its gradient four.
_ATTENTION_PASSES = {"npu_fusion_attention": 1, "npu_fusion_attention_grad": 2}


class FlopsCounter:
    """Counts from `start` to `stop`, in the thread that started it and in its backward passes."""

    def __init__(self) -> None:
        self._mode: _Counting | None = None

    def start(self) -> None:
        self._mode = self._mode or _Counting().__enter__()  # type: ignore[no-untyped-call]

    def stop(self) -> None:
        """Stop, and go back to zero."""
        mode, self._mode = self._mode, None
        if mode:
            mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def pause(self) -> None:
        """Leave what follows, such as a recomputation, out of the first count."""
        if self._mode:
            self._mode.is_paused = True

    def resume(self) -> None:
        if self._mode:
            self._mode.is_paused = False

    def get_flops(self) -> list[int]:
        """The counts without and with what ran during pauses."""
        return [self._mode.recorded, self._mode.traversed] if self._mode else [0, 0]


class _Counting(TorchDispatchMode):
    recorded = traversed = 0
    is_paused = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, count = kwargs or {}, 0
        if torch.is_inference_mode_enabled() and op.namespace == "aten":
            with self:  # `linear` and `matmul` arrive whole
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = op(*args, **kwargs)
        if formula := flop_registry.get(op.overloadpacket):
            count = formula(*args, **kwargs, out_val=result)
        elif passes := _ATTENTION_PASSES.get(op._opname):
            names = (argument.name for argument in op._schema.arguments)
            count = passes * _attention(dict(zip(names, args, strict=False)) | kwargs)
        self.traversed += count
        self.recorded += 0 if self.is_paused else count
        return result


def _attention(call: dict[str, Any]) -> int:
    query, key, value = call["query"], call["key"], call["value"]
    layout = call["input_layout"].upper()
    if layout == "TND":
        ends = zip([0, *call["actual_seq_qlen"]], [0, *call["actual_seq_kvlen"]], strict=True)
        pairs = sum((q - q0) * (k - k0) for (q0, k0), (q, k) in pairwise(ends))
        return 2 * pairs * call["head_num"] * (query.shape[-1] + value.shape[-1])
    results = query.numel() * value.shape[-1] // key.shape[-1]
    return 2 * key.shape[layout.index("S")] * (query.numel() + results)
