"""`ProcessGroupHCCL`. Importing this module compiles the bridge to c10d, if that is not cached."""

import copy
import itertools
from collections.abc import Sequence
from datetime import timedelta
from multiprocessing.util import Finalize
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from torch_npu._ops.collective._group import GROUPS
from torch_npu._runtime.native import hccl
from torch_npu.distributed import _lazy_views
from torch_npu.distributed._calls import Calls
from torch_npu.distributed._engine import Engine
from torch_npu.distributed._gloo import GlooEngine
from torch_npu.distributed._nccl import NcclEngine, every_rank_has_a_gpu
from torch_npu.npu.devices import background_waits

_unnamed_groups = itertools.count()


class Options(c10d.Backend.Options):
    """Settings of a group. All but `_timeout` tune a chip's buffers and streams, and are kept."""

    def __init__(self) -> None:
        super().__init__("hccl", dist.default_pg_timeout)
        self.hccl_config: dict[str, Any] = {}
        self.is_high_priority_stream = False
        self.op_timeout = timedelta(seconds=10)
        self.group_id = ""

    def __deepcopy__(self, memo: Any = None) -> "Options":
        twin = Options()
        vars(twin).update(copy.deepcopy(vars(self)))
        twin._timeout = self._timeout
        return twin


class ProcessGroupHCCL(hccl().Backend):  # type: ignore[misc]
    """The `hccl` backend of one process group."""

    Options = Options

    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: Any = dist.default_pg_timeout
    ) -> None:
        """`timeout` is a timedelta, or Options that hold one."""
        options = Options() if isinstance(timeout, timedelta) else timeout
        if options is not timeout:
            options._timeout = timeout
        self._options = options
        engine = _start_engine(store, rank, size, options._timeout)
        name = options.hccl_config.get("group_name") or "group_name_" + (
            options.group_id or f"unnamed_{next(_unnamed_groups)}"
        )
        self._group = _Group(engine, name)
        super().__init__(rank, size, self._group)
        # This also keeps the Python object alive, while c10d holds only the C++ one.
        GROUPS[name] = self

    @property
    def options(self) -> Any:
        return self._options

    def get_hccl_comm_name(self, rankid: int, init_comm: bool = True) -> str:
        """The name by which fused operators, such as npu_mm_all_reduce_base, take this group."""
        if rankid < 0:
            raise RuntimeError(f"get_hccl_comm_name: invalid rank {rankid}")
        return self._group.name

    def all_gather_into_tensor_uneven(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int] = (),
        opts: Any = None,
    ) -> dist.Work:
        options = opts or c10d.AllgatherOptions()
        return self._group.all_gather_each([output], [input], options, list(output_split_sizes))

    def reduce_scatter_tensor_uneven(
        self, output: Tensor, input: Tensor, input_split_sizes: Sequence[int] = (), opts: Any = None
    ) -> dist.Work:
        options = opts or dist.ReduceScatterOptions()
        return self._group.reduce_scatter_each([output], [input], options, list(input_split_sizes))

    def perform_nocolor_split(self, device: torch.device) -> None:
        """c10d calls this on ranks outside a new subgroup, for which there is nothing to do."""

    def _set_default_timeout(self, timeout: timedelta) -> None:
        self._group.set_timeout(timeout)


class _Group(Calls):
    """Adds the calls that begin and end a group's life."""

    def __init__(self, engine: Engine, name: str) -> None:
        super().__init__(engine)
        self.name = name
        # At exit, transfers that nobody waited for must still get out, and a thread of Gloo's that
        # needs the GIL once Python is finalizing would abort the process. Unlike atexit, this also
        # runs in ranks that multiprocessing forked, and never in a rank's own children.
        self._at_exit = Finalize(None, self.shutdown, exitpriority=1)
        if engine.orders_streams:
            self._at_exit.cancel()

    def shutdown(self) -> None:
        self._forget()
        self.close(abort=False)

    def abort(self) -> None:
        self._forget()
        self.close(abort=True)

    def copy_options(self) -> Any:
        return c10d.Backend.Options("hccl", GROUPS[self.name].options._timeout)

    def split(
        self, store: dist.Store, ranks: list[int], name: str, timeout: timedelta
    ) -> ProcessGroupHCCL | None:
        if self.rank not in ranks:
            return None
        options = Options()
        options.group_id, options._timeout = name, timeout
        # Groups that are split off together may be given one name and one store.
        store = dist.PrefixStore(f"{name}/{min(ranks)}", store)
        return ProcessGroupHCCL(store, ranks.index(self.rank), len(ranks), options)

    def _forget(self) -> None:
        self._at_exit.cancel()
        if self.name in GROUPS and GROUPS[self.name]._group is self:
            del GROUPS[self.name]


def create(group: Any, given: Any) -> ProcessGroupHCCL:
    """Make the backend for `init_process_group` and `new_group`."""
    # Callers reuse one Options for many groups, and transfer_to_npu may pass NCCL's.
    options = copy.deepcopy(given) if isinstance(given, Options) else Options()
    options._timeout, options.group_id = group.timeout, group.group_id
    options.global_ranks_in_group = group.global_ranks_in_group
    return ProcessGroupHCCL(group.store, group.group_rank, group.group_size, options)


def _start_engine(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Engine:
    if every_rank_has_a_gpu(store, rank, size):
        return NcclEngine(store, rank, size, timeout)
    return GlooEngine(store, rank, size, timeout)


def _drain_all() -> None:
    for backend in list(GROUPS.values()):
        backend._group.engine.drain()


background_waits.append(_drain_all)
_lazy_views.register()
