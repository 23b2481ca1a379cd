"""Ascend's storage formats, and the rules by which a storage gets one."""

import enum
import functools
import warnings

from torch import Tensor

from torch_npu._native import core
from torch_npu._options import options


class Format(enum.IntEnum):
    """A storage format, by its number in Ascend's runtime."""

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33

    def __str__(self) -> str:
        return self.name

    @property
    def is_internal(self) -> bool:
        return self in _BASE_OF


_BASE_OF = {
    Format.NC1HWC0: Format.NCHW,
    Format.FRACTAL_Z: Format.NCHW,
    Format.FRACTAL_NZ: Format.ND,
    Format.NDHWC: Format.NCDHW,
    Format.NDC1HWC0: Format.NCDHW,
    Format.FRACTAL_Z_3D: Format.NCDHW,
}
CASTABLE = tuple(known for known in Format if known != Format.UNDEFINED)


def reachable(wanted: Format, rank: int) -> Format:
    """The format that a cast to `wanted` really gives."""
    if wanted.is_internal and not options.allow_internal_format:
        _warn_of_base_format()
        return _BASE_OF[wanted]
    return Format.ND if wanted == Format.FRACTAL_NZ and rank < 2 else wanted


def default_format(rank: int) -> Format:
    return {4: Format.NCHW, 5: Format.NCDHW}.get(rank, Format.ND)


def format_of(tensor: Tensor) -> Format:
    if tensor.device.type != "npu":
        return default_format(tensor.dim())
    return Format(core().get_format(tensor))


def relabel(tensor: Tensor, target: Format) -> Tensor:
    if tensor.device.type == "npu":
        core().set_format(tensor, target)
    return tensor


@functools.cache
def _warn_of_base_format() -> None:
    warnings.warn(
        "Cannot create a tensor with an internal format while "
        "torch.npu.config.allow_internal_format is False, so it gets the base format.",
        stacklevel=2,
    )
