"""`torch-npu build`."""

import os
from concurrent.futures import ThreadPoolExecutor

import click

from torch_npu._runtime.native import BuildError
from torch_npu._runtime.native.cache import ensure_built
from torch_npu._runtime.native.targets import all_targets


@click.command()
def build() -> None:
    """Compile the device core and the CPU kernels now, instead of on first use."""
    try:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            libraries = list(pool.map(ensure_built, all_targets()))
    except BuildError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"{len(libraries)} libraries are ready in {libraries[0].parent.parent}")
