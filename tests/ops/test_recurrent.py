import pytest
import torch
from torch.testing import assert_close

import torch_npu
from tests.support import move

ONE_LAYER = True, 1, 0.0, True, False, False


def test_gru_matches_torch():
    layer, x, h = torch.nn.GRU(3, 4), torch.randn(5, 2, 3), torch.randn(1, 2, 4)
    args = move(
        (
            x,
            h,
            layer.weight_ih_l0.T,
            layer.weight_hh_l0.T,
            layer.bias_ih_l0,
            layer.bias_hh_l0,
            torch.empty(0),
        ),
        "npu",
    )
    assert_close(torch_npu.npu_gru(*args, *ONE_LAYER)[0].cpu(), layer(x, h)[0])
    with pytest.raises(NotImplementedError, match="batch_first"):
        torch_npu.npu_gru(*args, *ONE_LAYER[:-1], True)


@pytest.mark.parametrize("backwards", [False, True])
def test_lstm_matches_torch(backwards):
    layer, x, (h, c) = torch.nn.LSTM(3, 4), torch.randn(5, 2, 3), torch.randn(2, 1, 2, 4)
    weight = torch.cat([layer.weight_ih_l0, layer.weight_hh_l0], 1).T
    flipped = [0] if backwards else []
    args = move(
        (x.flip(flipped), weight, layer.bias_ih_l0 + layer.bias_hh_l0, torch.empty(0), h, c), "npu"
    )
    results = torch_npu.npu_lstm(*args, *ONE_LAYER, False, backwards)
    y, states, cells, i, j, f, o, squashed = (r.cpu().flip(flipped) for r in results)
    assert_close((y, (states[-1:], cells[-1:])), layer(x, (h, c)))
    assert_close((y, cells[1:]), (o * squashed, f[1:] * cells[:-1] + (i * j)[1:]))


def test_dropout_warns_and_spares_the_only_layer_as_in_torch():
    with pytest.warns(UserWarning, match="dropout"):
        layer = torch.nn.LSTM(3, 4, dropout=0.5).train()
    x, (h, c) = torch.randn(5, 2, 3), torch.randn(2, 1, 2, 4)
    weight = torch.cat([layer.weight_ih_l0, layer.weight_hh_l0], 1).T
    args = move((x, weight, layer.bias_ih_l0 + layer.bias_hh_l0, torch.empty(0), h, c), "npu")
    with pytest.warns(UserWarning, match="dropout=0.5 has no effect"):
        y, *_ = torch_npu.npu_lstm(*args, True, 1, 0.5, True, False, False, False, False)
    assert_close(y.cpu(), layer(x, (h, c))[0])
