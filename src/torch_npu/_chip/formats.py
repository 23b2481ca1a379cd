"""Ascend's storage formats, and the rules by which a storage gets one."""

import enum
import functools
import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._chip.options import options
from torch_npu._chip.tensors import is_traced
from torch_npu._runtime.native import core

BLOCK = 16


class Format(enum.IntEnum):
    """A storage format, by its number in Ascend's runtime."""

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51
    FRACTAL_NZ_C0_2 = 52
    FRACTAL_NZ_C0_4 = 53
    FRACTAL_NZ_C0_8 = 54

    def __str__(self) -> str:
        return self.name

    @property
    def is_internal(self) -> bool:
        return self in _BASE_OF

    @property
    def base(self) -> "Format":
        return _BASE_OF.get(self, self)


_NZ_WIDTHS = {Format[f"FRACTAL_NZ_C0_{width}"]: width for width in (2, 4, 8, 16, 32)}
_BASE_OF = {
    Format.NC1HWC0: Format.NCHW,
    Format.FRACTAL_Z: Format.NCHW,
    Format.NDHWC: Format.NCDHW,
    Format.NDC1HWC0: Format.NCDHW,
    Format.FRACTAL_Z_3D: Format.NCDHW,
    **dict.fromkeys((Format.FRACTAL_NZ, *_NZ_WIDTHS), Format.ND),
}
CASTABLE = tuple(sorted({Format.NCHW, Format.NHWC, Format.ND, Format.NCDHW, *_BASE_OF}))


def default_format(rank: int) -> Format:
    return {4: Format.NCHW, 5: Format.NCDHW}.get(rank, Format.ND)


def for_new_storage(wanted: Format, rank: int) -> Format:
    """The format that a new storage really gets when `wanted` is asked for."""
    if wanted.is_internal and not options.allow_internal_format:
        _warn_of_base_format()
        wanted = wanted.base
    if wanted == Format.NCDHW or (wanted == Format.ND and rank == 4):
        return default_format(rank)
    least_rank = 2 if wanted.base == Format.ND else 1
    if rank < least_rank or (wanted == Format.NCHW and rank != 4):
        return Format.ND
    if wanted.base == Format.NCDHW and rank < 5:
        raise RuntimeError(f"{wanted} needs 5 dimensions, but the tensor has {rank}")
    return wanted


def after_cast(tensor: Tensor, wanted: Format) -> Format:
    """The format that a cast of `tensor` to `wanted` really gives."""
    current = format_of(tensor)
    if current == wanted or not (current.is_internal or wanted.is_internal):
        return wanted
    return _for_copy(wanted, tensor.dim())


def _for_copy(wanted: Format, rank: int) -> Format:
    # The 950 cannot turn allow_internal_format on, and its casts to FRACTAL_NZ do not ask.
    is_nz = wanted.is_internal and wanted.base == Format.ND
    if is_nz and rank >= 2 and not chosen_chip().has_jit_compile:
        return wanted
    return for_new_storage(wanted, rank)


def holds_npu_memory(tensor: Tensor) -> bool:
    """False for fake and functional tensors too, which only say that they are on an npu."""
    return tensor.device.type == "npu" and not is_traced(tensor)


def format_of(tensor: Tensor) -> Format:
    if not holds_npu_memory(tensor):
        return default_format(tensor.dim())
    number = core().get_format(tensor.untyped_storage())[0]
    return default_format(tensor.dim()) if number == Format.UNDEFINED else Format(number)


def storage_shape(tensor: Tensor) -> Sequence[int]:
    """The shape of the tensor that `tensor` is, or is a view of, as far as that is known."""
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    for shape in (core().get_format(tensor.untyped_storage())[1], tensor.shape):
        if shape is not None and math.prod(shape) == elements:
            return shape
    return [elements]


def relabel(tensor: Tensor, target: Format) -> Tensor:
    if holds_npu_memory(tensor):
        core().set_format(tensor.untyped_storage(), target, storage_shape(tensor))
    return tensor


def copy_label(source: torch.UntypedStorage, target: torch.UntypedStorage) -> None:
    core().set_format(target, *core().get_format(source))


def padded_size(shape: Sequence[int], format: Format, itemsize: int) -> int:
    """The elements that a chip stores for `shape`, which it fills up to whole blocks."""
    sizes = list(shape)
    multiples = {}
    if format.is_internal and format.base == Format.ND:
        sizes += [1] * (2 - len(sizes))
        multiples = {-2: BLOCK, -1: _NZ_WIDTHS.get(format, 2 * BLOCK if itemsize == 1 else BLOCK)}
    elif format.is_internal and format != Format.NDHWC:
        if len(sizes) < 4:  # the first dimension is then C
            sizes = [1, *sizes, 1]
        is_weight = format in (Format.FRACTAL_Z, Format.FRACTAL_Z_3D)
        multiples = {0: BLOCK if is_weight else 1, 1: BLOCK}
    for dim, multiple in multiples.items():
        sizes[dim] += -sizes[dim] % multiple
    return math.prod(sizes)


def describe(tensor: Tensor, _: dict[str, bool]) -> dict[str, bool]:
    """The format for a checkpoint, in the keys that upstream writes and needs in order to load."""
    shape, format = storage_shape(tensor), format_of(tensor)
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    lists = {"base_sizes_": shape, "base_strides_": strides, "storage_sizes_": shape}
    keys = ["/".join([name, *map(str, values), ""]) for name, values in lists.items()]
    return dict.fromkeys([*keys, f"origin_format_/{format.base}", f"npu_format_/{format}"], True)


def restore(tensor: Tensor, metadata: dict[str, bool]) -> None:
    """Give a loaded tensor the format that its checkpoint names."""
    fields = {name: rest for name, _, rest in (key.partition("/") for key in metadata)}
    if "npu_format_" not in fields or not holds_npu_memory(tensor):
        return
    if (format := Format.__members__.get(fields["npu_format_"])) is None:
        raise RuntimeError(f"the checkpoint names an unknown format, {fields['npu_format_']!r}")
    shape = [int(size) for size in fields.get("base_sizes_", "").split("/") if size]
    if format.is_internal:
        format = _for_copy(format, len(shape))
    core().set_format(tensor.untyped_storage(), format, shape)


@functools.cache
def _warn_of_base_format() -> None:
    warnings.warn(
        "Cannot create a tensor with an internal format while "
        "torch.npu.config.allow_internal_format is False, so it gets the base format.",
        stacklevel=2,
    )


def has_aclnn_product(left: Tensor, right: Tensor) -> bool:
    """Of the products with an internal format, only a plain matrix by an NZ weight has a kernel."""
    formats = format_of(left), format_of(right)
    if not any(format.is_internal for format in formats):
        return True
    if formats[0] == Format.FRACTAL_NZ or formats[1] != Format.FRACTAL_NZ:
        return False
    chip = chosen_chip()
    if chip.family == "950":
        return True
    return chip.family != "910A" and right.dim() == 2 and right.dtype != torch.float32
