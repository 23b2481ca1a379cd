"""`torch-npu aoe`."""

from pathlib import Path

import click
import rich.box
import rich.console
import rich.progress
import rich.table
import torch

from torch_npu import _device, npu
from torch_npu._runtime.settings import settings
from torch_npu._tuning.bank import Bank
from torch_npu._tuning.calls import Call
from torch_npu._tuning.dump import read_dump
from torch_npu._tuning.files import BadRecord
from torch_npu._tuning.tuner import Outcome, tune

_OPERATOR_TUNING = 2


@click.command()
@click.option("--job_type", type=int, required=True, help="2: tune operators.")
@click.option(
    "--model_path",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="The folder that was given to torch.npu.set_aoe.",
)
@click.option("--device", default=0, show_default=True, help="The npu to time on.")
def aoe(job_type: int, model_path: Path, device: int) -> None:
    """Time other ways to run the dumped operators, and keep the winners in TUNE_BANK_PATH."""
    if job_type != _OPERATOR_TUNING:
        raise click.BadParameter("only 2, operator tuning, is implemented", param_hint="--job_type")
    calls = _read_calls(model_path)
    try:
        if not hasattr(torch, "npu"):
            _device.start()
        npu.init()
        npu.set_device(device)
    except RuntimeError as error:
        raise click.ClickException(str(error)) from error

    bank, threads = Bank(settings().tune_bank), torch.get_num_threads()
    outcomes: list[Outcome] = []
    progress = rich.console.Console(stderr=True)
    try:
        for call in rich.progress.track(calls, "Tuning", console=progress):
            torch.set_num_threads(call.threads)
            try:
                outcome = tune(call)
            except BadRecord as error:
                _skip(calls[call], error)
                continue
            bank.store(call, outcome.winner)
            outcomes.append(outcome)
    except OSError as error:
        raise click.ClickException(
            f"cannot write to {bank.path}: {error.strerror}. "
            "Set TUNE_BANK_PATH to a folder that you can write to."
        ) from error
    finally:  # an interrupted run shows what it finished
        torch.set_num_threads(threads)
        _report(outcomes, bank)
    if not outcomes:
        raise click.ClickException(f"none of the calls in {model_path} could be tuned")


def _read_calls(folder: Path) -> dict[Call, Path]:
    calls = {}
    for path in sorted(folder.iterdir()):
        try:
            if call := read_dump(path):
                calls[call] = path
        except BadRecord as error:
            _skip(path, error)
    if not calls:
        raise click.ClickException(
            f"{folder} has no dump of a convolution, a matrix product or a fused operator. "
            "Call torch.npu.set_aoe with that folder, and run the model once."
        )
    return calls


def _skip(path: Path, reason: BadRecord) -> None:
    click.echo(f"Skipped {path}: {reason}", err=True)


def _report(outcomes: list[Outcome], bank: Bank) -> None:
    if not outcomes:
        return
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD)
    table.add_column("Call", overflow="fold")
    for title in ("Before, ms", "After, ms", "Speed-up"):
        table.add_column(title, justify="right")
    table.add_column("Route")
    for call, winner, before, after in sorted(outcomes, key=lambda o: o[3] - o[2]):
        figures = f"{1000 * before:.3f}", f"{1000 * after:.3f}", f"{before / after:.2f}"
        table.add_row(call.describe(), *figures, winner.describe(call) if winner else "unchanged")
    rich.console.Console().print(table)
    winners = sum(outcome.winner is not None for outcome in outcomes)
    click.echo(f"{winners} of {len(outcomes)} calls have a faster route. The bank is {bank.path}")
