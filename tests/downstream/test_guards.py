"""tests/differential shows what the guards do for CPU tensors. npu tensors must not notice them."""

import importlib
import runpy
import types

import pytest
import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from torch_npu._patches._rewriting import replace_expression
from torch_npu._patches.libraries import GUARDS

LIBRARY = """
from __future__ import annotations
import functools

FLAG = True

class Layer:
    @functools.cache
    def forward(self, x, scale=2):
        def scaled(value: NotDefined):
            return value * scale
        text = '''a
b'''
        return scaled(x) if FLAG else text[x]
"""


@pytest.fixture
def library(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    return types.SimpleNamespace(**runpy.run_path(tmp_path / "library.py"))


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.target)
def test_each_guard_fits_the_installed_library(guard):
    assert guard.install(importlib.import_module(guard.target.partition(":")[0]))


def test_on_npu_transformers_reads_an_additive_mask_as_it_does_on_a_chip():
    x, bias = torch.randn(1, 1, 2, 4), torch.tensor([[[[0.0, 0.5], [0.0, 0.5]]]])
    on_cpu, _ = sdpa_attention_forward(None, x, x, x, bias)
    on_npu, _ = sdpa_attention_forward(None, x.npu(), x.npu(), x.npu(), bias.npu())
    attention = torch.nn.functional.scaled_dot_product_attention
    torch.testing.assert_close(on_cpu.transpose(1, 2), attention(x, x, x, bias))
    torch.testing.assert_close(on_npu.transpose(1, 2).cpu(), attention(x, x, x, bias == 0))


def test_a_rewritten_method_keeps_its_defaults_texts_and_line_numbers(library):
    forward = library.Layer().forward
    assert replace_expression(library, "Layer.forward", "FLAG", "x > 2")
    assert (forward(3), forward(2)) == (6, "b")
    with pytest.raises(IndexError) as raised:
        forward(-9)
    assert raised.traceback[-1].lineno + 1 == LIBRARY.count("\n")


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [("Gone.forward", "FLAG", "0"), ("Layer.forward", "GONE", "0"), ("Layer.forward", "FLAG", "y")],
)
def test_another_release_of_a_library_is_left_alone(library, path, old, new):
    assert not replace_expression(library, path, old, new)
    assert library.Layer().forward(2) == 4
