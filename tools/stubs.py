"""Writes the stubs from which editors and type checkers learn the operators' signatures."""

import inspect
import re
import subprocess
import sys
import textwrap
from inspect import Parameter, Signature
from pathlib import Path

import torch_npu
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.public import overloads_of, signature_of

PACKAGE = Path(__file__).parent.parent / "src/torch_npu"
HEADER = "# Written by `make generate`, from the operators' declarations. Do not edit.\n"
LAZY_MODULES = ["contrib", "optim", "profiler"]
IMPORTS = """
from collections.abc import Sequence
from typing import Any, Optional, Protocol, Union, overload

import torch
from torch import Generator, Tensor

from torch_npu import contrib, optim, profiler
from torch_npu._chip.formats import Format
"""


def stubs() -> dict[Path, str]:
    names = sorted({op.base_name for op in OPERATORS.values()})
    atb = sorted(set(names) & set(dir(torch_npu.atb)))
    texts = {
        "_signatures.pyi": [
            IMPORTS,
            f"__all__ = {LAZY_MODULES + names}",
            *map(_declaration, names),
        ],
        "_atb_signatures.pyi": [
            f"from torch_npu._signatures import {', '.join(atb)}",
            f"__all__ = {atb}",
        ],
    }
    return {
        PACKAGE / file: _tidy(PACKAGE / file, "\n".join([HEADER, *parts]))
        for file, parts in texts.items()
    }


def _declaration(name: str) -> str:
    function, overloads = getattr(torch_npu, name), overloads_of(name)
    documented = next((op for op in overloads if op.public_wrapper), overloads[0])
    doc = inspect.cleandoc(documented.reference.__doc__ or "").replace("\\", "\\\\")
    doc = textwrap.indent(f'"""{doc}\n"""' if "\n" in doc else f'"""{doc}"""', "    ")
    calls = [inspect.signature(function)]
    if not documented.public_wrapper:
        calls = list(map(signature_of, overloads))
    named = {op.name.partition(".")[2] or "default": signature_of(op) for op in overloads}
    named = {key: signature for key, signature in named.items() if hasattr(function, key)}
    if named.keys() <= {"default"}:
        return f"def {name}{_text(calls[0])}:\n{doc}\n"

    # Callers also pick an overload by its name, as in `npu_slice.out(...)`.
    decorator = "    @overload\n" if len(calls) > 1 else ""
    methods = [decorator + _method("__call__", signature) for signature in calls]
    methods += [_method(key, signature) for key, signature in named.items()]
    protocol = "_" + name.title().replace("_", "")
    return "\n".join([f"class {protocol}(Protocol):", doc, *methods, f"{name}: {protocol}\n"])


def _method(name: str, signature: Signature) -> str:
    receiver = Parameter("_", Parameter.POSITIONAL_ONLY)  # `self` is many an operator's argument
    bound = signature.replace(parameters=[receiver, *signature.parameters.values()])
    return f"    def {name}{_text(bound)}: ..."


def _text(signature: Signature) -> str:
    text = re.sub(r"[\w.]+\.(Sequence|Generator|Tensor|Format)\b", r"\1", str(signature))
    # A wrapper is annotated for TorchScript, to which a dtype is an int.
    text = re.sub(r"dtype: (Optional\[int\]|int \| None)", "dtype: torch.dtype | int | None", text)
    return re.sub(r"= -?inf\b", "= ...", text)


def _tidy(path: Path, text: str) -> str:
    for command in (["check", "--fix-only", "--unsafe-fixes", "--quiet"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", str(path)]
        text = subprocess.check_output(ruff, input=text, encoding="utf-8", cwd=PACKAGE)
    return text


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
