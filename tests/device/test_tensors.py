"""npu tensors behave like CUDA tensors."""

import copy
import io

import pytest
import torch
from torch import nn


@pytest.mark.parametrize(
    ("make", "device"),
    [
        (lambda: torch.ones(2).npu(), "npu:0"),
        (lambda: torch.ones(2).npu(1), "npu:1"),
        (lambda: torch.ones(2).npu("npu"), "npu:0"),
        (lambda: torch.ones(2).npu(torch.device("npu:1")), "npu:1"),
        (lambda: torch.ones(2).to("npu:1"), "npu:1"),
        (lambda: torch.ones(2, device="npu"), "npu:0"),
        (lambda: torch.ones(2, device=1), "npu:1"),
        (lambda: torch.tensor([1.0, 1.0], device="npu:1"), "npu:1"),
        (lambda: torch.linspace(1, 1, 2, device="npu:1"), "npu:1"),
        (lambda: torch.ones(2).npu(1).npu(0), "npu:0"),
    ],
)
def test_placement(make, device):
    tensor = make()
    assert tensor.is_npu
    assert str(tensor.device) == device
    assert tensor.cpu().tolist() == [1, 1]


def test_npu_method_refuses_another_device_type():
    with pytest.raises(RuntimeError, match="must be an npu device, but got cpu"):
        torch.ones(1).npu("cpu")


def test_a_missing_device_names_the_variable():
    with pytest.raises(RuntimeError, match=r"npu:2.*ASCEND_RT_VISIBLE_DEVICES"):
        torch.ones(1, device="npu:2")


def test_transfers_copy():
    source = torch.zeros(3)
    moved = source.npu()
    moved += 1
    moved.cpu().add_(1)
    assert (source.tolist(), moved.tolist()) == ([0, 0, 0], [1, 1, 1])


def test_modules_keep_their_parameters_and_ties():
    model = nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4))
    weight = model[1].weight = model[0].weight
    model.npu(1)
    assert model[0].weight is model[1].weight is weight
    assert str(weight.device) == "npu:1"
    assert model.cpu()[0].weight is weight


@pytest.mark.parametrize("other", ["cpu", "npu:1"])
@pytest.mark.parametrize(
    "mix",
    [
        torch.add,
        torch.mm,
        lambda a, b: b + a,
        lambda a, b: b.add_(a),
        lambda a, b: torch.cat([a, b]),
        lambda a, b: torch.neg(a, out=b),
        lambda a, b: b[a.long()],
        lambda a, b: b.sum().add_(a.sum()),
        lambda a, b: torch.conv2d(a[None, None], b[None, None]),
    ],
)
def test_mixing_devices_raises(mix, other):
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        mix(torch.ones(2, 2, device="npu:0"), torch.ones(2, 2, device=other))


def test_cpu_scalars_and_indices_are_accepted():
    x = torch.arange(4.0, device="npu:1")
    assert (torch.tensor(2.0) * x).tolist() == [0, 2, 4, 6]
    x[torch.tensor([True, False, False, False])] = 9
    assert x[torch.tensor([3, 0])].tolist() == [3, 9]


def test_numpy_raises():
    with pytest.raises(TypeError, match=r"can't convert npu:0 device type tensor to numpy"):
        torch.ones(1).npu().numpy()


def test_views_share_memory():
    x = torch.zeros(2, 3, device="npu")
    x.t()[1].fill_(5)
    x.view(-1).unfold(0, 2, 2)[0, 0] = 7
    assert x.tolist() == [[7, 5, 0], [0, 5, 0]]


def test_overlapping_writes_are_caught():
    x = torch.zeros(4, device="npu")
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        x[1:].add_(x[:-1])


def test_lazy_conjugates():
    x = torch.randn(3, 3, dtype=torch.complex64)
    torch.testing.assert_close((x.npu().mH @ x.npu()).cpu(), x.mH @ x)
    torch.testing.assert_close(x.npu().conj().imag.cpu(), -x.imag)


def test_out_is_resized_and_its_views_follow():
    out = torch.zeros(1, device="npu")
    alias = out[:1]
    out.resize_(0)
    assert torch.add(torch.ones(100_000, device="npu"), 1, out=out) is out
    assert (out.shape, out.sum().item(), alias.item()) == ((100_000,), 200_000, 2)


def test_a_kernel_that_fails_after_resizing_leaves_out_usable():
    out = torch.empty(0, device="npu")
    with pytest.raises((IndexError, RuntimeError)):
        torch.index_select(torch.ones(2, 3).npu(), 0, torch.tensor([0.5]).npu(), out=out)
    assert out.fill_(1).sum().item() == out.numel()


def test_resizing_keeps_the_contents():
    x = torch.arange(3, device="npu:1")
    assert x.resize_(50_000)[:3].tolist() == [0, 1, 2]
    x.untyped_storage().resize_(800_000)
    assert (x[:3].tolist(), str(x.untyped_storage().device)) == ([0, 1, 2], "npu:1")


def test_set_rebinds_and_grows():
    source = torch.arange(4.0, device="npu")
    x = torch.empty(0, device="npu").set_(source.untyped_storage(), 1, (2,), (2,))
    assert x.tolist() == [1, 3]
    x.set_(source.untyped_storage(), 0, (100,), (1,))
    assert (source.untyped_storage().nbytes(), source.tolist()) == (400, [0, 1, 2, 3])
    assert x.set_().numel() == 0


def test_autograd_across_devices():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    (gradient,) = torch.autograd.grad((x.npu(0).square().npu(1) ** 2).sum(), x, create_graph=True)
    gradient.sum().backward()
    assert (gradient.tolist(), x.grad.tolist()) == ([4, 32], [12, 48])


def test_save_and_load_keep_devices_and_sharing():
    whole = torch.arange(6.0, device="npu:1")
    file = io.BytesIO()
    torch.save([whole, whole[2:]], file)
    file.seek(0)
    loaded, part = torch.load(file)
    part.zero_()
    assert (str(loaded.device), loaded.tolist()) == ("npu:1", [0, 1, 0, 0, 0, 0])
    file.seek(0)
    assert torch.equal(torch.load(file, map_location="cpu")[0], torch.arange(6.0))


def test_deepcopy():
    x = torch.ones(2, device="npu:1")
    duplicate = copy.deepcopy(x).add_(1)
    assert (x.tolist(), duplicate.tolist(), duplicate.device) == ([1, 1], [2, 2], x.device)


def test_more_than_the_chip_holds_is_out_of_memory():
    with pytest.raises(torch.OutOfMemoryError, match="NPU out of memory"):
        torch.empty(2**40, device="npu")
