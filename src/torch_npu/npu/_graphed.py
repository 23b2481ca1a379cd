"""Functions and modules whose forward and backward are graph replays."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from torch_npu.npu.graphs import NPUGraph, Pool, graph
from torch_npu.npu.streams import Stream


class _Graphs:
    """One callable's two graphs, and the tensors through which values enter and leave them."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        warmups: int,
        allow_unused: bool,
        pool: Pool | None,
    ) -> None:
        self.parameters = [*function.parameters()] if isinstance(function, torch.nn.Module) else []
        self.inputs = [*tree_leaves(args), *self.parameters]
        if not all(isinstance(value, Tensor) for value in self.inputs):
            raise TypeError("sample_args may hold only tensors")
        self.forward, self.backward, stream = NPUGraph(), NPUGraph(), Stream()
        for _ in range(warmups):
            function(*args)
        with graph(self.forward, pool, stream):
            self.outputs, self.structure = tree_flatten(function(*args))

        self.seeds = {i: torch.zeros_like(t) for i, t in enumerate(self.outputs) if t.requires_grad}
        wanted = [i for i, tensor in enumerate(self.inputs) if tensor.requires_grad and self.seeds]
        self.gradients: dict[int, Tensor] = {}
        with graph(self.backward, pool, stream):
            if wanted:
                gradients = torch.autograd.grad(
                    [self.outputs[i] for i in self.seeds],
                    [self.inputs[i] for i in wanted],
                    list(self.seeds.values()),
                    allow_unused=allow_unused,
                )
                pairs = zip(wanted, gradients, strict=True)
                self.gradients = {i: gradient for i, gradient in pairs if gradient is not None}
        # Their history would tie the parameters' gradients to the stream of the capture.
        self.outputs = [output.detach() for output in self.outputs]

    def __call__(self, *args: Any) -> Any:
        inputs = [*tree_leaves(args), *self.parameters]
        outputs = _Replay.apply(self, *inputs)  # type: ignore[no-untyped-call]
        return tree_unflatten(outputs, self.structure)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.graphs = graphs
        for static, given in zip(graphs.inputs, inputs, strict=True):
            if static.shape != given.shape:
                raise RuntimeError(f"The graph was captured for {static.shape}, not {given.shape}")
            if static.data_ptr() != given.data_ptr():
                static.copy_(given)
        graphs.forward.replay()
        return tuple(output.detach() for output in graphs.outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        graphs: _Graphs = ctx.graphs
        for index, seed in graphs.seeds.items():
            seed.copy_(grads[index])
        graphs.backward.replay()
        # Copies, since autograd may keep one as a `.grad` that the next replay would overwrite.
        copies = {index: gradient.clone() for index, gradient in graphs.gradients.items()}
        return None, *map(copies.get, range(len(graphs.inputs)))


def make_graphed_callables(
    callables: Any,
    sample_args: Sequence[Any],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Pool | None = None,
) -> Any:
    """Capture a function or a module, or a tuple of them with a tuple of arguments for each.

    A module is changed in place, and runs its own code whenever `training` differs from now.
    """
    if isinstance(callables, tuple):
        return tuple(
            make_graphed_callables(one, args, num_warmup_iters, allow_unused_input, pool)
            for one, args in zip(callables, sample_args, strict=True)
        )
    if torch.is_autocast_enabled("npu") and torch.is_autocast_cache_enabled():
        raise RuntimeError("make_graphed_callables needs autocast with cache_enabled=False.")
    graphs = _Graphs(callables, sample_args, num_warmup_iters, allow_unused_input, pool)
    if not isinstance(callables, torch.nn.Module):
        return graphs
    module, eager, training = callables, callables.forward, callables.training
    module.forward = lambda *args: (graphs if module.training == training else eager)(*args)
    return module
