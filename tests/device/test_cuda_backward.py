import pytest
import torch

from torch_npu._patches import PATCHES

EXPLANATION = "does not support a backward pass through cuda tensors.*TORCH_NPU_BACKING=off"


@pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")
def test_on_a_gpu():
    with pytest.raises(RuntimeError, match=EXPLANATION):
        (torch.ones(2, device="cuda", requires_grad=True) * 2).sum().backward()


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        ("opt_ready_stream && opt_parent_stream INTERNAL ASSERT FAILED", EXPLANATION),
        ("some other fault", "^some other fault$"),
    ],
)
def test_only_the_engines_assert_is_explained(monkeypatch, raised, seen):
    monkeypatch.setattr(torch.autograd, "_engine_run_backward", torch.autograd._engine_run_backward)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    (patch,) = [entry for entry in PATCHES if entry.target.endswith(":_engine_run_backward")]
    patch.install(torch.autograd)
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(2 * x, x) == (2,)

    def fail(_):
        raise RuntimeError(raised)

    x.register_hook(fail)
    with pytest.raises(RuntimeError, match=seen):
        (2 * x).backward()
