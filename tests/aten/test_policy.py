"""The policy's table names real operators, misses none, and holds in compiled graphs too."""

import itertools
import random
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db

from tests.aten.database import outcome, place
from tests.aten.test_databases import FULL
from tests.support import BACKING, needs_torch
from torch_npu._aten import policy
from torch_npu._runtime.native.cache import ensure_built
from torch_npu._runtime.native.targets import Target

SINCE = {
    "_upsample_lanczos2d_aa": "2.13",
    "_upsample_lanczos2d_aa_backward": "2.13",
    "linalg_polar": "2.14",
}
GONE_IN = {"cholesky": "2.14"}


def test_every_name_is_an_operator():
    names = " ".join([*(row.operators for row in policy.TABLE), *policy.ANY_DEVICE]).split()
    expected = [n for n in names if SINCE.get(n, "2") <= torch.__version__ < GONE_IN.get(n, "99")]
    assert [name for name in expected if not policy.overloads(name)] == []
    assert policy.overloads("mmm mm.outt") == []


def test_every_exempt_argument_exists():
    for names, exempt in policy.ANY_DEVICE.items():
        for name in names.split():
            schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
            assert set(exempt) <= {a.name for schema in schemas for a in schema.arguments}


def test_a_row_holds_for_its_backing_alone():
    assert policy.traits("cpu")["aten::native_layer_norm_backward"] == ["halves"]
    assert "aten::native_layer_norm_backward" not in policy.traits("cuda")
    assert policy.traits("cuda")["aten::_cdist_forward"] == ["halves"]


def lacking_halves():
    """Entries that the backing device runs in float32, but not in a half-precision dtype."""
    cases = [
        pytest.param(op, dtype, id=f"{op.full_name}-{dtype}")
        for op in op_db
        for dtype in (torch.float16, torch.bfloat16)
        if op.supports_dtype(torch.float32, BACKING) and not op.supports_dtype(dtype, BACKING)
        if op.name != "polar"  # its result would be complex32
    ]
    return cases if FULL else random.Random(0).sample(cases, 60)


@pytest.mark.parametrize(("op", "dtype"), lacking_halves())
def test_no_kernel_is_missing_for_halves(op, dtype, configure):
    configure(TORCH_NPU_LIMITS="off")

    def narrow(x):
        is_float = isinstance(x, torch.Tensor) and x.dtype == torch.float32
        return x.detach().to(dtype).requires_grad_(x.requires_grad) if is_float else x

    samples = op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd)
    for sample in itertools.islice(samples, 3):
        sample = sample.transform(narrow)
        if isinstance(sample.input, torch.Tensor) and sample.input.layout != torch.strided:
            continue
        inputs = place((sample.input, sample.args, sample.kwargs), "npu")
        try:
            outcome(lambda input, args, kwargs: op(input, *args, **kwargs), inputs)
        except (RuntimeError, TypeError) as error:  # a composite may refuse halves on any device
            assert "Half' on npu" not in str(error).replace("ComplexHalf", "")
            assert "'BFloat16' on npu" not in str(error)


def test_an_int32_result_is_written_through_int64():
    values, indices = torch.empty(2, device="npu"), torch.empty(2, dtype=torch.int32, device="npu")
    torch.topk(torch.tensor([1.0, 5, 3], device="npu"), 2, out=(values, indices))
    assert (values.tolist(), indices.tolist(), indices.dtype) == ([5, 3], [1, 2], torch.int32)


def test_type_promotion_comes_before_widening():
    x = torch.full((2,), 2.0, device="npu")
    assert_close(torch.special.zeta(x.half(), x), torch.special.zeta(x, x))
    assert torch.special.zeta(x.half(), x[0]).dtype == torch.half


@pytest.mark.skipif(BACKING != "cpu", reason="the library has only a CPU kernel")
@needs_torch("2.9", "a missing dtype has no error class of its own")
def test_another_librarys_operator_is_widened_only_if_it_lacks_the_dtype():
    source = Path(__file__).with_name("other_library.cpp")
    torch.ops.load_library(ensure_built(Target("other_library", ((source,),), (), ())))
    x = torch.tensor([1.0, 2], device="npu")
    index = torch.tensor(1, dtype=torch.int32, device="npu")
    assert_close(torch.ops.outside.times_item_size(x.half(), index), 4 * x[1].half())
    assert_close(torch.ops.outside.times_item_size(x.bfloat16(), index), 2 * x[1].bfloat16())
    with pytest.raises(IndexError):
        torch.ops.outside.times_item_size(x.bfloat16(), index + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cdist(x[0], x[1], p=1),
        lambda x: F.avg_pool3d(x[None], 3),
        lambda x: torch.special.bessel_j0(x),
    ],
)
def test_compiled_graphs_are_widened(function):
    x = torch.randn(3, 3, 3, device="npu").half()
    assert_close(torch.compile(function, fullgraph=True)(x), function(x))
