"""Runs every module here that has a `main`, or those named, and prints Markdown tables."""

import importlib
import pkgutil
from pathlib import Path

import click

from benchmarks._timing import level_allocators


@click.command()
@click.argument("suites", nargs=-1)
@click.option("-k", "only", default="", help="Run only the rows whose name contains this.")
def main(suites: tuple[str, ...], only: str) -> None:
    """Run the benchmark SUITES, such as `kernels`. The default is all of them."""
    level_allocators()
    import torch

    import torch_npu

    torch_npu.npu.init()
    names = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name[0] != "_"]
    if unknown := set(suites) - set(names):
        raise click.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(names)}")
    hardware = torch_npu._backing.backing().hardware()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {hardware}")
    for name in suites or names:
        suite = importlib.import_module(f"benchmarks.{name}")
        print(f"\n## {suite.__doc__.splitlines()[0]}\n")
        suite.main(only)


if __name__ == "__main__":
    main()
