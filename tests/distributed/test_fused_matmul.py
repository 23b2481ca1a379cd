"""The operators that fuse a product with a collective, against one process that has all data."""

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import torch_npu
from tests.distributed.world import on_every_rank

TIGHT = {"rtol": 1e-4, "atol": 1e-4}


def hcom():
    return dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(dist.get_rank())


def randn(*shape):
    return torch.randn(shape).npu()


def int8(*shape):
    return torch.randint(-8, 8, shape, dtype=torch.int8).npu()


def float8(*shape):
    return int8(*shape).cpu().to(torch.float8_e4m3fn).npu()


def call(name, *args, **kwargs):
    """Run an operator, and hold its fake kernel to the shapes and dtypes that came out."""
    operator = getattr(torch_npu, name)
    torch.library.opcheck(operator, args, kwargs, test_utils=["test_faketensor"])
    return operator(*args, **kwargs)


@on_every_rank
def test_mm_all_reduce(rank, size):
    x, w, bias, x3 = randn(size, 2, 3, 8), randn(size, 8, 4), randn(4), randn(2, 3, 4)
    expected = (x @ w[:, None]).sum(0) + size * (bias + x3)
    with torch.autocast("npu"):
        y = call("npu_mm_all_reduce_base", x[rank], w[rank], hcom(), bias=bias, x3=x3)
    assert_close(y, expected, **TIGHT)


@on_every_rank
def test_mm_all_reduce_of_quantized_matrices(rank, size):
    x, w, columns, rows = int8(size, 3, 8), int8(size, 8, 4), randn(4), randn(3)
    bias, name = int8(4).int(), "npu_mm_all_reduce_base"
    terms = (x.float() @ w.float() + bias) * columns * rows[:, None]
    scales = {"dequant_scale": columns, "pertoken_scale": rows, "bias": bias}
    assert_close(call(name, x[rank], w[rank], hcom(), **scales), terms.sum(0).half())

    fine, coarse = torch.full([4], 4.0).npu(), torch.full([4], 16.0).npu()
    y = call(
        name, x[rank], w[rank], hcom(), **scales, comm_quant_scale_1=fine, comm_quant_scale_2=coarse
    )
    assert (y % 16 == 0).all()
    assert_close(y.float(), terms.sum(0), rtol=0, atol=2 * size + 8)

    offset = randn(4)
    y = call(
        name, x[rank].float(), w[rank], hcom(), antiquant_scale=columns, antiquant_offset=offset
    )
    assert_close(y, (x.float() @ ((w + offset) * columns)).sum(0), **TIGHT)


@on_every_rank
def test_all_gather_mm(rank, size):
    x, w, bias = randn(size, 3, 8), randn(size, 4, 8)[rank].T, randn(4)
    y, gathered = call("npu_all_gather_base_mm", x[rank], w, hcom(), size, bias=bias)
    assert_close((y, gathered), (x.flatten(0, 1) @ w + bias, x.flatten(0, 1)), **TIGHT)

    x, w, rows, columns = int8(size, 3, 8), int8(8, 4), randn(size, 3, 1), randn(1, 4)
    expected = (x.float() @ w.float() * rows * columns).flatten(0, 1)
    options = {"x1_scale": rows[rank], "x2_scale": columns, "gather_output": False}
    y, gathered = call("npu_all_gather_base_mm", x[rank], w, hcom(), size, **options)
    assert_close((y, gathered.numel()), (expected.bfloat16(), 0))

    x, w = (each.cpu().to(torch.float8_e4m3fn).npu() for each in (x, w))
    results = torch_npu.npu_all_gather_quant_mm(
        x[rank], w, hcom(), size, y_dtype=torch.float32, **options
    )
    assert_close(results[0], expected, **TIGHT)


@on_every_rank
def test_mm_reduce_scatter(rank, size):
    x, w = randn(size, 2 * size, 8), randn(size, 8, 4)
    y = call("npu_mm_reduce_scatter_base", x[rank], w[rank], hcom(), size)
    assert_close(y, (x @ w).sum(0).chunk(size)[rank], **TIGHT)

    x, w, rows, columns = int8(size, 2 * size, 8), int8(size, 8, 4), randn(2 * size, 1), randn(1, 4)
    expected = ((x.float() @ w.float()).sum(0) * rows * columns).chunk(size)[rank].half()
    arguments, scales = (x[rank], w[rank], hcom(), size), {"x1_scale": rows, "x2_scale": columns}
    y = call("npu_mm_reduce_scatter_base", *arguments, **scales, output_dtype=torch.half)
    assert_close(y, expected)
    y, _ = call("npu_quant_mm_reduce_scatter", *arguments, **scales, y_dtype=torch.half)
    assert_close(y, expected)


