"""The `torch-npu` command."""

import click

from torch_npu.cli.aoe import aoe
from torch_npu.cli.build import build
from torch_npu.cli.check import check
from torch_npu.cli.explain import explain
from torch_npu.cli.info import info


@click.group(commands=[aoe, build, check, explain, info])
@click.version_option(package_name="torch-npu-anywhere")
def cli() -> None:
    """An npu device for PyTorch that needs no Ascend hardware."""
