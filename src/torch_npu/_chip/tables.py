"""What upstream's manuals list as verified. `tools/extract_support_tables.py` writes the files."""

import csv
import functools
from pathlib import Path


@functools.cache
def table(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(f"{name}.tsv").open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))
