import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import torch_npu
from torch_npu.contrib import module
from torch_npu.contrib.module import DropoutWithByteMask, NpuDropPath
from torch_npu.contrib.module.multihead_attention import _MHAConfig

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:With Huawei's")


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


@pytest.mark.parametrize(
    ("kind", "stream", "enable"),
    [
        (NpuDropPath, "droppath_stream", "enable_droppath_ensemble"),
        (module.NpuCachedDropout, "dropout_stream", "enable_dropout_ensemble"),
    ],
)
def test_a_dropout_warns_until_upstream_would_drop_too(kind, stream, enable, monkeypatch):
    monkeypatch.setattr(kind, stream, None)
    layer, x = kind(0.75), torch.ones(64, device="npu")
    with pytest.warns(UserWarning, match=f"drops nothing without {enable}"):
        layer(x)
    getattr(kind, enable)(layer)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert set(layer(x).tolist()) == {0, 4}
    assert layer.eval()(x) is x


def test_a_dropout_gives_a_mask_for_a_shape():
    mask = module.NpuFairseqDropout(0.5)([(8, 16), torch.float32, "npu"])
    assert set(torch_npu.npu_dropout_do_mask(torch.ones(128).npu(), mask, 0.5)[0].tolist()) == {
        0,
        2,
    }


def test_pregenerated_dropout_knows_only_the_earlier_layers():
    early, x = module.NpuPreGenDropout(0.875), torch.ones(128, device="npu")
    module.NpuPreGenDropout.enable_dropout_ensemble(early)
    assert set(early(x).tolist()) == {0, 8}
    with pytest.raises(RuntimeError, match=r"no masks for p=0\.125"):
        module.NpuPreGenDropout(0.125)(x)


@pytest.mark.parametrize(("kind", "plain"), [(module.Mish, F.mish), (module.Swish, F.silu)])
def test_activations(kind, plain):
    x = torch.randn(9)
    with pytest.warns(FutureWarning, match="deprecated upstream"):
        assert_close(kind()(x.npu()).cpu(), plain(x))


@pytest.mark.parametrize(
    ("name", "rank"),
    [("BatchNorm1d", 3), ("BatchNorm2d", 4), ("BatchNorm3d", 5), ("SyncBatchNorm", 2)],
)
def test_batch_norms_count_in_int32(name, rank):
    layer, x = getattr(module, f"Fast{name}")(3, eps=0.5).npu(), torch.randn([3] * rank)
    assert_close(layer(x.npu()).cpu(), F.batch_norm(x, None, None, training=True, eps=0.5))
    assert_close(layer.num_batches_tracked.cpu(), torch.tensor(1, dtype=torch.int32))


def test_bilstm_is_a_bidirectional_lstm():
    layer, plain, x = module.BiLSTM(3, 4), nn.LSTM(3, 4, bidirectional=True), torch.randn(5, 2, 3)
    backward = {f"{name}_reverse": value for name, value in layer.bw_rnn.state_dict().items()}
    plain.load_state_dict(layer.fw_rnn.state_dict() | backward)
    assert_close(layer.npu()(x.npu()).cpu(), plain(x)[0])


def test_channel_shuffle():
    halves = torch.arange(6.0, device="npu").view(2, 1, 3)
    assert [part.tolist() for part in module.ChannelShuffle(6)(*halves)] == [
        [[0, 3, 1]],
        [[4, 2, 5]],
    ]
    assert module.ChannelShuffle(6, 3, split_shuffle=False)(*halves).tolist() == [
        [0, 2, 4, 1, 3, 5]
    ]


def test_label_smoothing_spares_the_right_class():
    logits, target = torch.randn(4, 5), torch.tensor([0, 4, 2, 2])
    loss = module.LabelSmoothingCrossEntropy(5, 0.2)(logits.npu(), target.npu())
    assert_close(loss.cpu(), F.cross_entropy(logits, target, label_smoothing=0.2 * 5 / 4))


def test_a_new_deformable_convolution_is_half_a_plain_one():
    layer, x = (
        module.DCNv2(4, 6, (3, 2), 2, 1, 2, groups=2, deformable_groups=2),
        torch.randn(1, 4, 7, 8),
    )
    wanted = F.conv2d(x, layer.weight, None, 2, 1, 2, 2) / 2
    result = layer.npu()(x.npu())
    assert_close(result.cpu(), wanted)
    result.sum().backward()
    assert layer.conv_offset.weight.grad.any()


def test_deformable_offsets_are_y_then_x():
    layer = module.ModulatedDeformConv(1, 1, 1, bias=False, pack=False).npu()
    nn.init.ones_(layer.weight)
    x = torch.tensor([[[[1.0, 2], [3, 4]]]], device="npu")
    down = torch.cat([torch.ones_like(x), torch.zeros_like(x)], 1)
    assert layer((x, down, torch.ones_like(x))).tolist() == [[[[3, 4], [0, 0]]]]


def test_focus_orders_pixels_as_yolov5_does():
    layer = module.Focus(1, 4, k=3).npu().eval()
    nn.init.dirac_(layer.conv.conv.weight)
    result = layer(torch.tensor([[[[1.0, 2], [3, -40]]]], device="npu"))
    assert result.flatten().tolist() == pytest.approx([1, 3, 2, -4], rel=1e-4)


@pytest.mark.parametrize(
    ("setting", "wanted"),
    [
        ({}, [120, 100, 80]),
        ({"brightness": (2.5, 2.5)}, [255, 250, 200]),
        ({"contrast": (3, 3)}, [105, 45, 0]),
        ({"saturation": (0, 0)}, [104] * 3),
        ({"hue": (0.5, 0.5)}, [87, 107, 127]),  # mirrored in the luma, 103.7
    ],
)
def test_colour_jitter(setting, wanted):
    pixel = np.array([[[120, 100, 80]]], dtype=np.uint8)
    assert module.FusedColorJitter(**setting)(pixel).tolist() == [[wanted]]


