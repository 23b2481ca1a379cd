import copy
import io
import math

import pytest
import torch
from torch.testing import assert_close

from torch_npu import optim

STANDARD = [
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
]
OTHERS = [
    ("AdamP", {"lr": 0.1, "weight_decay": 0.1}),
    ("Lamb", {"use_global_grad_norm": True}),
    ("BertAdam", {"lr": 0.1, "warmup": 0.5, "t_total": 8}),
    ("RMSpropTF", {"momentum": 0.5, "centered": True}),
]


def fused(name, parameters, **options):
    return getattr(optim, f"NpuFused{name}")(parameters, **options)


def weights(device="npu"):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=generator).to(device).requires_grad_() for s in ((4, 3), (3,))]


def train(optimizer, steps):
    parameters = optimizer.param_groups[0]["params"]
    for _ in range(steps):
        optimizer.zero_grad()
        sum((p.sin() * p).sum() for p in parameters).backward()
        optimizer.step()
    return [p.detach().cpu() for p in parameters]


def after_steps(name, start, grad, steps=1, **options):
    parameter = torch.tensor(start, device="npu", requires_grad=True)
    optimizer = fused(name, [parameter], **options)
    for _ in range(steps):
        parameter.grad = torch.tensor(grad, device="npu")
        optimizer.step()
    return parameter.flatten().tolist()


@pytest.mark.parametrize(("name", "options"), STANDARD)
def test_matches_pytorch(name, options):
    expected = train(getattr(torch.optim, name)(weights("cpu"), **options), 5)
    assert_close(train(fused(name, weights(), **options), 5), expected)


def test_lamb_scales_the_step_to_the_weights():
    options = {"lr": 0.1, "eps": 0.0}
    step = 0.1 * 5 / math.sqrt(2)
    assert after_steps("Lamb", [3.0, 4], [7.0, -1], **options) == pytest.approx(
        [3 - step, 4 + step]
    )
    assert after_steps("Lamb", [30.0], [7.0], **options) == pytest.approx([29])
    plain = 3 - 0.1 * 0.1 / math.sqrt(0.001)
    assert after_steps("Lamb", [3.0], [7.0], adam=True, **options) == pytest.approx([plain])


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("warmup_constant", [0, 1, 1, 1]),
        ("warmup_linear", [0, 1, 2 / 3, 1 / 3]),
        ("warmup_cosine", [0, 0.853553, 0.5, 0.146447]),
        ("warmup_poly", [0, 0.866025, 0.707107, 0.5]),
    ],
)
def test_bert_adam_follows_its_schedule(schedule, shares):
    # Without memory or decay, each step is exactly the learning rate.
    options = {"b1": 0, "b2": 0, "e": 0, "weight_decay": 0, "warmup": 0.25, "t_total": 4}
    moved = after_steps("BertAdam", [0.0], [-9.0], 4, lr=1, schedule=schedule, **options)
    assert moved == pytest.approx([sum(shares)])


def test_bert_adam_clips_and_decays():
    moved = after_steps("BertAdam", [2.0], [9.0], lr=1, b1=0, b2=0, e=1, weight_decay=0.1)
    assert moved == pytest.approx([2 - (1 / (1 + 1) + 0.1 * 2)])


def test_adamp_is_adamw_unless_the_gradient_is_orthogonal():
    options = {"lr": 0.1, "weight_decay": 0.5}
    assert after_steps("AdamP", [[3.0, 4]], [[1.0, 2]], 3, **options) == pytest.approx(
        after_steps("AdamW", [[3.0, 4]], [[1.0, 2]], 3, **options)
    )
    x, y = after_steps("AdamP", [[3.0, 4]], [[4.0, -3]], **options)
    assert 3 * x + 4 * y == pytest.approx(25 * (1 - 0.1 * 0.5 * 0.1))  # only the decay is radial
    assert 4 * x - 3 * y == pytest.approx(-0.7, rel=1e-5)


def test_rmsprop_tf_starts_at_one_with_eps_under_the_root():
    options = {"lr": 0.5, "alpha": 0.75, "eps": 1.0}
    assert after_steps("RMSpropTF", [0.0], [3.0], **options) == pytest.approx([-0.5 * 3 / 2])
    second = 0.5 * 3 / math.sqrt(0.75 * 3 + 0.25 * 9 + 1)
    with_momentum = after_steps("RMSpropTF", [0.0], [3.0], 2, momentum=0.5, **options)
    assert with_momentum == pytest.approx([-0.75 - (0.5 * 0.75 + second)])


@pytest.mark.parametrize(("name", "options"), STANDARD + OTHERS)
def test_resumes_from_a_checkpoint(name, options):
    first = fused(name, weights(), **options)
    train(first, 3)
    file = io.BytesIO()
    torch.save(first.state_dict(), file)
    file.seek(0)
    second = fused(name, copy.deepcopy(first.param_groups[0]["params"]), **options)
    second.load_state_dict(torch.load(file, map_location="cpu"))
    assert_close(train(second, 3), train(first, 3), rtol=0, atol=0)


@pytest.mark.parametrize(("name", "options"), STANDARD + OTHERS)
def test_grad_scaler_unscales_and_skips(name, options):
    parameters, scaler = weights(), torch.npu.amp.GradScaler()
    optimizer = fused(name, parameters, **options)
    for factor in (1, torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(sum((p.sin() * p).sum() for p in parameters) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_close(
        [p.detach().cpu() for p in parameters], train(fused(name, weights(), **options), 2)
    )


def test_clipping_does_not_overflow_half_precision():
    parameter = torch.zeros(4, dtype=torch.half, device="npu", requires_grad=True)
    parameter.grad = torch.full_like(parameter, 6e4)
    assert optim.NpuFusedSGD([parameter], lr=1).clip_grad_norm_fused_(1200).item() == 12e4
    assert parameter.grad.tolist() == [600] * 4


def test_combined_tensors_are_live_views():
    optimizer = optim.NpuFusedAdam(parameters := weights())
    train(optimizer, 1)
    flat, half, _ = optimizer.get_combined_params()
    assert half is None
    assert torch.equal(torch.cat([p.flatten() for p in train(optimizer, 1)]), flat.cpu())
    assert optimizer.get_combined_params()[0].data_ptr() == flat.data_ptr()
    optimizer.get_combined_grads()[0].fill_(7)
    assert parameters[1].grad.tolist() == [7] * 3


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Lamb", {"lr": -1}, "lr must not be negative, but got -1"),
        ("AdamP", {"betas": (0.9, 1)}, r"betas must be in \[0, 1\)"),
        ("BertAdam", {"lr": 1, "schedule": "linear"}, "warmup_linear.*got 'linear'"),
    ],
)
def test_wrong_settings(name, options, message):
    with pytest.raises(ValueError, match=message):
        fused(name, weights(), **options)
