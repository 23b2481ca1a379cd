"""Helpers for tests that need several npus."""

import functools
import unittest
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.distributed as dist

from torch_npu import npu

_Test = TypeVar("_Test", bound=Callable[..., Any])


class TestSkip(NamedTuple):
    """How a rank tells torch's MultiProcessTestCase that it skipped."""

    exit_code: int
    message: str


TestSkip.__test__ = False  # type: ignore[attr-defined]  # not for pytest to collect


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[_Test], _Test]:
    """Skip a test, or a class of tests, unless the process has that many npus."""
    too_few = npu.device_count() < npu_number_needed
    return unittest.skipIf(too_few, _shortage(npu_number_needed))


def init_pg(
    backend: str = "hccl", world_size: int = 1, rank: int = 0, file_name: str = "file://"
) -> None:
    """Join the world that meets in the file `file_name`. With hccl, select npu `rank`."""
    if backend not in ("hccl", "gloo"):
        raise RuntimeError(f"init_pg takes the backend 'hccl' or 'gloo', but got {backend!r}")
    if backend == "hccl":
        if npu.device_count() < world_size:
            raise RuntimeError(_shortage(world_size))
        npu.set_device(rank)
    dist.init_process_group(backend, f"file://{file_name}", world_size=world_size, rank=rank)


def with_comms(func: _Test) -> _Test:
    """Run a method of torch's DTensorTestBase in a seeded world: hccl, or gloo if npus are few."""

    @functools.wraps(func)
    def run_in_world(self: Any, *args: Any, **kwargs: Any) -> None:
        backend = "hccl" if npu.device_count() >= self.world_size else "gloo"
        init_pg(backend, self.world_size, self.rank, self.file_name)
        torch.manual_seed(0)
        func(self, *args, **kwargs)
        # Not in a `finally`: it holds a barrier, where a failed rank would wait for the others.
        self.destroy_pg()

    return cast(_Test, run_in_world)


def _shortage(needed: int) -> str:
    ids = ",".join(map(str, range(needed)))
    return f"needs {needed} npus: set ASCEND_RT_VISIBLE_DEVICES={ids}"
