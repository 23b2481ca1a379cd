import pytest
import torch
from torch.testing import assert_close

from _torch_npu_entry import stand_in_variables
from tests.support import run_python
from torch_npu._stand_ins.mindspeed import extension

BUILDER = """
class MindSpeedOpBuilder:
    def __init__(self, name, source):
        self.name, self.sources = name, lambda: [source]

    def load(self):
        return "compiled"
"""


@pytest.mark.parametrize(("mode", "turned"), [(0, [-3, -4, 1, 2]), (1, [-2, 1, -4, 3])])
def test_the_rotary_modes(mode, turned):
    rotate = extension("npu_rotary_position_embedding").npu_rotary_position_embedding
    x = torch.arange(1.0, 5, device="npu").view(1, 1, 1, 4)
    found = rotate(x, torch.zeros_like(x), torch.ones_like(x), mode)
    assert found.flatten().tolist() == turned
    with pytest.raises(ValueError, match="mode 0 or 1, but got 2"):
        rotate(x, x, x, 2)


def test_a_weights_gradient_is_not_rounded_before_it_is_added():
    torch.manual_seed(0)
    grad, inputs = torch.randn(9, 3).bfloat16(), torch.randn(9, 5).bfloat16()
    total = torch.ones(3, 5, device="npu")
    extension("npu_matmul_add_fp32").npu_matmul_add_fp32(grad.npu(), inputs.npu(), total)
    assert_close(total.cpu(), (1 + grad.double().T @ inputs.double()).float())


def test_another_extension_is_refused_by_name():
    with pytest.raises(AttributeError, match=r"grouped_matmul\.npu_gmm needs CANN.*stand-in"):
        extension("grouped_matmul").npu_gmm()


@pytest.mark.parametrize("asked", [True, False])
def test_only_what_needs_cann_is_replaced_and_only_if_asked(asked, tmp_path, monkeypatch):
    (folder := tmp_path / "mindspeed/op_builder").mkdir(parents=True)
    (folder / "builder.py").write_text(BUILDER)
    monkeypatch.chdir(tmp_path)
    code = """
        import torch_npu
        from mindspeed.op_builder.builder import MindSpeedOpBuilder
        for folder in ("cann", "atb", "algorithm"):
            print(MindSpeedOpBuilder("any", f"ops/csrc/{folder}/any.cpp").load() != "compiled")
    """
    done = run_python(code, **(stand_in_variables() if asked else {}))
    assert done.stdout.split() == [str(asked), str(asked), "False"]
