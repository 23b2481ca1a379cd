"""The `torch-npu` command."""

import click

from torch_npu.cli.aoe import aoe
from torch_npu.cli.build import build
from torch_npu.cli.check import check
from torch_npu.cli.explain import explain
from torch_npu.cli.info import info
from torch_npu.cli.npu_smi import npu_smi
from torch_npu.cli.placeholder import placeholder
from torch_npu.cli.run import env, run


@click.group(commands=[aoe, build, check, env, explain, info, npu_smi, placeholder, run])
@click.version_option(package_name="torch-npu-anywhere")
def cli() -> None:
    """An npu device for PyTorch that needs no Ascend hardware."""
