"""Facts from upstream, in the files that `tools/extract_support_tables.py` writes."""

import csv
import functools
from pathlib import Path


@functools.cache
def table(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(f"{name}.tsv").open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@functools.cache
def aten_kernels() -> dict[str, list[str]]:
    """The ATen operators that a chip runs whole, with the rare dtypes that are not listed there."""
    return {row["operator"]: row["unlisted"].split() for row in table("aten_kernels")}


def base_name(name: str) -> str:
    """An operator's name without the underscore of its in-place twin."""
    return name if name.endswith("__") else name.removesuffix("_")
