"""The collectives on flat tensors, composed from an engine's primitives. Sizes count elements."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_npu.distributed._agreement import Intent
from torch_npu.distributed._engine import Engine, as_bytes
from torch_npu.distributed._reduction import Reduction


def broadcast(engine: Engine, flat: Tensor, root: int) -> None:
    _agree_on_all(engine, f"broadcast(src={root})", flat)
    engine.broadcast(flat, root)


def all_reduce(engine: Engine, flat: Tensor, reduction: Reduction) -> None:
    _agree_on_all(engine, f"all_reduce({reduction.kind.name})", flat)
    operand = reduction.operand(flat)
    engine.all_reduce(operand, reduction.engine_op)
    reduction.finish(flat, operand, engine.size)


def reduce(engine: Engine, flat: Tensor, reduction: Reduction, root: int) -> None:
    _agree_on_all(engine, f"reduce({reduction.kind.name}, dst={root})", flat)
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
    engine.agree(Intent(f"all_gather of {part.dtype}", [len(part)] * engine.size, sizes))
    if len(set(sizes)) == 1:
        return engine.all_gather(whole, part)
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


def _agree_on_all(engine: Engine, call: str, flat: Tensor) -> None:
    sizes = [len(flat)] * engine.size
    engine.agree(Intent(f"{call} of {flat.dtype}", sizes, sizes))
