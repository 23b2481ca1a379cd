"""`torch-npu check`."""

from typing import Any

import click

from torch_npu._check.errors import CheckError
from torch_npu._check.gate import Gate
from torch_npu._check.program import Program
from torch_npu._check.report import KINDS


# There are no short options: click would find them among the letters of `-mmodule`.
@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option(
    "--soc",
    metavar="NAME",
    multiple=True,
    help="A chip to check for. Repeat it for several. The default is TORCH_NPU_SOC.",
)
@click.option("--dry-run", is_flag=True, help="Keep the sizes, and skip the arithmetic and memory.")
@click.option("--ranks", metavar="N", type=int, help="In a dry run, play one rank of N.")
@click.option(
    "--fail-on",
    metavar="|".join(KINDS),
    help="The mildest kind of finding that gives status 1. The default is refused.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 for any finding, or if npu went unused.")
@click.option("--ignore", metavar="ID,...", multiple=True, help="Rules whose findings to accept.")
@click.option("--baseline", metavar="FILE", help="Fail only on findings that are not in this file.")
@click.option("--update-baseline", is_flag=True, help="Write this run's findings to the baseline.")
@click.option("--show-all", is_flag=True, help="List unverified, ignored and known findings too.")
@click.option("--json", metavar="FILE", help="Also write the report as JSON. - is standard output.")
@click.option("--html", metavar="FILE", help="Also write it as one HTML page.")
@click.option("--sarif", metavar="FILE", help="Also write it as SARIF 2.1.0.")
@click.option("--github", is_flag=True, help="Also print annotations for GitHub Actions.")
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def check(program: tuple[str, ...], **options: Any) -> None:
    """Run a program to its end, and show by line what a real chip would do differently.

    PROGRAM is `script.py ARGS`, `-m module ARGS`, or a launcher such as `torchrun ARGS`.
    The exit status is 1 for a refusal, 2 if the program or the check fails, and otherwise 0.
    """
    try:
        gate = Gate(**options)
        outcome = gate.run(Program(program))
    except (CheckError, OSError) as error:
        raise click.UsageError(str(error)) from None
    click.echo(f"\n{gate.publish(outcome)}", err=gate.destinations.has_stdout)
    raise SystemExit(outcome.exit_status)