def codes(*shape):
    return torch.randint(-5, 5, shape, dtype=torch.int8)


def filled(layer, **values):
    for name, value in values.items():
        getattr(layer, name).data = value
    return layer.npu()


@pytest.mark.parametrize("kind", [module.LinearQuant, module.LinearA8W8Quant])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_linear_quant(kind, dtype):
    x, weight, bias, scale = codes(3, 8), codes(2, 8), codes(2).int(), torch.tensor([0.5, 2])
    layer = filled(kind(8, 2, output_dtype=dtype), weight=weight, bias=bias, scale=scale)
    assert_close(layer(x.npu()).cpu(), ((x.int() @ weight.int().T + bias) * scale).to(dtype))


def test_linear_weight_quant_has_a_row_of_groups_for_each_output():
    x, weight, scale, offset = codes(3, 64).half(), codes(4, 64), *codes(2, 4, 2).half()
    layer = module.LinearWeightQuant(
        64, 4, bias=False, antiquant_offset=True, antiquant_group_size=32
    )
    layer = filled(layer, weight=weight, antiquant_scale=scale, antiquant_offset=offset)
    plain = ((weight.view(4, 2, 32) + offset[..., None]) * scale[..., None]).flatten(1)
    assert_close(layer(x.npu()).cpu(), (x.float() @ plain.float().T).half())


def test_quant_conv2d():
    x, weight, bias, scale = (
        codes(1, 4, 7, 6),
        codes(2, 2, 3, 2),
        codes(2).int(),
        torch.tensor([0.5, 2]),
    )
    layer = module.QuantConv2d(4, 2, (3, 2), torch.float16, (2, 1), (1, 2), 2, groups=2, offset_x=3)
    padded = torch.full((1, 4, 9, 10), 3.0)
    padded[..., 1:-1, 2:-2] = x
    wanted = F.conv2d(padded, weight.float(), bias.float(), (2, 1), 0, 2, 2) * scale.view(2, 1, 1)
    assert_close(filled(layer, weight=weight, bias=bias, scale=scale)(x.npu()).cpu(), wanted.half())


def test_multihead_attention_loads_and_matches_pytorchs(monkeypatch):
    monkeypatch.setattr(_MHAConfig, "use_fussion_mha", False)
    plain = nn.MultiheadAttention(32, 2, batch_first=True)
    nn.init.normal_(plain.in_proj_bias)
    layer, state = module.MultiheadAttention(32, 2, dropout=0.5).eval(), plain.state_dict()
    layer.upgrade_state_dict_named(state, "")
    layer.load_state_dict(state)
    query, memory, mask = torch.randn(3, 16, 32), torch.randn(3, 48, 32), torch.randn(6, 16, 48)
    rows = [tensor.flatten(0, 1).npu() for tensor in (query, memory, memory)]
    with pytest.warns(UserWarning, match="set_fussion"):
        result, _ = layer.npu()(*rows, 3, 16, 48, mask.view(3, 2, 16, 48).npu())
    assert_close(result.cpu(), plain(query, memory, memory, attn_mask=mask)[0].flatten(0, 1))


def test_quant_noise_drops_whole_blocks_of_a_projection():
    layer = module.MultiheadAttention(16, 2, q_noise=0.5, qn_block_size=4).q_proj.npu()
    nn.init.ones_(layer.weight)
    x = torch.ones(2, 3, 16, device="npu")
    assert_close(layer(x), F.linear(x, layer.weight, layer.bias))
    assert set(map(tuple, layer.weight.view(-1, 4).tolist())) == {(0,) * 4, (2,) * 4}


def test_prefetcher_ends_with_nones():
    batches = module.Prefetcher((torch.tensor(i), torch.tensor(-i)) for i in (1, 2))
    for i in (1, 2):
        assert [(t.device.type, t.item()) for t in batches.next()] == [("npu", i), ("npu", -i)]
    assert batches.next() == batches.next() == (None, None)


@pytest.mark.parametrize(("aligned", "centre"), [(True, 1.5), (False, 2.0)])
def test_roi_align_and_its_gradient(aligned, centre):
    ramp = torch.arange(6.0, device="npu").repeat(1, 1, 6, 1).requires_grad_()
    pooled = module.ROIAlign((2, 1), 0.5, 2, aligned)(ramp, torch.tensor([[0.0, 2, 2, 6, 6]]).npu())
    assert pooled.tolist() == [[[[centre], [centre]]]]
    pooled.sum().backward()
    assert (ramp.grad * ramp).sum().item() == 2 * centre  # the layer is linear


def test_each_bin_of_ps_roi_pool_has_its_own_channel():
    maps = torch.arange(4.0).view(1, 4, 1, 1).repeat(1, 1, 4, 4).npu()
    rois = torch.tensor([0.0, 0, 0, 3, 3]).view(1, 5, 1).npu()
    assert module.PSROIPool(2, 2, 1.0, 2, 1)(maps, rois).tolist() == [[[[0, 1], [2, 3]]]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: module.ChannelShuffle(5), "do not divide"),
        (lambda: module.FusedColorJitter(contrast=-1), "contrast must"),
        (lambda: module.MultiheadAttention(10, 3), "3 heads"),
        (lambda: module.MultiheadAttention(12, 3, q_noise=0.1), "blocks of 8"),
        (lambda: module.PSROIPool(pooled_width=3), "must be the group_size"),
        (lambda: module.LinearQuant(2, 2)(torch.ones(2, 2)), "both be int8"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
