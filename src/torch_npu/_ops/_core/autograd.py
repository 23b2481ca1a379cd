"""Gradients of declared operators: their formula if they have one, or else their reference's."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from torch_npu._chip.scope import unjudged
from torch_npu._chip.tensors import tensors_in
from torch_npu._ops._core.declaration import Arguments, Operator, parameters_of
from torch_npu._runtime.native import core
from torch_npu._runtime.torch_versions import any_requires_grad, device_index


def autograd_kernel(op: Operator) -> Callable[..., Any]:
    function = functools.cache(lambda: _function_for(op))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        # Forward mode and torch.func see through the reference, and through nothing else.
        if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            return op.judged(*args, **kwargs)
        if not (torch.is_grad_enabled() and any_requires_grad(*args, **kwargs)):
            with torch._C._AutoDispatchBelowAutograd():
                return op.overload(*args, **kwargs)
        call = _Call(op, op.bind(args, kwargs))
        flat_results = function().apply(call, *call.take_tensors())
        return call.nest_results(flat_results)

    return kernel


class _Call:
    """One call, with its tensors taken out: autograd tracks and frees only what it is handed."""

    def __init__(self, op: Operator, arguments: Arguments) -> None:
        self.op = op
        self.arguments = arguments
        #: For each tensor: its argument's name, and its position if that argument is a list.
        self.slots: list[tuple[str, int | None]] = []
        #: For each result that is a list, its length.
        self.result_lengths: list[int | None] = []

    def take_tensors(self) -> list[Tensor]:
        tensors = []
        for name, value in self.arguments.items():
            if isinstance(value, Tensor):
                self.slots.append((name, None))
                tensors.append(value)
                self.arguments[name] = None
            elif isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
                self.slots += [(name, index) for index in range(len(value))]
                tensors += value
                self.arguments[name] = []
        return tensors

    def arguments_with(self, tensors: Any) -> Arguments:
        arguments = dict(self.arguments)
        for (name, index), tensor in zip(self.slots, tensors, strict=True):
            arguments[name] = tensor if index is None else [*arguments[name], tensor]
        return arguments

    def flatten_results(self, results: Any) -> tuple[Any, ...]:
        results = self.as_tuple(results)
        self.result_lengths = [len(r) if isinstance(r, list) else None for r in results]
        return tuple(item for r in results for item in (r if isinstance(r, list) else [r]))

    def group(self, flat: Any) -> list[Any]:
        """One entry for each of the schema's results, from one for each tensor."""
        items = iter(flat)
        return [
            next(items) if length is None else [next(items) for _ in range(length)]
            for length in self.result_lengths
        ]

    def nest_results(self, flat: Any) -> Any:
        results = self.group(flat)
        return results[0] if len(results) == 1 else tuple(results)

    def as_tuple(self, results: Any) -> tuple[Any, ...]:
        return (results,) if self.op.return_count == 1 else tuple(results)


class _Draws:
    """Where an npu's generator stood before a call, so that its reference can draw the same."""

    def __init__(self, device: int) -> None:
        self.device, self.generator = device, core().default_generator(device)
        self.seed, self.offset = self.generator.initial_seed(), self.generator.get_offset()

    def restore(self) -> None:
        self.generator.manual_seed(self.seed).set_offset(self.offset)

    @contextlib.contextmanager
    def repeated(self) -> Iterator[None]:
        now = _Draws(self.device)
        self.restore()
        try:
            with device_index(self.device):
                yield
        finally:
            now.restore()


def _function_for(op: Operator) -> type[torch.autograd.Function]:
    named = parameters_of(op.gradient_formula) if op.gradient_formula else ()
    kept_results = {
        name: int(name.removeprefix("result") or 0) for name in named if name.startswith("result")
    }

    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Any, ...]:
        arguments = call.arguments_with(tensors)
        ctx.draws = _Draws(tensors[0].get_device()) if op.random else None
        with torch._C._AutoDispatchBelowAutograd():
            results = op.overload(**arguments)
        flat = call.flatten_results(results)
        results = call.as_tuple(results)
        constant = [r for index, r in enumerate(results) if index not in op.differentiable]
        ctx.mark_non_differentiable(*tensors_in(constant))

        kept = [results[index] for index in kept_results.values()]
        ctx.kept_numbers = [None if isinstance(item, Tensor) else item for item in kept]
        ctx.save_for_backward(*tensors, *(t if isinstance(t, Tensor) else None for t in kept))
        ctx.call = call
        return flat

    @unjudged
    def backward(ctx: Any, *flat_grads: Tensor) -> tuple[Any, ...]:
        call: _Call = ctx.call
        saved, count = ctx.saved_tensors, len(call.slots)
        grads, wanted = call.group(flat_grads), ctx.needs_input_grad[1:]
        # A formula treats saved results as constants, so it is wrong for second derivatives.
        if op.gradient_formula is None or torch.is_grad_enabled():
            with ctx.draws.repeated() if ctx.draws else contextlib.nullcontext():
                return None, *_differentiate_reference(call, saved[:count], wanted, grads)

        kept = [n if t is None else t for t, n in zip(saved[count:], ctx.kept_numbers, strict=True)]
        gradients = op.apply(
            op.gradient_formula,
            {
                **call.arguments_with(saved[:count]),
                **dict(zip(kept_results, kept, strict=True)),
                **{f"grad{index}": grad for index, grad in enumerate(grads)},
                "grad": grads[0],
                "needs_grad": {
                    slot[0] for slot, want in zip(call.slots, wanted, strict=True) if want
                },
            },
        )
        return None, *(
            gradients[name][index]
            if index is not None and name in gradients
            else gradients.get(name)
            for name, index in call.slots
        )

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(op.base_name.title().replace("_", ""), (torch.autograd.Function,), members)


def _differentiate_reference(
    call: _Call, tensors: tuple[Tensor, ...], wanted: tuple[bool, ...], grads: list[Any]
) -> list[Tensor | None]:
    """Run the reference again, on npu tensors: autograd cannot run on a GPU's beside an npu."""
    second_order = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("npu", enabled=False):
        # A tensor that was passed twice must get each argument's gradient separately.
        inputs = [
            tensor.view_as(tensor) if second_order else tensor.detach().requires_grad_(want)
            for tensor, want in zip(tensors, wanted, strict=True)
        ]
        results = call.as_tuple(call.op.apply(call.op.reference, call.arguments_with(inputs)))
    pairs = [
        (result, grad)
        for index in call.op.differentiable
        for result, grad in zip(tree_leaves(results[index]), tree_leaves(grads[index]), strict=True)
        if result is not None and result.requires_grad
    ]
    if not pairs:
        return [None] * len(inputs)
    gradients = iter(
        torch.autograd.grad(
            [result for result, _ in pairs],
            [tensor for tensor, want in zip(inputs, wanted, strict=True) if want],
            [grad for _, grad in pairs],
            create_graph=second_order,
            allow_unused=True,
        )
    )
    return [next(gradients) if want else None for want in wanted]
