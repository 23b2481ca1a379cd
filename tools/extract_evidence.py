"""Prints tools/upstream_evidence.tsv: what op-plugin offers to check each operator against.

    python tools/extract_evidence.py OP_PLUGIN REPORT... > tools/upstream_evidence.tsv

A report has a line for each upstream test that was run here, with tabs between its file's name,
`Class.test` and its outcome. A test counts for an operator if it or one of its helpers names the
operator, and if it asserts something and expects no error.
"""

import ast
import collections
import csv
import re
import sys
from collections.abc import Iterable
from pathlib import Path

#: Its terms forbid any use for other processors, so such a file counts for nothing.
CLOSED_LICENCE = b"CANN Open Software License"


def names_reached(start: ast.AST, helpers: dict[str, list[ast.AST]]) -> set[str]:
    names: set[str] = set()
    waiting = [start]
    while waiting:
        for node in ast.walk(waiting.pop()):
            name = getattr(node, "attr", None) or getattr(node, "id", type(node).__name__.lower())
            if name not in names:
                names.add(name)
                waiting += helpers.get(name, [])
    return names


def tests_in(source: bytes) -> dict[str, set[str]]:
    """For each test, the names that it uses, or none if it checks no result."""
    functions = collections.defaultdict[str, list[ast.AST]](list)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            functions[node.name].append(node)
    tests = {}
    for name in [name for name in functions if name.startswith("test")]:
        used = names_reached(functions[name][-1], functions)
        asserts = [word for word in used if word.startswith("assert")]
        tests[name] = used if asserts and not any("Raises" in word for word in asserts) else set()
    return tests


def passed_tests(reports: Iterable[str]) -> set[tuple[str, str]]:
    lines = [line for report in reports for line in Path(report).read_text().splitlines()]
    rows = [line.split("\t") for line in lines]
    return {(row[0], row[1].rpartition(".")[2]) for row in rows if row[2] == "passed"}


def main(root: Path, reports: Iterable[str]) -> None:
    with Path(__file__).with_name("upstream_operators.tsv").open(newline="") as file:
        operators = {entry["operator"] for entry in csv.DictReader(file, delimiter="\t")}
    for path in (root / "op_plugin/ops/atb").glob("*.cpp"):
        operators |= set(re.findall(r'm\.def\(\s*"(\w+)', path.read_text(encoding="utf-8")))

    pages = root.glob("docs/zh/custom_APIs/**/*torch_npu-*.md")
    atb_manual = (root / "op_plugin/python/atb/_atb_api_docs.py").read_text(encoding="utf-8")
    described = {page.stem.rpartition("-")[2] for page in pages}
    described |= set(re.findall(r'docstr\(\s*"(\w+)"', atb_manual))

    passed, tested, confirmed = passed_tests(reports), set[str](), set[str]()
    for path in [*root.glob("test/test_base_ops/*.py"), *root.glob("test/test_custom_ops/*.py")]:
        if CLOSED_LICENCE not in (source := path.read_bytes()):
            for test, names in tests_in(source).items():
                (confirmed if (path.name, test) in passed else tested).update(names)

    grades = {"test passed": confirmed, "test read": tested, "manual": described}
    print("operator\tevidence")
    for name in sorted(operators):
        print(name, next((grade for grade in grades if name in grades[grade]), "source"), sep="\t")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
