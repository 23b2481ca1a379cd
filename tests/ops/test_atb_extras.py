import pytest
import torch

import torch_npu


def test_matmul_add_keeps_what_half_precision_would_round_away():
    x, total = torch.tensor([[2048.0], [1.0]]).half().npu(), torch.tensor([[0.5, 0.0]]).npu()
    torch_npu._npu_matmul_add_fp32(x, torch.tensor([[1.0, 0.0], [1.0, 3.0]]).half().npu(), total)
    assert total.tolist() == [[2049.5, 3.0]]
    with pytest.raises(RuntimeError, match=r"C must have shape \[1, 1\]"):
        torch_npu._npu_matmul_add_fp32(x, x, total)


def test_quantize_per_tensor_matches_pytorch():
    x, y = 20 * torch.randn(4, 9), torch.empty(4, 9, dtype=torch.int8).npu()
    scale, zero_point = torch.tensor([0.25]).npu(), torch.tensor([3], dtype=torch.int8).npu()
    torch_npu._npu_quantize_per_tensor(x.npu(), scale, zero_point, y)
    expected = torch.fake_quantize_per_tensor_affine(x, 0.25, 3, -128, 127)
    assert torch.equal((y.cpu().float() - 3) * 0.25, expected)
    with pytest.raises(RuntimeError, match="y must be torch"):
        torch_npu._npu_quantize_per_tensor(x.npu(), scale, zero_point, y.float())
