"""Every reduction of every dtype, in terms of those that both engines have."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed import ReduceOp

# Dtypes that an engine lacks, and bytes, which a chip sums as int32.
_CARRIERS = {
    torch.bool: torch.int32,
    torch.uint8: torch.int32,
    torch.int16: torch.int32,
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
    torch.uint64: torch.int64,
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e5m2: torch.float32,
}
_SIGN_BIT = -(2**63)
_COMBINE: dict[Any, Any] = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def fold(parts: Tensor, op: Any, output: Tensor) -> None:
    """Reduce the rows of `parts` in order, so that every rank rounds alike."""
    output.copy_(parts[0])
    for part in parts[1:]:
        _COMBINE[op](output, part, out=output)


def _flip_negatives(bits: Tensor) -> Tensor:
    """Between sign and magnitude, as in a float, and two's complement. It is its own inverse."""
    return bits ^ ((bits >> (8 * bits.itemsize - 1)) & torch.iinfo(bits.dtype).max)


class Reduction(NamedTuple):
    kind: Any  #: a member of ReduceOp
    factor: float | Tensor | None = None  #: of PREMUL_SUM

    @classmethod
    def of(cls, op: Any) -> "Reduction":
        kind, factor = op.__getstate__()
        return cls(ReduceOp.RedOpType(int(kind)), factor)

    @property
    def engine_op(self) -> Any:
        return ReduceOp.SUM if self.kind in (ReduceOp.AVG, ReduceOp.PREMUL_SUM) else self.kind

    def operand(self, flat: Tensor) -> Tensor:
        """What the engine reduces in place of `flat`: usually `flat` itself."""
        carried = flat.to(_CARRIERS.get(flat.dtype, flat.dtype))
        if isinstance(self.factor, Tensor):
            return carried * self.factor.to(flat.device).reshape(())
        if self.factor is not None:
            return carried * self.factor
        if self._orders_floats(flat):
            return self._ordinals(carried)
        return carried ^ _SIGN_BIT if self._orders_unsigned(flat) else carried

    def finish(self, output: Tensor, reduced: Tensor, ranks: int) -> None:
        """Turn the reduced operands into the result, and leave it in `output`."""
        if self.kind == ReduceOp.AVG:
            exact = reduced.is_floating_point() or reduced.is_complex()
            reduced.div_(ranks, rounding_mode=None if exact else "trunc")
        if self._orders_unsigned(output):
            reduced ^= _SIGN_BIT
        if self._orders_floats(output):
            wide = torch.float64 if reduced.itemsize == 8 else torch.float32
            reduced = _flip_negatives(reduced).view(wide)
        if reduced is not output:
            output.copy_(reduced)

    def _orders_floats(self, flat: Tensor) -> bool:
        # The engines keep or drop a NaN by which rank it came from.
        return flat.is_floating_point() and self.kind in (ReduceOp.MIN, ReduceOp.MAX)

    def _ordinals(self, floats: Tensor) -> Tensor:
        """Integers that sort as `floats` do, with NaN at the end that wins."""
        bits = (
            floats.view(torch.int64) if floats.itemsize == 8 else floats.float().view(torch.int32)
        )
        ends = torch.iinfo(bits.dtype)
        winner = ends.max if self.kind == ReduceOp.MAX else ends.min
        return _flip_negatives(bits).masked_fill_(floats.isnan(), winner)

    def _orders_unsigned(self, flat: Tensor) -> bool:
        # With the sign bit flipped, int64 sorts as uint64 does.
        return flat.dtype == torch.uint64 and self.kind in (ReduceOp.MIN, ReduceOp.MAX)
