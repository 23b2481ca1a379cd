"""Runs entries of PyTorch's OpInfo and ModuleInfo databases on the CPU and on npu, and compares.

Samples are made on the CPU and copied with their strides, so both devices see the same values.
"""

import copy
import itertools
import warnings

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from tests.support import BACKING, tensors_in

# A GPU's kernels add in another order than the CPU's.
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4} if BACKING == "cpu" else {"rtol": 2e-3, "atol": 2e-3}


def place(values, device):
    """Copies of `values` for `device`. Each tensor becomes a leaf."""

    def one(value):
        if isinstance(value, PackedSequence):  # its batch sizes stay on the CPU
            return PackedSequence(one(value.data), value.batch_sizes, *place(value[2:], device))
        if isinstance(value, torch.nn.Module):
            return copy.deepcopy(value).to(device)
        if isinstance(value, str | torch.device) and str(value) == "cpu":
            return device
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout != torch.strided or value.is_conj() or value.is_neg():
            return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
        memory = value.new_empty(0).set_(value.untyped_storage()).to(device, copy=True)
        view = memory.as_strided(value.shape, value.stride(), value.storage_offset())
        return view.detach().requires_grad_(value.requires_grad)

    return tree_map(one, values, is_leaf=lambda x: isinstance(x, PackedSequence | torch.Size))


def outcome(function, inputs, parameters=()):
    """The results of `function(*inputs)`, and the gradients of a fixed projection of them."""
    results = function(*inputs)
    outputs = [x for x in tensors_in(results) if x.requires_grad]
    leaves = [x for x in (*tensors_in(inputs), *parameters) if x.requires_grad and x.is_leaf]
    if not outputs or not leaves:
        return results, []
    dense = [x.to_dense() for x in outputs]
    weights = [torch.arange(x.numel()).cos().view(x.shape).to(x) for x in dense]
    return results, torch.autograd.grad(dense, leaves, weights, allow_unused=True)


def assert_same(on_npu, on_cpu, values=True):
    def comparable(value):
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().cpu().to_dense() if values else value.to_dense().to("meta")

    on_npu, on_cpu = tree_map(comparable, (on_npu, on_cpu))
    assert_close(on_npu, on_cpu, equal_nan=True, **TOLERANCE)


def compare_samples(samples, run, limit, values=True):
    """Compare `run(sample, device)` on both devices. Return how many samples the CPU could run.

    Where npu draws random numbers, which are not the CPU's, only shapes and dtypes are compared.
    """
    compared = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample in itertools.islice(samples, limit):
            try:
                expected = run(sample, "cpu")
            except Exception:
                continue
            torch.npu.manual_seed(0)
            results = run(sample, "npu")
            drew = torch.npu.default_generators[0].get_offset() > 0
            assert_same(results, expected, values and not drew)
            compared += 1
    return compared
