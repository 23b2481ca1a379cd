"""PyTorch's OpInfo and ModuleInfo databases give on npu what they give on the CPU, in float32.

A seeded slice runs by default. `FULL_DATABASES=1 pytest tests/aten/test_databases.py` runs every
sample of every entry.
"""

import contextlib
import os
import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

from tests.aten.database import compare_samples, outcome, place

FULL = os.environ.get("FULL_DATABASES", "").strip() not in ("", "0")
SAMPLE_LIMIT = None if FULL else 4

EXPECTED_FAILURES = {}


@pytest.fixture(autouse=True)
def _setting(monkeypatch, configure):
    configure(TORCH_NPU_LIMITS="off")  # the samples include what a chip refuses
    # The databases put the generators back after a random operator, which would hide it.
    monkeypatch.setattr("torch.testing._utils.freeze_rng_state", contextlib.nullcontext)


def chosen(entries, name_of, count):
    def case(entry):
        reason = EXPECTED_FAILURES.get(name_of(entry))
        marks = [pytest.mark.xfail(reason=reason)] if reason else []
        return pytest.param(entry, id=name_of(entry), marks=marks)

    entries = [entry for entry in entries if torch.float32 in entry.supported_dtypes("cpu")]
    return [case(entry) for entry in (entries if FULL else random.Random(0).sample(entries, count))]


def require_some(compared):
    if not compared:
        pytest.skip("the CPU runs none of its samples")


@pytest.mark.parametrize("op", chosen(op_db, lambda op: op.full_name, 120))
def test_operator(op):
    def run(sample, device):
        inputs = place((sample.input, sample.args, sample.kwargs), device)
        if op.name == "tensor_split":  # as on CUDA, it reads its indices on the CPU
            inputs = (inputs[0], sample.args, sample.kwargs)
        return outcome(lambda input, args, kwargs: op(input, *args, **kwargs), inputs)

    differentiable = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
    samples = op.sample_inputs("cpu", torch.float32, requires_grad=differentiable)
    has_values = not (getattr(op, "has_nondeterministic_output", False) or "empty" in op.name)
    require_some(compare_samples(samples, run, SAMPLE_LIMIT, has_values))


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("info", chosen(module_db, lambda info: info.name, 15))
def test_module(info, training):
    def run(sample, device):
        made, given = sample.constructor_input, sample.forward_input
        torch.manual_seed(0)
        module = place(info.module_cls(*made.args, **made.kwargs).train(training), device)
        inputs = place((given.args, given.kwargs), device)
        results = outcome(lambda args, kwargs: module(*args, **kwargs), inputs, module.parameters())
        return results, list(module.buffers())

    samples = info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=True, training=training
    )
    runnable = (sample for sample in samples if sample.forward_input is not None)
    require_some(compare_samples(runnable, run, SAMPLE_LIMIT))