@on_every_rank
def test_all_to_all_swaps_shared_rows_for_shared_columns(rank, size):
    x, w, bias = randn(2 * size, 3 * size), randn(3 * size, 2 * size), randn(2 * size)
    rows, columns, y = x.chunk(size)[rank], x.chunk(size, 1)[rank], x @ w + bias
    results = call("npu_all_to_all_matmul", columns, w, hcom(), size, bias)
    assert_close(results, (y.chunk(size)[rank], rows), **TIGHT)
    result = call("npu_matmul_all_to_all", rows, w, hcom(), size, bias)
    assert_close(result, y.chunk(size, 1)[rank], **TIGHT)


def sorted_choices(rank, size):
    """Six tokens on each rank, and two experts: this rank's choices, and both lists of counts."""
    choices = torch.randint(2 * size, (size, 6)).sort().values
    counts = torch.nn.functional.one_hot(choices, 2 * size).sum(1)
    return choices[rank], counts[rank].tolist(), counts[:, 2 * rank :][:, :2].flatten().tolist()


@on_every_rank
def test_grouped_products_there_and_back(rank, size):
    experts, sent, expected = sorted_choices(rank, size)
    x, up, down = randn(size, 6, 8)[rank], randn(2 * size, 8, 4), randn(2 * size, 5, 4)
    mine, shared = slice(2 * rank, 2 * rank + 2), {"mm_x": x, "mm_weight": up[0]}
    hidden, mm_y, arrived = call(
        "npu_alltoallv_gmm",
        x,
        up[mine],
        hcom(),
        size,
        sent,
        expected,
        **shared,
        permute_out_flag=True,
    )
    y, nothing = call(
        "npu_gmm_alltoallv", hidden, down[mine], hcom(), size, expected, sent, trans_gmm_weight=True
    )
    assert_close(y, (x[:, None] @ up[experts] @ down[experts].mT)[:, 0], **TIGHT)
    assert_close((mm_y, nothing, arrived.shape), (x @ up[0], None, (sum(expected), 8)), **TIGHT)


@on_every_rank
def test_quantized_grouped_products_there_and_back(rank, size):
    experts, sent, expected = sorted_choices(rank, size)
    x, w, mine = float8(size, 6, 64)[rank], float8(2 * size, 64, 4), slice(2 * rank, 2 * rank + 2)
    powers = torch.randint(-1, 2, (size, 6, 1, 2))[rank].npu()
    ones = torch.full([2, 1, 4, 2], 127, dtype=torch.uint8).npu()
    mx = dict.fromkeys(["gmm_x_scale_dtype", "gmm_weight_scale_dtype"], torch_npu.float8_e8m0fnu)
    there = hcom(), size, sent, expected, torch.float32
    hidden, _, arrived = torch_npu.npu_alltoallv_quant_gmm(
        x, w[mine], (powers + 127).byte(), ones, *there, permute_out_flag=True, **mx
    )
    exact_x, exact_w = x.cpu().float().npu(), w.cpu().float().npu()
    identity = torch.eye(4).expand(2, 4, 4).npu()
    y, _ = torch_npu.npu_gmm_alltoallv(hidden, identity, hcom(), size, expected, sent)
    scaled = exact_x * 2.0 ** powers.flatten(1).repeat_interleave(32, 1)
    assert_close(y, (scaled[:, None] @ exact_w[experts])[:, 0])

    two, three, back = *torch.tensor([[2.0], [3.0]]).npu(), (hcom(), size, expected, sent)
    shared = {"mm_x": x, "mm_weight": w[0], "mm_x_scale": two, "mm_weight_scale": two}
    y, mm_y = torch_npu.npu_quant_gmm_alltoallv(
        arrived, w[mine], two, three, *back, torch.float32, **shared, mm_y_dtype=torch.float32
    )
    assert_close(y, 6 * (exact_x[:, None] @ exact_w[experts])[:, 0])
    assert_close(mm_y, 4 * exact_x @ exact_w[0])


@on_every_rank
def test_bad_arguments_are_refused_before_anything_is_sent(rank, size):
    x, w = randn(size + 1, 8), randn(8, 4)
    with pytest.raises(RuntimeError, match="no process group is named 'tp'"):
        torch_npu.npu_mm_all_reduce_base(x, w, "tp")
    with pytest.raises(RuntimeError, match="reduce_op must be one of 'sum'"):
        torch_npu.npu_mm_all_reduce_base(x, w, hcom(), reduce_op="max")
    with pytest.raises(RuntimeError, match=f"given as 8, but the group has {size}"):
        torch_npu.npu_all_gather_base_mm(x, w, hcom(), 8)
    with pytest.raises(NotImplementedError, match="gather_index"):
        torch_npu.npu_all_gather_base_mm(x, w, hcom(), size, gather_index=1)
    with pytest.raises(RuntimeError, match="do not divide"):
        torch_npu.npu_mm_reduce_scatter_base(x, w, hcom(), size)
    with pytest.raises(RuntimeError, match=f"send_counts add up to {size}"):
        torch_npu.npu_alltoallv_gmm(x, w[None], hcom(), size, [1] * size, [1] * size)
