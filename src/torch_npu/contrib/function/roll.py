"""The Swin Transformer's shift of windows."""

from collections.abc import Sequence

from torch import Tensor


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    """Roll the height and width of `x`, [batch, height, width, channels], by `shifts`.

    As upstream, those are the axes whichever two `dims` names.
    """
    if (x.dim(), len(shifts), len(dims)) != (4, 2, 2):
        raise ValueError(
            f"expected 4 dimensions, 2 shifts and 2 dims, but got {x.dim()}, {shifts} and {dims}"
        )
    return x.roll(tuple(shifts), (1, 2))
