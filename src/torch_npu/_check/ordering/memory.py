"""How operators use memory, and whether two uses meet."""

import functools
import math
import types
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from torch_npu._check.locations import Location
from torch_npu._runtime.trace import Lane, Operator, Part

#: For each lane. Forgetting an older use can only hide a race.
_USES_KEPT = 64
_OVERLAP_EFFORT = 10_000
_MOVES_NO_DATA = ("aten::resize_", "aten::resize_as_", "aten::set_", "aten::is_pinned")
# These reach only the elements of `self` that a tensor of indices names.
_INDEXED = (
    "index",
    "_index",
    "_unsafe_index",
    "gather",
    "scatter",
    "take",
    "put",
    "_embedding_bag",
)


class Role(NamedTuple):
    writes: bool
    #: It reaches some of the tensor, and values on the device say which.
    is_indexed: bool = False


READS, WRITES = Role(False), Role(True)


class Use(NamedTuple):
    tick: int
    name: str
    location: Location


class Memory:
    """One allocation, and the latest use of each part of it on each lane, oldest first."""

    __slots__ = ("home", "nbytes", "uses")

    def __init__(self, nbytes: int, home: Lane | None = None) -> None:
        self.nbytes, self.home = nbytes, home
        self.uses: dict[Lane, dict[tuple[Part | None, Role], Use]] = {}

    def add(self, lane: Lane, part: Part | None, role: Role, use: Use) -> None:
        uses = self.uses.setdefault(lane, {})
        if uses.pop((part, role), None) is None and len(uses) == _USES_KEPT:
            del uses[next(iter(uses))]
        uses[part, role] = use

    def last_use(self, lane: Lane) -> Use:
        return next(reversed(self.uses[lane].values()))

    def conflicts(
        self, lane: Lane, finished: int, part: Part | None, role: Role
    ) -> Iterator[tuple[Role, Use]]:
        """The uses on `lane`, after its first `finished`, that are certain to meet this one."""
        for (other_part, other), use in reversed(self.uses[lane].items()):
            if use.tick <= finished:
                return
            if not (role.writes or other.writes) or (role.is_indexed and other.is_indexed):
                continue
            if role.is_indexed or other.is_indexed:
                meets = _covers(*((other_part, part) if role.is_indexed else (part, other_part)))
            else:
                meets = part is None or other_part is None or _overlap(part, other_part)
            if meets:
                yield other, use


def part_of(tensor: torch.Tensor) -> Part:
    return tensor.itemsize, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()


@functools.cache
def roles_in(op: Operator) -> tuple[Role | None, ...]:
    """What an operator does to each argument, and then to each result."""
    schema = torch._C._get_schema(*op)
    namespace, _, name = op[0].partition("::")
    is_paged = any("block_table" in argument.name for argument in schema.arguments)

    def role(argument: torch.Argument) -> Role | None:
        if op[0] in _MOVES_NO_DATA or (argument.alias_info and not argument.is_write):
            return None
        if namespace == "aten":
            is_indexed = name.startswith(_INDEXED) and argument.name in ("self", "weight")
        else:
            is_indexed = (
                any(word in argument.name for word in ("cache", "state"))
                or (is_paged and argument.name.startswith(("key", "value")))
                or ("scatter" in name and argument.is_write)
            )
        return Role(argument.is_write, is_indexed)

    results = (None if result.alias_info else WRITES for result in schema.returns)
    return (*map(role, schema.arguments), *results)


def _covers(outer: Part | None, inner: Part | None) -> bool:
    if outer is None or inner is None or outer == inner:
        return outer is None or outer == inner
    (start, end), (inner_start, inner_end) = _span(outer), _span(inner)
    is_dense = end - start == outer[0] * math.prod(outer[2]) and 0 not in outer[3]
    return is_dense and start <= inner_start and inner_end <= end


def _span(part: Part) -> tuple[int, int]:
    itemsize, offset, sizes, strides = part
    last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return offset * itemsize, (last + 1) * itemsize


@functools.lru_cache(maxsize=4096)
def _overlap(one: Part, other: Part) -> bool:
    try:
        return np.shares_memory(_outline(one), _outline(other), max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
    except RuntimeError:  # NumPy's TooHardError
        return False


def _outline(part: Part) -> np.ndarray:
    """An array at a made-up address, whose elements are never read."""
    itemsize, offset, sizes, strides = part
    interface = {
        "data": (4096 + offset * itemsize, True),
        "shape": sizes,
        "strides": tuple(stride * itemsize for stride in strides),
        "typestr": f"|V{itemsize}",
        "version": 3,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
