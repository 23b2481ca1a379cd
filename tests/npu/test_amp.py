import pytest
import torch
import torch.nn.functional as F

from tests.support import needs_torch, run_python


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="npu")


@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16], ids=str)
def test_each_policy(low):
    full, half = ones(2, 2), ones(2, 2, dtype=low)
    with torch.autocast("npu", dtype=low):
        lowered = [full @ full, F.linear(full, half, full[0]), torch.einsum("ij,jk", full, half)]
        raised = [half.exp(), half.sum(), half.softmax(0), F.layer_norm(half, [2]), half.norm()]
        assert [t.dtype for t in lowered] == [low] * 3
        assert [t.dtype for t in raised] == [torch.float32] * 5
        assert half.sum(dtype=low).dtype == low
        assert torch.dot(half[0], full[0]).dtype == torch.float32
        assert torch.dot(half[0], half[0]).dtype == low
        assert half.relu().dtype == low
        assert (full.cpu() @ full.cpu()).dtype == torch.float32
        assert full.long().sum().dtype == torch.int64


def test_gradients_keep_the_parameter_dtype():
    layer = torch.nn.Linear(3, 2).npu()
    with torch.npu.amp.autocast():
        assert torch.npu.is_autocast_enabled()
        assert torch.npu.get_autocast_dtype() == torch.float16
        loss = layer(ones(4, 3)).sum()
    loss.backward()
    assert not torch.npu.is_autocast_enabled()
    assert torch.equal(layer.weight.grad, 4 * ones(2, 3))


def test_binary_cross_entropy_is_refused():
    with torch.autocast("npu"), pytest.raises(RuntimeError, match="unsafe to autocast"):
        F.binary_cross_entropy(ones(2), ones(2))


def test_custom_functions():
    class Square(torch.autograd.Function):
        @staticmethod
        @torch.npu.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

    with torch.autocast("npu"):
        assert Square.apply(ones(2, 2, dtype=torch.float16)).dtype == torch.float32


def scaled_step(scaler, *factors):
    weights = [ones(1).requires_grad_() for _ in factors]
    optimizers = [torch.optim.SGD([weight], lr=0.5) for weight in weights]
    scaler.scale(sum(w * factor for w, factor in zip(weights, factors, strict=True))).backward()
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()
    return [weight.item() for weight in weights]


@pytest.mark.filterwarnings("error")
def test_the_scale_grows_and_an_overflow_skips_every_later_optimizer():
    scaler = torch.npu.amp.GradScaler(init_scale=8.0, growth_interval=1)
    assert scaled_step(scaler, 1.0, 2.0) == [0.5, 0.0]
    assert scaler.get_scale() == 16
    assert scaled_step(scaler, torch.inf, 2.0) == [1.0, 1.0]
    assert scaler.get_scale() == 8


def test_a_static_scale_stays_and_survives_a_checkpoint():
    scaler = torch.npu.amp.GradScaler()
    scaler.load_state_dict(torch.npu.amp.GradScaler(4.0, dynamic=False).state_dict())
    assert scaled_step(scaler, torch.inf) == [-torch.inf]
    assert scaler.get_scale() == 4


@pytest.mark.filterwarnings("ignore:.*a cast to float64")
def test_pytorchs_own_scaler():
    scaler = torch.amp.GradScaler("npu", init_scale=8.0)
    assert scaled_step(scaler, torch.nan, 2.0) == [1.0, 0.0]
    assert scaler.get_scale() == 4


def test_later_chips_have_no_flag():
    with pytest.raises(RuntimeError, match="npu_check_overflow"):
        torch.npu.get_npu_overflow_flag()
    assert torch.npu.utils.npu_check_overflow(ones(2) / 0)
    assert not torch.npu.utils.npu_check_overflow(ones(2))
    assert torch.ops.npu.npu_get_float_status(ones(8)).tolist() == [0] * 8
    with pytest.raises(RuntimeError, match="mode must be one of"):
        torch.ops.npu.npu_clear_float_status(ones(8), 2)


def test_the_flag_of_a_saturating_chip():
    code = """
        import torch, torch_npu

        large = torch.full((2,), 4e4, dtype=torch.float16, device="npu")
        torch.npu.clear_npu_overflow_flag()
        (large - large).masked_fill_(large > 0, -torch.inf)
        large.npu(1) * 2
        assert not torch.npu.get_npu_overflow_flag()
        large + large
        status = torch_npu.npu_alloc_float_status(large)
        torch_npu.npu_get_float_status(status)
        assert status.tolist() == [1] + [0] * 7
        assert torch.npu.utils.npu_check_overflow(0.0)
        assert not torch.npu.get_npu_overflow_flag()

        scaler, weight = torch.npu.amp.GradScaler(8.0), torch.ones(1).npu().requires_grad_()
        scaler.scale(weight).backward()
        large + large
        scaler.step(torch.optim.SGD([weight], lr=1))
        scaler.update()
        assert (weight.item(), scaler.get_scale()) == (1, 4)
    """
    run_python(code, TORCH_NPU_SOC="910A")


@needs_torch("2.12", "Dynamo cannot trace a subclass of autocast")
def test_autocast_and_queries_compile_without_a_graph_break():
    def product(x):
        with torch.npu.amp.autocast(torch.npu.is_available() and torch.npu.is_bf16_supported()):
            return x @ x

    compiled = torch.compile(product, backend="aot_eager", fullgraph=True)
    assert compiled(ones(2, 2)).dtype == torch.float16
    assert not torch.npu.is_autocast_enabled()
