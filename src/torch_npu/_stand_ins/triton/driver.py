"""The driver that libraries ask about the device. It compiles nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
import triton
from triton.backends.compiler import GPUTarget

from torch_npu._chip import chosen_chip
from torch_npu._stand_ins import no_other_names


class _Utilities:
    def get_device_properties(self, device: object) -> dict[str, int]:
        chip = chosen_chip()
        return {
            "num_aicore": chip.cube_cores,
            "num_vectorcore": chip.vector_cores or chip.cube_cores,
        }


class StandInDriver:
    utils = _Utilities()

    def __getattr__(self, name: str) -> NoReturn:
        no_other_names("triton.runtime.driver.active")(name)

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> Any:
        return GPUTarget("npu", chosen_chip().name, 0)

    def get_current_device(self) -> int:
        return torch.accelerator.current_device_index()

    def get_active_torch_device(self) -> torch.device:
        return torch.device("npu", self.get_current_device())

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _tie


def _tie(kernel: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    """An interpreter's times say nothing of a chip's, so the autotuner takes its first choice."""
    return [0.0] * len(quantiles)


def install() -> None:
    backends = triton.backends.backends
    backends.clear()  # Triton and vllm insist on one active driver, and a GPU's may be active
    backends["ascend"] = triton.backends.Backend(compiler=None, driver=StandInDriver)
