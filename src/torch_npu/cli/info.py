"""`torch-npu info`."""

import importlib.metadata
from collections.abc import Callable

import click
import torch

from torch_npu._backing import GPU_RULE, Off, backing
from torch_npu._chip import capacity, chosen_chip
from torch_npu._runtime.native.cache import find_built
from torch_npu._runtime.native.compiler import NoCompiler, compiler_version
from torch_npu._runtime.native.targets import all_targets
from torch_npu._runtime.settings import cache_folder, settings
from torch_npu.cli.placeholder import SUMMARY as PLACEHOLDER


@click.command()
def info() -> None:
    """Show the chip, backing, torch, compiler and cache in use. Compiles nothing."""
    rows: dict[str, Callable[[], str]] = {
        "chip": _chip,
        "backing": _backing,
        "torch": lambda: f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()}",
        "compiler": _compiler,
        "cache": lambda: str(cache_folder()),
        "compiled": _compiled,
        "package": _package,
    }
    healthy = True
    for label, describe in rows.items():
        try:
            text = describe()
        except (RuntimeError, OSError) as error:
            text, healthy = f"problem: {error}", False
        click.echo(f"{label:<9} {text}")
    raise SystemExit(0 if healthy else 1)


def _chip() -> str:
    return f"{chosen_chip().name}, {capacity() / 2**30:.3g} GiB, limits: {settings().limits}"


def _backing() -> str:
    chosen = backing()
    if isinstance(chosen, Off):
        return GPU_RULE if chosen.unasked else "off"
    return f"{chosen.type}, {chosen.npu_count} npu device(s)"


def _compiler() -> str:
    try:
        return compiler_version()
    except NoCompiler:
        if all(map(find_built, all_targets())):
            return "none, and none is needed"
        raise


def _compiled() -> str:
    targets = all_targets()
    built = sum(find_built(target) is not None for target in targets)
    hint = "" if built == len(targets) else " (`torch-npu build` compiles the rest)"
    return f"{built} of {len(targets)} libraries{hint}"


def _package() -> str:
    listed = (dist.metadata for dist in importlib.metadata.distributions())
    namesakes = [one for one in listed if one["Name"].lower().replace("_", "-") == "torch-npu"]
    if any(one.get_all("Summary") != [PLACEHOLDER] for one in namesakes):
        raise RuntimeError(
            "Huawei's torch-npu is installed too, and both write the folder torch_npu. Run "
            "`pip uninstall torch-npu torch-npu-anywhere`, then install the one that you want."
        )
    return f"torch-npu-anywhere {importlib.metadata.version('torch-npu-anywhere')}"
