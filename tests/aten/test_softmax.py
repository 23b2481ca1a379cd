import pytest
import torch


@pytest.mark.parametrize("function", [torch._softmax, torch._log_softmax])
def test_from_half_precision_to_float32(function):
    x = torch.randn(3, 5).half().npu().requires_grad_()
    result, expected = function(x, 1, True), function(x.float(), 1, False)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y[:, 0].sum(), x) for y in (result, expected)))
