"""Regenerates the tables in `src/torch_npu/_chip` from checkouts of upstream's two repositories.

Only facts are taken: names, chip families, dtypes and ranks.

    python tools/extract_support_tables.py path/to/Ascend/pytorch path/to/Ascend/op-plugin
"""

import collections
import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import yaml

from torch_npu._chip.tables import base_name
from torch_npu._ops import OPERATORS

TABLES = Path(__file__).parent.parent / "src/torch_npu/_chip"
FUNCTION_PAGES = ("", "-Tensor", "-nn-functional", "-linalg", "-fft", "-special")
RARE_DTYPES = ("float64", "complex64", "complex128")
#: The manuals give one kernel several lists, under names that run it or that need it.
SIBLINGS = (
    "cat concat concatenate hstack vstack stack",
    "add sub subtract",
    "mul multiply square",
    "div divide true_divide",
    "fill full full_like ones_like zero zeros zeros_like ones",
    "copy clone",
)
FAMILIES = {
    "910A": r"Atlas ?训练系列",
    "310P": r"Atlas ?推理系列",
    "910B": r"A2",
    "910_93": r"A3",
    "950": r"950",
}
DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
DTYPES |= {"half": "float16", "float": "float32", "double": "float64", "long": "int64"}
DTYPE = re.compile(
    r"(?<![a-z])(bfloat16|hifloat8|float[48]_e\w+|float\d*|fp\d\d|bf16|half|double|long|u?int\d+"
    r"|quint4x2|bool|complex\d+)(?![a-z0-9])",
    re.ASCII,
)


def dtypes_in(text: str) -> str:
    return " ".join(sorted({DTYPES.get(name, name) for name in DTYPE.findall(text.lower())}))


def families_in(page: str) -> str:
    rows = [line for line in page.splitlines() if line.lstrip().startswith("|") and "√" in line]
    return " ".join(name for name, mark in FAMILIES.items() if re.search(mark, "\n".join(rows)))


def listed_dtypes(pytorch: Path) -> dict[str, set[str]]:
    """By kernel. A function, a method and their in-place twins run the same one."""
    listed = collections.defaultdict(set)
    for suffix in FUNCTION_PAGES:
        page = pytorch / f"docs/zh/api/native_api/pytorch_2-13-0/torch{suffix}.md"
        for entry in page.read_text(encoding="utf-8").split("**原生文档**：[")[1:]:
            name = entry.partition("]")[0].replace("\\", "").rpartition(".")[2]
            lists = re.findall(r"`(?:input|self|tensors)`仅支持(.*)", entry)
            listed[base_name(name)].update(dtypes_in(" ".join(lists)).split())
    for names in map(str.split, SIBLINGS):
        listed.update(dict.fromkeys(names, set().union(*(listed[name] for name in names))))
    return listed


def operators(op_plugin: Path) -> Iterator[tuple[str, ...]]:
    """A row for each operator's chips, and one for each of its tensor arguments."""
    for path in sorted((op_plugin / "docs/zh/custom_APIs/torch_npu").glob("*torch_npu-*.md")):
        name = path.stem.partition("torch_npu-")[2]
        page = path.read_text(encoding="utf-8").replace("\\_", "_")
        if chips := families_in(page):
            yield name, "", chips, "", ""
        section = re.search(r"^## 参数说明(.*?)(?=^## )", page, re.S | re.M)
        for item in re.split(r"^- +", section[1] if section else "", flags=re.M):
            argument = re.match(r"\*\*(\w+)\*\*[^：:]{0,12}Tensor", item)
            if argument and "数据类型" in item:
                # "The same dtype as x" and its like make a list of dtypes incomplete.
                dtypes = "" if re.search("类型[^。]{0,20}(一致|相同)", item) else dtypes_in(item)
                spans = re.findall(r"支持(\d)[-~](\d)[维D]", item)
                ranks = f"{spans[0][0]} {spans[0][1]}" if len(spans) == 1 else ""
                if dtypes or ranks:
                    yield name, argument[1], "", dtypes, ranks


def as_declared(rows: Iterable[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """The rows under the names of our schemas, which a manual does not always use."""
    for page, argument, *facts in rows:
        ours = [op for op in OPERATORS.values() if op.base_name in (page, f"npu_{page}")]
        names = {"", *(name for op in ours for name in op.argument_names)}
        name = "self" if argument in ("input", "x", "data") and argument not in names else argument
        if ours and name in names:
            yield ours[0].base_name, name, *facts
        elif ours:
            click.echo(f"left out, as the schema has no such argument: {page}, {argument}")


def aten_kernels(pytorch: Path, op_plugin: Path) -> Iterator[tuple[str, ...]]:
    lists = (
        pytorch / "torch_npu/csrc/aten/npu_native_functions.yaml",
        op_plugin / "op_plugin/config/op_plugin_functions.yaml",
    )
    names = set()
    for path in lists:
        official = path.read_text(encoding="utf-8").partition("\ncustom:")[0]
        names |= set(re.findall(r"^  - (?:func: )?(\w+)", official, re.M))
    for root in (pytorch / "torch_npu/csrc", op_plugin / "op_plugin"):
        for source in root.rglob("*.cpp"):
            text = source.read_text(encoding="utf-8", errors="replace")
            if "TORCH_LIBRARY_IMPL(aten, PrivateUse1" in text:
                names |= set(re.findall(r'm\.impl\(\s*"(?:aten::)?(\w+)', text))
    listed = listed_dtypes(pytorch)
    for name in sorted(set(map(base_name, names))):
        yield name, " ".join(d for d in RARE_DTYPES if listed[name] and d not in listed[name])


def base_formats_only(op_plugin: Path) -> Iterator[tuple[str, ...]]:
    """An internal format goes to an operator's aclop kernel, or to an aclnn one that allows it."""
    text = (op_plugin / "op_plugin/config/op_plugin_functions.yaml").read_text(encoding="utf-8")
    sections = yaml.safe_load(text)
    refuses: dict[str, bool] = {}
    for section, namespace in (("official", "aten"), ("custom", "npu")):
        for entry in sections[section]:
            name = f"{namespace}::{base_name(re.split(r'[.(]', entry['func'])[0])}"
            takes = "acl_op" in entry or "internal_format_opapi" in entry or "op_api" not in entry
            refuses[name] = refuses.get(name, True) and not takes
    return ((name,) for name in sorted(refuses) if refuses[name])


def write(name: str, header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    with (TABLES / f"{name}.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows([header, *rows])


@click.command(help=__doc__)
@click.argument("pytorch", type=click.Path(exists=True, path_type=Path))
@click.argument("op_plugin", type=click.Path(exists=True, path_type=Path))
def main(pytorch: Path, op_plugin: Path) -> None:
    write(
        "operators",
        ("operator", "argument", "chips", "dtypes", "ranks"),
        as_declared(operators(op_plugin)),
    )
    write("aten_kernels", ("operator", "unlisted"), aten_kernels(pytorch, op_plugin))
    write("base_formats_only", ("operator",), base_formats_only(op_plugin))


if __name__ == "__main__":
    main()
