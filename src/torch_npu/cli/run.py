"""`torch-npu run` and `torch-npu env`."""

import os
import shlex
import signal

import click

from _torch_npu_entry import stand_in_variables
from torch_npu._check.errors import CheckError
from torch_npu._check.program import Program


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def run(program: tuple[str, ...]) -> None:
    """Run a program with stand-ins for CANN: npu-smi, ASCEND_HOME_PATH, acl and triton-ascend.

    PROGRAM is `script.py ARGS`, `-m module ARGS`, or a launcher such as `vllm ARGS`.
    It takes this process over, so signals and the exit status are its own.
    """
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        Program(program).take_over(stand_in_variables())
    except CheckError as error:
        raise click.UsageError(str(error)) from None


@click.command()
def env() -> None:
    """Print what `run` sets, for a shell: eval "$(torch-npu env)"."""
    for name, value in stand_in_variables().items():
        click.echo(os.fsencode(f"export {name}={shlex.quote(value)}"))
