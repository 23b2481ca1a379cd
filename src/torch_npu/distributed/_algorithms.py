"""The collectives on flat tensors, composed from an engine's primitives. Sizes count elements."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_npu.distributed._agreement import Intent
from torch_npu.distributed._engine import Engine, as_bytes
from torch_npu.distributed._reduction import Reduction, fold


def broadcast(engine: Engine, flat: Tensor, root: int) -> None:
    riders = engine.agree(_alike(engine, f"broadcast(src={root})", flat), flat)
    if riders is None:
        engine.broadcast(flat, root)
    else:
        flat.copy_(riders[root])


def all_reduce(engine: Engine, flat: Tensor, reduction: Reduction) -> None:
    operand = reduction.operand(flat)
    riders = engine.agree(_alike(engine, f"all_reduce({reduction.kind.name})", flat), operand)
    if riders is None:
        engine.all_reduce(operand, reduction.engine_op)
    else:
        fold(riders, reduction.engine_op, operand)
    reduction.finish(flat, operand, engine.size)


def reduce(engine: Engine, flat: Tensor, reduction: Reduction, root: int) -> None:
    engine.agree(_alike(engine, f"reduce({reduction.kind.name}, dst={root})", flat))
    operand = reduction.operand(flat)
    engine.reduce(operand, reduction.engine_op, root)
    if engine.rank == root:
        reduction.finish(flat, operand, engine.size)


def reduce_scatter(
    engine: Engine, output: Tensor, whole: Tensor, sizes: list[int], reduction: Reduction
) -> None:
    call = f"reduce_scatter({reduction.kind.name}) of {whole.dtype}"
    engine.agree(Intent(call, sizes, [len(output)] * engine.size))
    operand = reduction.operand(whole)
    reduced = output if operand.dtype == output.dtype else operand.new_empty(len(output))
    engine.reduce_scatter(reduced, operand, sizes, reduction.engine_op)
    reduction.finish(output, reduced, engine.size)


def all_gather(engine: Engine, whole: Tensor, part: Tensor, sizes: list[int]) -> None:
    is_even = len(set(sizes)) == 1
    intent = Intent(f"all_gather of {part.dtype}", [len(part)] * engine.size, sizes)
    riders = engine.agree(intent, part if is_even else None)
    if riders is not None:
        whole.view_as(riders).copy_(riders)
    elif is_even:
        engine.all_gather(whole, part)
    else:
        slots = whole.split(sizes)
        slots[engine.rank].copy_(part)
        for root, slot in enumerate(slots):
            engine.broadcast(slot, root)


def all_to_all(
    engine: Engine,
    call: str,
    output: Tensor,
    source: Tensor,
    output_sizes: list[int],
    source_sizes: list[int],
) -> None:
    """Also gather and scatter, where most of the sizes are zero."""
    engine.agree(Intent(f"{call} of {source.dtype}", source_sizes, output_sizes))
    engine.all_to_all(output, source, output_sizes, source_sizes)


def joined(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    whole = torch.cat([as_bytes(part) for part in parts])
    return whole.view(parts[0].dtype) if len(whole) else parts[0]


def fill_parts(parts: list[Tensor], fill: Callable[[Tensor], None]) -> None:
    """Have `fill` write one tensor, and deal that out to `parts`."""
    sizes = [len(part) for part in parts]
    whole = parts[0].new_empty(sum(sizes))
    fill(whole)
    for part, values in zip(parts, whole.split(sizes), strict=True):
        part.copy_(values)


def _alike(engine: Engine, call: str, flat: Tensor) -> Intent:
    sizes = [len(flat)] * engine.size
    return Intent(f"{call} of {flat.dtype}", sizes, sizes)
