"""Running the profiler."""

import enum
import os
import socket
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

from torch_npu._backing import backing
from torch_npu._runtime.native import core
from torch_npu.npu.mstx import mstx
from torch_npu.profiler._export import TIMES_NOTE, write_results
from torch_npu.profiler.experimental_config import _ExperimentalConfig
from torch_npu.utils._path_manager import PathManager

__all__ = [
    "ProfilerActivity",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

Schedule = Callable[[int], torch.profiler.ProfilerAction]


class ProfilerActivity(enum.Enum):
    CPU = 0
    NPU = 1


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def schedule(
    wait: int,
    active: int,
    warmup: int = 0,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Schedule:
    """`torch.profiler.schedule`, with upstream's order of arguments."""
    return torch.profiler.schedule(
        wait=wait,
        warmup=warmup,
        active=active,
        repeat=repeat,
        skip_first=skip_first,
        skip_first_wait=skip_first_wait,
    )


class profile(torch.profiler.profile):
    """Without `on_trace_ready`, nothing is written until `export_chrome_trace` is called."""

    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        experimental_config: _ExperimentalConfig | None = None,
        use_cuda: bool | None = None,  # upstream takes it, and does nothing with it
        **options: Any,
    ) -> None:
        # By name, so that torch.profiler's own CPU and CUDA work too.
        names = {activity.name for activity in activities or ProfilerActivity}
        self.records_host, self.records_device = "CPU" in names, bool(names - {"CPU"})
        self.npu_config = experimental_config or _ExperimentalConfig()
        wanted = [torch.profiler.ProfilerActivity.CPU]
        if self.records_device:
            wanted += backing().profiler_activities
        super().__init__(activities=wanted, **options)

    def start_trace(self) -> None:
        super().start_trace()
        self.add_metadata("times", TIMES_NOTE.format(backing=backing().type))
        core().mark_kernels(self.records_device)
        mstx._shows_domain = self.npu_config.shows_mstx_domain

    def stop_trace(self) -> None:
        mstx._shows_domain = None
        core().mark_kernels(False)
        super().stop_trace()


_KinetoProfile = profile  # upstream's base class, which lacks only the schedule


def tensorboard_trace_handler(
    dir_name: str | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[profile], None]:
    """Write each trace to a new `<worker>_<time>_ascend_pt` folder under `dir_name`.

    There is no raw data to analyse later, so the tables are always written, and at once.
    """
    work_path = os.environ.get("ASCEND_WORK_PATH", "").strip()
    root = Path(dir_name or (Path(work_path, "profiling_data") if work_path else ".")).absolute()
    if worker_name and Path(worker_name).name != worker_name:
        raise ValueError(f"worker_name must not be a path, but got {worker_name!r}")
    PathManager.make_dir_safety(root)

    def handle(profiler: profile) -> None:
        worker = f"{worker_name or socket.gethostname()}_{os.getpid()}"
        folder = root / f"{worker}_{datetime.now():%Y%m%d%H%M%S%f}_ascend_pt"
        write_results(profiler, folder, profiler.records_host, profiler.records_device)

    return handle


def analyse(profiler_path: str, max_process_number: int = 1, export_type: Any = None) -> None:
    """Make sure that there are results under the path. They were analysed as they were written."""
    if not any(Path(profiler_path).glob("**/ASCEND_PROFILER_OUTPUT/trace_view.json")):
        raise FileNotFoundError(
            f"{profiler_path} holds no trace. Only CANN can analyse raw data from a chip."
        )
