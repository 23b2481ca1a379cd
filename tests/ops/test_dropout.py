import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_npu


@pytest.mark.parametrize("dropout", [torch_npu._npu_dropout, torch_npu._dropout_with_byte_mask])
def test_the_mask_records_what_was_kept(dropout):
    x = torch.ones(50, 99, device="npu", requires_grad=True)
    y, mask = dropout(x, 0.75)
    kept = mask.cpu().numpy()
    if mask.dim() == 1:
        assert mask.numel() % 16 == 0
        assert_close(torch_npu.npu_dropout_do_mask(x, mask, 0.75)[0], y)
        kept = np.unpackbits(kept, count=x.numel(), bitorder="little").reshape(x.shape)
    assert kept.mean() == pytest.approx(0.25, abs=0.03)
    assert y.tolist() == (4.0 * kept).tolist()
    y.sum().backward()
    assert_close(x.grad, y)


def test_dropping_all_or_nothing():
    x = torch.ones(9).npu()
    assert not torch_npu.dropout_with_byte_mask(x, 1.0, True).any()
    assert_close(torch_npu.dropout_with_byte_mask(x, 1.0, False), x)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        torch_npu._npu_dropout(x, 1.5)
    with pytest.raises(RuntimeError, match="a bit for each"):
        torch_npu.npu_dropout_do_mask(x, torch.ones(1).byte().npu(), 0.5)
