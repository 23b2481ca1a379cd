"""The steps, run over the parts of a batch, must add up to batch norm of the whole."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close


@pytest.mark.parametrize("shape", [(7, 3), (7, 3, 2, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("affine", [True, False])
def test_steps_add_up_to_batch_norm(shape, dtype, affine):
    x, grad = (torch.randn(shape).add(1).to(dtype).float() for _ in range(2))
    weight, bias = (torch.randn(3), torch.randn(3)) if affine else (torch.ones(3), torch.zeros(3))
    leaves = [tensor.clone().requires_grad_() for tensor in (x, weight, bias)]
    running = [torch.zeros(3), torch.ones(3)]
    npu_running = [tensor.npu() for tensor in running]
    expected = F.batch_norm(leaves[0], *running, *leaves[1:], training=True, momentum=0.3)
    expected.backward(grad)

    parts, grads = (tensor.to("npu", dtype).split([5, 2]) for tensor in (x, grad))
    weight, bias = (weight.npu(), bias.npu()) if affine else (None, None)
    nothing = torch.zeros(3, device="npu")  # what a rank with an empty batch reports
    stats = [*(torch.batch_norm_stats(part, 1e-5) for part in parts), (nothing, nothing)]
    counts = torch.tensor([*(part.numel() // 3 for part in parts), 0], device="npu")
    mean, invstd = torch.batch_norm_gather_stats_with_counts(
        parts[0],
        *map(torch.stack, zip(*stats, strict=True)),
        *npu_running,
        0.3,
        1e-5,
        counts.float(),
    )
    output = [torch.batch_norm_elemt(part, weight, bias, mean, invstd, 1e-5) for part in parts]
    steps = [(dy, part, mean, invstd, weight) for dy, part in zip(grads, parts, strict=True)]
    sums = [torch.batch_norm_backward_reduce(*step, True, affine, affine) for step in steps]
    sum_dy, sum_dy_xmu = (sums[0][i] + sums[1][i] for i in (0, 1))
    dx = [torch.batch_norm_backward_elemt(*s, sum_dy, sum_dy_xmu, counts.int()) for s in steps]

    assert_close(torch.cat(output).cpu(), expected.to(dtype))
    assert_close(torch.cat(dx).cpu(), leaves[0].grad.to(dtype))
    assert_close(npu_running, running, check_device=False)
    if affine:
        assert_close((sums[0][2] + sums[1][2]).cpu(), leaves[1].grad)
        assert_close((sums[0][3] + sums[1][3]).cpu(), leaves[2].grad)


def test_one_count_serves_equal_parts():
    x = torch.randn(2, 4, 3, device="npu")
    stats = zip(*(torch.batch_norm_stats(part, 1e-5) for part in x), strict=True)
    merged = torch.batch_norm_gather_stats(x[0], *map(torch.stack, stats), None, None, 0.1, 1e-5, 4)
    assert_close(merged, torch.batch_norm_stats(x.flatten(0, 1), 1e-5))
