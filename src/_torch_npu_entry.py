"""Entry points that must keep working when `import torch_npu` fails, so they live outside it."""

import gc
import os
import sys
import warnings
from pathlib import Path

ASCEND_HOME = Path(__file__).resolve().parent / "torch_npu" / "_stand_ins" / "ascend_home"

#: False inside the `torch-npu` command, which has to run where the device cannot start.
starts_device = True

_CHIPS_IN_A_SERVER = 8


def autoload() -> None:
    """Start the device at the end of `import torch`, which a failure here must never break."""
    collects = gc.isenabled()
    gc.disable()  # the import leaves little garbage, and looking for it took a quarter of its time
    try:
        import torch_npu  # noqa: F401
    except Exception as error:
        warnings.warn(
            f"torch_npu could not start, so there is no npu device: {error}", stacklevel=2
        )
    finally:
        if collects:
            gc.enable()


def stand_in_variables() -> dict[str, str]:
    """The environment in which a program finds stand-ins for what a machine with CANN has."""
    on_gpu = os.environ.get("TORCH_NPU_BACKING", "").strip().lower() == "cuda"
    return {
        "TORCH_NPU_BACKING": "cuda" if on_gpu else "cpu",
        "TORCH_NPU_PYTHON": sys.executable,
        "ASCEND_HOME_PATH": str(ASCEND_HOME),
        "ATB_HOME_PATH": str(ASCEND_HOME),
        "PATH": _led_by(ASCEND_HOME / "bin", os.environ.get("PATH", os.defpath)),
        "PYTHONPATH": _led_by(ASCEND_HOME / "python", os.environ.get("PYTHONPATH", "")),
        **({} if on_gpu else {"TRITON_INTERPRET": "1"}),
    }


def _led_by(folder: Path, path: str) -> str:
    others = [entry for entry in path.split(os.pathsep) if path and entry != str(folder)]
    return os.pathsep.join([str(folder), *others])


def check_variables(folder: str, dry_run: bool = False, ranks: int | None = None) -> dict[str, str]:
    """The environment in which a program, and every process that it starts, records findings."""
    return {
        **stand_in_variables(),
        **({"TORCH_NPU_BACKING": "cpu"} if dry_run else {}),
        **(_first_rank_of(ranks) if ranks else {}),
        "TORCH_NPU_CHECK": folder,
        "TORCH_NPU_CHECK_DRY": str(ranks or "on") if dry_run else "",
        # The rules see eager calls only, and compiled code does the same mathematics.
        "TORCH_COMPILE_DISABLE": "1",
    }


def _first_rank_of(ranks: int) -> dict[str, str]:
    """What torchrun would set."""
    return {
        "RANK": "0",
        "LOCAL_RANK": "0",
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(min(ranks, _CHIPS_IN_A_SERVER)),
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": "29500",
    }


def main() -> None:
    """Run the `torch-npu` command."""
    global starts_device
    starts_device = False
    try:
        from torch_npu.cli import cli
    except ValueError as wrong_setting:
        raise SystemExit(f"Error: {wrong_setting}") from None
    cli()
