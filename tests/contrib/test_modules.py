import torch

from torch_npu.contrib.module import DropoutWithByteMask, NpuDropPath


def test_drop_path_drops_whole_samples_while_training():
    layer, x = NpuDropPath(0.75), torch.ones(64, 2, device="npu")
    assert set(map(tuple, layer(x).tolist())) == {(0, 0), (4, 4)}
    assert layer.eval()(x) is x


def test_byte_mask_dropout():
    layer, x = DropoutWithByteMask(0.75, inplace=True), torch.ones(64, device="npu")
    assert layer.eval()(x).tolist() == [1] * 64
    assert layer.train()(x) is x
    assert set(x.tolist()) == {0, 4}


def test_byte_mask_dropout_has_the_gradient_of_its_mask():
    x = torch.ones(64, device="npu", requires_grad=True)
    y = DropoutWithByteMask(0.5)(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)
