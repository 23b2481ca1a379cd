"""Regenerates `src/torch_npu/_chip/aclop.tsv`: when upstream runs an operator as an old "aclop".

An operator with both kinds of kernel takes that path under jit_compile, and also for a tensor of
an internal format unless its newer kernel is marked as taking those.

    python tools/extract_aclop_table.py path/to/Ascend/op-plugin
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import yaml
from extract_support_tables import write

VERSION = "v2.13"


def paths(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    versions = [*config["all_version"], "newest"]

    def has(entry: dict[str, Any], field: str) -> bool:
        span = entry.get(field, "")
        if isinstance(span, list):
            return versions.index(span[0]) <= versions.index(VERSION) <= versions.index(span[1])
        return span == "all_version" or VERSION in span.split(", ")

    for entry in config["official"] + config["custom"]:
        name = entry["func"].partition("(")[0]
        if has(entry, "acl_op") and not has(entry, "op_api"):
            yield name, "always"
        elif has(entry, "acl_op"):
            yield name, "jit" if has(entry, "internal_format_opapi") else "jit or format"


@click.command(help=__doc__)
@click.argument("op_plugin", type=click.Path(exists=True, path_type=Path))
def main(op_plugin: Path) -> None:
    text = (op_plugin / "op_plugin/config/op_plugin_functions.yaml").read_text(encoding="utf-8")
    write("aclop", ("operator", "when"), sorted(set(paths(yaml.safe_load(text)))))


if __name__ == "__main__":
    main()
