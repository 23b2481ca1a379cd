"""The stand-in for `npu-smi`. Its labels are those that vllm-ascend and verl look for."""

import os
from collections.abc import Mapping, Sequence

import click

from torch_npu._backing import backing
from torch_npu._chip.profiles import MIB, capacity, chosen_chip
from torch_npu._runtime.settings import MAX_DEVICES, listed_devices

_WHAT = "npu-smi: a stand-in from torch-npu-anywhere. There is no Ascend hardware."


class _Refusing(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        query = " ".join(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise click.ClickException(
                f"{_WHAT}\nIt cannot answer `npu-smi {query}`. {error.format_message()}"
            ) from None


@click.command("npu-smi", cls=_Refusing, hidden=True, help=_WHAT)
@click.argument("command", type=click.Choice(["info"]))
@click.option("-l", "listing", is_flag=True, help="List the devices.")
@click.option("-m", "mapping", is_flag=True, help="Map cards to chips.")
@click.option("-t", "topic", type=click.Choice(["board", "health", "memory"]))
@click.option("-i", "card", type=click.IntRange(min=0), help="The device that -t is about.")
@click.option("-c", "chip", type=click.IntRange(0, 0), help="Each card has one chip.")
def npu_smi(
    command: str, listing: bool, mapping: bool, topic: str | None, card: int | None, chip: int
) -> None:
    if not (ids := _ids()):
        raise click.ClickException(f"{_WHAT}\nThere is no npu device: see `torch-npu info`.")
    # ASCEND_RT_VISIBLE_DEVICES can ask for any of these, and verl asks about card 1 unseen.
    if card is not None and card not in (*ids, *range(MAX_DEVICES)):
        raise click.ClickException(f"{_WHAT}\nThere is no card {card}.")
    name = chosen_chip().name
    if topic:
        for each in ids if card is None else [card]:
            _print_fields({"NPU ID": each, **_about(topic)})
    elif listing:
        _print_fields({"Total Count": len(ids)})
        for each in ids:
            _print_fields({"NPU ID": each, "Chip Count": 1})
    elif mapping:
        header = ("NPU ID", "Chip ID", "Chip Logic ID", "Chip Phy-ID", "Chip Name")
        _print_table([header, *((each, 0, each, each, name) for each in ids)])
    else:
        header = ("NPU", "Name", "Health", "Memory(MB)", "Backing")
        figures = (name.removeprefix("Ascend"), "OK", capacity() // MIB, backing().type)
        _print_table([header, *((each, *figures) for each in ids)], border="|")
    # Parsers take the first line of a query's output for its header.
    click.echo(_WHAT, err=bool(topic or listing or mapping))


def _ids() -> Sequence[int]:
    count = backing().npu_count
    return (listed_devices(os.environ) or range(count))[:count]


def _about(topic: str) -> Mapping[str, object]:
    if topic == "health":
        return {"Health": "OK"}
    if topic == "memory":
        return {"HBM Capacity(MB)": capacity() // MIB}
    return {**_names(), "Software Version": "0.0.0", "Chip Count": 1}


def _names() -> dict[str, str]:
    """A chip's name, in the two parts from which vllm-ascend puts it together."""
    series, _, model = chosen_chip().name.partition("_")
    if model:
        return {"Chip Name": series, "NPU Name": model}
    return {"Chip Type": "Ascend", "Chip Name": series.removeprefix("Ascend")}


def _print_fields(fields: Mapping[str, object]) -> None:
    for label, value in fields.items():
        click.echo(f"{label:<20}: {value}")


def _print_table(rows: Sequence[Sequence[object]], border: str = "") -> None:
    for row in rows:
        cells = [f" {cell!s:<15}" for cell in row]
        click.echo(border.join(["", *cells, ""]).rstrip())
