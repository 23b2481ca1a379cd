"""Compiles an npu graph with Inductor, and runs the result on npu tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.virtualized import V
from torch._prims.rng_prims import run_and_save_rng_state
from torch.fx import GraphModule

from torch_npu._backing import backing
from torch_npu._chip.scope import unjudged
from torch_npu._compile.inlining import (
    composite_decompositions,
    fuse_for_kernels,
    reference_decompositions,
)
from torch_npu._compile.lowering import lower_graph, npu_index, relabelers, to_backing
from torch_npu._runtime.native import core

_storage_id = torch._C._storage_id  # type: ignore[attr-defined]


@unjudged
def compile_npu_graph(
    compile_fx: Callable[..., Any],
    inner_compile: Callable[..., Any],
    decompositions: dict[Any, Callable[..., Any]] | None,
    **arguments: Any,
) -> Any:
    """Inductor's `compile_fx`, with the forward and backward graphs moved to the backing device."""
    if V.aot_compilation:
        raise NotImplementedError("AOTInductor cannot compile for npu. Use torch.compile.")
    if isinstance(arguments["model_"], GraphModule):
        fuse_for_kernels(arguments["model_"])
    if decompositions is None:
        decompositions = select_decomp_table()
    # That cache would load Inductor's code without `_OnBacking`. Inductor's own cache still works.
    with torch._functorch.config.patch(
        enable_autograd_cache=False, enable_remote_autograd_cache=False
    ):
        return compile_fx(
            inner_compile=functools.partial(_compile_on_backing, inner_compile),
            decompositions={
                **composite_decompositions(),
                **decompositions,
                **reference_decompositions(),
            },
            **arguments,
        )


def _compile_on_backing(
    inner_compile: Callable[..., Any], module: GraphModule, inputs: Sequence[Any], **options: Any
) -> Callable[[list[Any]], Any]:
    results = module.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    outputs = [r.meta.get("val") if isinstance(r, torch.fx.Node) else r for r in results]
    lower_graph(module)
    compiled = inner_compile(module, to_backing(inputs), **options)
    if module.graph.find_nodes(op="call_function", target=run_and_save_rng_state):
        compiled = functools.partial(_with_borrowed_generator, compiled)
    return _OnBacking(compiled, inputs, outputs)


def _with_borrowed_generator(compiled: Callable[[list[Any]], Any], arguments: list[Any]) -> Any:
    """To repeat a draw in backward, checkpointing saves the backing device's default generator."""
    seeded = core().draw_generator()
    default = backing().default_generator(seeded.device)
    state = default.get_state()
    default.set_state(seeded.get_state())
    try:
        return compiled(arguments)
    finally:
        default.set_state(state)


class _OnBacking:
    """Code that was compiled for backing tensors, as a function of npu tensors."""

    def __init__(
        self, compiled: Callable[[list[Any]], Any], inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        self.compiled = compiled
        self._boxed_call = True  # it empties its list, so each argument is freed after its last use
        self.npu_inputs = _on_npu(inputs)
        self.npu_outputs = _on_npu(outputs)
        self.device = next(iter([*self.npu_inputs.values(), *self.npu_outputs.values()]), -1)
        returned = {_storage_id(outputs[index]) for index in self.npu_outputs}
        self.returned_inputs = [i for i in self.npu_inputs if _storage_id(inputs[i]) in returned]

    def __call__(self, arguments: list[Any]) -> Any:
        return core().call_in_backing_scope(self.device, lambda: self._run(arguments))

    def _run(self, arguments: list[Any]) -> list[Any]:
        lower, lift = relabelers()
        originals = {index: arguments[index] for index in self.returned_inputs}
        for index in self.npu_inputs:
            arguments[index] = lower(arguments[index])
        # A backing storage must have one npu storage, however many results are views of it.
        owners = {_storage_id(arguments[index]): tensor for index, tensor in originals.items()}

        results = list(self.compiled(arguments))
        lifted = results.copy()
        for index, device in self.npu_outputs.items():
            storage = _storage_id(results[index])
            if storage in owners:
                lifted[index] = _view_like(owners[storage], results[index])
            else:
                lifted[index] = owners[storage] = lift(results[index], device)
        return lifted


def _on_npu(values: Sequence[Any]) -> dict[int, int]:
    """The position of each npu tensor, and the index of its device."""
    devices = {position: npu_index(value) for position, value in enumerate(values)}
    return {position: index for position, index in devices.items() if index is not None}


@unjudged
def _view_like(owner: Tensor, like: Tensor) -> Tensor:
    if owner.dtype != like.dtype:
        owner = owner.new_empty(0, dtype=like.dtype).set_(owner.untyped_storage())
    return owner.as_strided(like.shape, like.stride(), like.storage_offset())
