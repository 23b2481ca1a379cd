"""help(), inspect and type checkers see each operator's arguments."""

import inspect
import pydoc
import re
import runpy
import types
import typing
from collections.abc import Sequence
from pathlib import Path

import pytest
import torch
from mypy import api as mypy

import torch_npu
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.public import signature_of
from torch_npu._ops._core.samples import Make

ROOT = Path(__file__).parent.parent
NAMES = sorted({op.base_name for op in OPERATORS.values()})

PROGRAM = """\
import torch
import torch_npu
from torch_npu import npu_swiglu

x = torch.ones(2, 2)
y, rstd = torch_npu.npu_rms_norm(x, x, epsilon=1e-5)
z: torch.Tensor = npu_swiglu(x, dim=-1)
torch_npu.npu_slice(x, [0, 0], (1, 1), out=x)
torch_npu.npu_slice.out(x, [0, 0], [1, 1], out=x)
torch_npu.npu_dynamic_quant(x, dst_type=torch.int8)
torch_npu.npu_dynamic_quant(x, dst_type=torch_npu.int8)
torch_npu.npu_format_cast(x, torch_npu.Format.ND, customize_dtype=torch.int8)
torch_npu.atb.npu_paged_cache_load(x, x, x, x)
torch_npu.optim.NpuFusedSGD([x], lr=0.1)
torch_npu.npu_rsm_norm_typo(x, x)  # attr-defined
torch_npu.atb.npu_swiglu(x)  # attr-defined
torch_npu.npu_rms_norm(x, x, eps=1e-5)  # call-arg
torch_npu.npu_swiglu(x, dim="last")  # arg-type
torch_npu.npu_slice(x, [0, 0])  # call-overload
z = torch_npu.npu_rms_norm(x, x)  # assignment
"""


def test_help_and_inspect_show_the_arguments():
    for name in NAMES:
        function = getattr(torch_npu, name)
        signature = inspect.signature(function)
        assert "args" not in signature.parameters, name
        assert str(signature) in pydoc.render_doc(function, renderer=pydoc.plaintext), name


def test_a_description_follows_the_signatures():
    for name in NAMES:
        lines = getattr(torch_npu, name).__doc__.splitlines()
        assert any(line and not line.startswith(f"{name}(") for line in lines), name


def test_a_signature_is_the_schema_in_python():
    signature = inspect.signature(torch_npu.npu_swiglu)
    assert str(signature) == "(self: torch.Tensor, dim: int = -1) -> torch.Tensor"
    assert torch_npu.npu_swiglu is torch.ops.npu.npu_swiglu
    assert "cumsum" in inspect.signature(torch_npu.atb.npu_paged_cache_load).parameters


def is_a(value, annotation):
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(is_a(value, one) for one in inner)
    if origin is Sequence:
        return isinstance(value, Sequence) and all(is_a(item, *inner) for item in value)
    return isinstance(value, int | float if annotation is float else annotation)


def test_the_annotations_admit_every_sample():
    wrong = set()
    for op in OPERATORS.values():
        signature = signature_of(op)
        for sample in op.sample_source(Make(torch.float32)) if op.sample_source else ():
            for name, value in signature.bind(*sample.args, **sample.kwargs).arguments.items():
                if not is_a(value, signature.parameters[name].annotation):
                    wrong.add((op.name, name, type(value).__name__))
    assert not wrong


def test_the_stubs_are_current():
    for path, text in runpy.run_path(str(ROOT / "tools/stubs.py"))["stubs"]().items():
        if path.read_text(encoding="utf-8") != text:
            pytest.fail(f"{path.name} is out of date: run `make generate`")


def test_mypy_finds_the_mistakes_and_nothing_else(monkeypatch, tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(ROOT)
    flags = ["--no-implicit-reexport", "--follow-imports=silent", "--cache-dir=.mypy_cache/users"]
    report, _, _ = mypy.run([*flags, str(program)])
    found = re.findall(r"program.py:(\d+): error: .*\[([a-z-]+)\]$", report, re.M)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(n), line.partition("# ")[2]) for n, line in lines if "#" in line], report
