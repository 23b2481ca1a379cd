"""Compares a tuned kernel with its operator's reference."""

import torch
from hypothesis import strategies as st
from torch.utils._pytree import tree_map_only

from tests.support import FLOAT_DTYPES, tensors_in
from torch_npu import _kernels
from torch_npu._ops import OPERATORS
from torch_npu._runtime.native import core

dtypes = st.sampled_from(FLOAT_DTYPES)
#: Around the vector widths, and past the size at which a second thread joins in.
widths = st.integers(1, 70) | st.sampled_from([127, 128, 129, 1000, 4097, 20011])


@st.composite
def tensors(draw, shape, dtype, mean=0.0, std=1.0, writable=False):
    """A CPU tensor that is contiguous, transposed, strided, offset or broadcast."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    layouts = ["contiguous", "transposed", "strided", "offset"] + ["broadcast"] * (not writable)
    layout = draw(st.sampled_from(layouts)) if shape else "contiguous"

    def values(*sizes):
        return (torch.randn(sizes, generator=generator) * std + mean).to(dtype)

    if layout == "transposed":
        return values(*reversed(shape)).permute(*reversed(range(len(shape))))
    if layout == "strided":
        return values(*shape, 2)[..., 0]
    if layout == "offset":
        return values(*shape[:-1], shape[-1] + 1)[..., 1:]
    if layout == "broadcast":
        return values(1, *shape[1:]).expand(shape)
    return values(*shape)


def same_layout_on_npu(tensor):
    whole = tensor.new_empty(0).set_(tensor.untyped_storage())
    return whole.npu().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def written_by(op, args, kwargs):
    arguments = op.bind(args, kwargs)
    return [arguments[argument.name] for argument in op.schema.arguments if argument.is_write]


def on_npu(op, args, kwargs):
    args, kwargs = tree_map_only(torch.Tensor, same_layout_on_npu, (args, kwargs))
    core().forget_shortcuts()
    before = _kernels.runs[op.name]
    results = op.overload(*args, **kwargs)
    assert _kernels.runs[op.name] == before + 1, "the reference ran instead of the kernel"
    return results, written_by(op, args, kwargs)


def assert_kernel_matches(name, *args, run_kernel=on_npu, **kwargs):
    """The kernel must run, and its error against float64 be at most twice the reference's."""
    op = OPERATORS[name]

    def run(function, convert):
        call = tree_map_only(torch.Tensor, convert, (args, kwargs))
        results = function(*call[0], **call[1]), written_by(op, *call)
        return [result.cpu() for result in tensors_in(results)]

    actual = [result.cpu() for result in tensors_in(run_kernel(op, args, kwargs))]
    plain = run(op, torch.clone)
    exact = run(op, lambda t: t.double() if t.is_floating_point() else t.clone())

    for got, reference, truth in zip(actual, plain, exact, strict=True):
        assert_within_bound(got, reference, truth)


def assert_within_bound(got, reference, truth):
    """Rounding of the largest value is allowed on top, as the reference may happen to be exact."""
    assert (got.shape, got.dtype) == (reference.shape, reference.dtype)
    if not got.is_floating_point():
        assert torch.equal(got, reference)
        return
    finite = reference.isfinite()
    torch.testing.assert_close(got[~finite], reference[~finite], equal_nan=True)
    if finite.any():
        got, reference, truth = got[finite], reference[finite], truth[finite]
        rounding = max(torch.finfo(got.dtype).eps, 2e-6) * max(truth.abs().max().item(), 1.0)
        allowed = 2 * (reference.double() - truth).abs().max().item() + rounding
        assert (got.double() - truth).abs().max().item() <= allowed
