"""Profiling that is switched on while a program runs, by editing `profiler_config.json`.

A mistake in that file gives a warning, since it must not end the run that it was to examine.
"""

import atexit
import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

import torch.distributed as dist

from torch_npu.profiler.experimental_config import AiCMetrics, _ExperimentalConfig
from torch_npu.profiler.profiler import (
    ProfilerActivity,
    profile,
    schedule,
    tensorboard_trace_handler,
)
from torch_npu.utils._path_manager import PathManager

__all__ = ["init", "set_state", "start", "step"]

_SWITCHES = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")
_AT_ONCE = -1
_TEMPLATE: dict[str, Any] = {
    "activities": ["CPU", "NPU"],
    "prof_dir": "./",
    **dict.fromkeys(_SWITCHES, False),
    "active": 1,
    "warmup": 0,
    "start_step": 0,
    "is_rank": False,
    "rank_list": [],
    "experimental_config": {"mstx": False, "mstx_domain_include": [], "mstx_domain_exclude": []},
}


class _Request:
    """One reading of the file."""

    def __init__(self, path: Path) -> None:
        given = _TEMPLATE | json.loads(path.read_text(encoding="utf-8-sig"))
        for name, least in (("start_step", _AT_ONCE), ("active", 1), ("warmup", 0)):
            if not isinstance(given[name], int) or given[name] < least:
                raise ValueError(f"{name} must be an integer from {least} up")
        rank = dist.get_rank() if dist.is_initialized() else 0
        self.is_for_this_rank = not given["is_rank"] or rank in given["rank_list"]
        self.start_step = given["start_step"]
        self.steps_left = given["warmup"] + given["active"]
        self.metadata = dict(given.get("metadata", {}))
        extras = dict(given["experimental_config"])
        if metrics := extras.get("aic_metrics"):
            extras["aic_metrics"] = getattr(AiCMetrics, metrics, metrics)
        self.profiler = profile(
            activities=[ProfilerActivity[name.upper()] for name in given["activities"]],
            schedule=schedule(wait=0, warmup=given["warmup"], active=given["active"], repeat=1),
            on_trace_ready=tensorboard_trace_handler(given["prof_dir"]),
            experimental_config=_ExperimentalConfig(**extras),
            **{name: given[name] for name in _SWITCHES},
        )


def _read(path: Path) -> _Request | None:
    try:
        request = _Request(path)
    except (OSError, RuntimeError, ValueError, TypeError, KeyError, AttributeError) as error:
        warnings.warn(f"{path} starts no profile: {error!r}", stacklevel=2)
        return None
    return request if request.is_for_this_rank else None


class _Watcher:
    def __init__(self) -> None:
        self.path: Path | None = None
        self.seen: tuple[int, int] | None = None
        self.step_number = 0
        self.waiting: _Request | None = None
        self.running: _Request | None = None

    def was_edited(self) -> bool:
        before = self.seen
        if self.path:
            with contextlib.suppress(FileNotFoundError):  # an editor is replacing it
                status = self.path.stat()
                self.seen = status.st_mtime_ns, status.st_size
        return self.seen != before

    def step(self) -> None:
        self.step_number += 1
        if self.path and self.was_edited():
            self.waiting = _read(self.path)
        if self.running:
            self.running.profiler.step()
            self.running.steps_left -= 1
            if not self.running.steps_left:
                self.finish()
        if self.running or not self.waiting or self.waiting.start_step > self.step_number:
            return
        request, self.waiting = self.waiting, None
        if request.start_step in (self.step_number, _AT_ONCE):
            self.begin(request)
        elif request.start_step:
            late = f"start_step={request.start_step} has passed: this is step {self.step_number}"
            warnings.warn(f"{self.path} starts no profile, since {late}", stacklevel=3)

    def begin(self, request: _Request) -> None:
        for key, value in request.metadata.items():
            request.profiler.preset_metadata_json(key, json.dumps(value))
        request.profiler.start()
        self.running = request
        atexit.register(self.finish)

    def finish(self) -> None:
        atexit.unregister(self.finish)
        request, self.running = self.running, None
        if request:
            request.profiler.stop()


_watcher = _Watcher()


def init(path: str) -> None:
    """Watch `profiler_config.json` in the folder `path`, and write a template if there is none."""
    PathManager.make_dir_safety(path)
    _watcher.path = Path(path, "profiler_config.json").absolute()
    try:
        with _watcher.path.open("x", encoding="utf-8") as file:
            json.dump(_TEMPLATE, file, indent=4)
    except FileExistsError:
        _watcher.seen = None
    else:
        _watcher.was_edited()


def step() -> None:
    """End a step. The profile begins once `start_step` of them have ended, or at once for -1."""
    _watcher.step()


def start(config_path: str | None = None) -> None:
    """Begin now, with the settings in `config_path` or in the watched file."""
    path = Path(config_path) if config_path else _watcher.path
    if path is None:
        warnings.warn("Call dynamic_profile.init() first, or give a config_path.", stacklevel=2)
    elif _watcher.running:
        warnings.warn("A dynamic profile is already running.", stacklevel=2)
    elif request := _read(path):
        _watcher.begin(request)


def set_state(state_step: dict[str, int]) -> None:
    """Go on counting from `state_step["cur_step"]`, as a resumed run does."""
    _watcher.step_number = state_step.get("cur_step", 0)
