"""Compiled kernels against stock Triton's interpreter. test_triton.py runs these too."""

import logging

import pytest
import torch
import triton
import triton.language as tl


@pytest.fixture
def compare(caplog, monkeypatch):
    def run(kernel, grid, *args, is_compiled=True, **tolerances):
        results = []
        for is_interpreted in (False, True):
            monkeypatch.setattr(triton.knobs.runtime, "debug", is_interpreted)
            copies = [arg.npu() if isinstance(arg, torch.Tensor) else arg for arg in args]
            with caplog.at_level(logging.INFO, "torch_npu.triton"):
                kernel[grid](*copies)
            results.append([copy.cpu() for copy in copies if isinstance(copy, torch.Tensor)])
        assert ("is interpreted" not in caplog.text) == is_compiled, caplog.text
        torch.testing.assert_close(*results, equal_nan=True, **tolerances)
        return results[0]

    torch.manual_seed(0)
    return run


@triton.jit
def store_rows(pointer, rows, n: tl.constexpr):
    for row in tl.static_range(len(rows)):
        tl.store(pointer + row * n + tl.arange(0, n), rows[row])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_integers(compare, dtype):
    @triton.jit
    def kernel(a_pointer, b_pointer, out, n: tl.constexpr):
        a, b = tl.load(a_pointer + tl.arange(0, n)), tl.load(b_pointer + tl.arange(0, n))
        arithmetic = a * a * a - b, a // b, a % b, tl.abs(a), tl.minimum(a, b), tl.maximum(a, b)
        bits = a << (b & 7), a >> (b & 7), a ^ (a | b), ~(a <= b) & (a != 0), a.to(tl.int1)
        store_rows(out, arithmetic + bits, n)

    a, b = torch.randint(-128, 128, (2, 60)).to(dtype)
    a[:2], b[:2] = torch.iinfo(dtype).min, torch.tensor([0, -1])
    compare(kernel, (1,), a, b, torch.zeros(11, 60, dtype=torch.int64), 60)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_floats(compare, dtype):
    @triton.jit
    def kernel(pointer, out, scale, n: tl.constexpr):
        i = tl.arange(0, n)
        x, y = tl.load(pointer + i, i < n - 2, other=3), tl.load(pointer + n + i)
        wide = x.to(tl.float32) * scale
        arithmetic = x * y - x, x / y, x % y, tl.where(x > y, x, -y), tl.clamp(x, -0.5, 1.0)
        functions = tl.exp(wide), tl.rsqrt(tl.abs(wide)), tl.floor(wide), tl.sigmoid(wide)
        casts = (wide * 50).to(tl.int32), wide.to(tl.int32, bitcast=True) >> 23
        store_rows(out, arithmetic + functions + casts + (tl.rand(7, i),), n)

    compare(kernel, (1,), torch.randn(2, 24).to(dtype), torch.zeros(12, 24), 0.5, 24)


def test_shapes_reductions_and_scans(compare):
    @triton.jit
    def kernel(pointer, out):
        x = tl.load(pointer + tl.arange(0, 6)[:, None] * 10 + tl.arange(2, 12)[None, :] - 2)
        even, odd = tl.split(x.reshape(6, 5, 2))
        largest, place = tl.max(x, 1, return_indices=True)
        rows = (
            tl.permute(tl.join(odd, even), 2, 0, 1).reshape(60),
            (x - tl.sum(x, 0) + tl.min(x, -1, keep_dims=True) * tl.max(x)).reshape(60),
            (x * largest[:, None] + place[:, None] + tl.argmin(x, 0)[None, :]).reshape(60),
            (tl.cumsum(x, 0) - tl.cumsum(x, 1, reverse=True)).reshape(60),
        )
        store_rows(out, rows, 60)

    compare(kernel, (1,), torch.randint(-4, 4, (60,)).float(), torch.zeros(4, 60))


@pytest.mark.parametrize("axis", [0, 1])
def test_gather(compare, axis):
    @triton.jit
    def kernel(values, places, out, axis: tl.constexpr):
        i = tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :]
        tl.store(out + i, tl.gather(tl.load(values + i), tl.load(places + i), axis))

    values, places = torch.randn(4, 8), torch.randint((4, 8)[axis], (4, 8))
    *_, out = compare(kernel, (1,), values, places, torch.zeros(4, 8), axis)
    assert torch.equal(out, values.gather(axis, places))


def test_branches_and_loops(compare):
    @triton.jit
    def kernel(counts, out, unused, is_negated):
        row = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
        count = tl.load(counts + row)
        if count < 0 or not row:
            return
        a, b = tl.arange(0, 4), tl.full([4], 1, tl.int32)
        for i in range(count, 0, -2):
            a, b = b, a + b * i
            if i % 3 == 0 and unused is None:
                a += tl.sum(b)
            elif i == 4:
                b = -b
        steps = 0
        while count > 1:
            count = count // 2 if count % 2 == 0 else count * 3 + 1
            steps += 1
        if is_negated:
            steps = -min(steps, 9)
        tl.store(out + row * 4 + tl.arange(0, 4), a * 100 + b + steps)

    counts = torch.tensor([5, -1, 0, 1, 8, 9], dtype=torch.int32)
    for is_negated in (False, True):
        _, out = compare(kernel, (2, 3), counts, torch.zeros(6, 4).int(), None, is_negated)
        assert out[:3].tolist() == [[0] * 4, [0] * 4, [1, 101, 201, 301]]


def test_a_load_is_not_moved_past_a_store(compare):
    @triton.jit
    def rotate(pointer):
        i = tl.arange(0, 5)
        tl.store(pointer + (i + 1) % 5, tl.load(pointer + i) + 1)

    assert compare(rotate, (1,), torch.arange(5))[0].tolist() == [5, 1, 2, 3, 4]


def test_a_kernel_that_prints_is_interpreted(compare, capsys):
    @triton.jit
    def kernel(pointer):
        tl.store(pointer, tl.load(pointer) + 1)
        print("here")

    assert compare(kernel, (3,), torch.zeros(1), is_compiled=False)[0].item() == 3
    assert capsys.readouterr().out == "here\n" * 6


def test_python_cannot_take_an_unknown_value_for_true(compare):
    @triton.jit
    def kernel(pointer):
        tl.store(pointer, 5 + int(bool(tl.load(pointer))))

    assert compare(kernel, (1,), torch.zeros(1), is_compiled=False)[0].item() == 5
