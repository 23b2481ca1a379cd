"""What importing does, each case in a process of its own."""

import importlib.metadata

import torch

from tests.support import printed, run_python


def test_importing_torch_starts_the_device_and_nothing_heavy():
    run_python("""
        import sys, torch
        assert not [name for name in sys.modules if name.startswith("torch_npu._chip.rules.")]
        assert torch.ones(2).npu().sum().item() == 2
        assert not {"torch._dynamo", "torch._inductor", "sympy", "triton"} & set(sys.modules)
    """)


def test_importing_torch_npu_first():
    done = run_python("import torch_npu, torch; assert torch.npu is torch_npu.npu")
    assert done.stderr == ""


def test_a_wrong_setting_is_a_warning_for_torch_and_an_error_for_torch_npu():
    code = (
        "import torch; print(torch.ones(2).sum().item(), hasattr(torch, 'npu')); import torch_npu"
    )
    done = run_python(code, check=False, TORCH_NPU_SOC="H100")
    assert done.stdout == "2.0 False\n"
    assert "UserWarning: torch_npu could not start" in done.stderr
    assert done.stderr.splitlines()[-1].startswith("ValueError: TORCH_NPU_SOC='H100'")


def test_without_a_core_the_import_works_and_a_use_gives_the_cause(tmp_path):
    code = """
        import pytest, torch, torch_npu
        from transformers.utils import is_torch_npu_available
        assert not torch.npu.is_available() and not is_torch_npu_available()
        assert str(torch.accelerator.current_accelerator()) != "npu"
        for use in (torch.ones(1).npu, torch.nn.ReLU().npu, torch.npu.current_stream):
            with pytest.raises(RuntimeError, match="no npu device: CXX names 'no-such-c'"):
                use()
    """
    done = run_python(code, CXX="no-such-c", XDG_CACHE_HOME=str(tmp_path))
    assert done.stderr.count("torch_npu could not start") == 1


def test_another_outside_device_keeps_its_place():
    code = """
        import torch
        torch.utils.rename_privateuse1_backend("other")
        import torch_npu
        assert torch.device("other").type == "other" and not torch_npu.npu.is_available()
    """
    assert "other has taken it" in run_python(code, TORCH_DEVICE_BACKEND_AUTOLOAD="0").stderr


def test_a_gpu_is_never_taken_over_unasked():
    code = """
        import torch
        torch.cuda.device_count = lambda: 1
        import torch_npu
        assert not hasattr(torch, "npu") and not hasattr(torch.Tensor, "npu")
        assert torch._C._get_privateuse1_backend_name() == "privateuseone"
        assert not torch_npu.npu.is_available()
    """
    done = run_python(code, TORCH_NPU_BACKING=None, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert done.stderr.count("Set TORCH_NPU_BACKING=cuda or cpu") == 1


def test_no_visible_devices_leaves_the_cpu_working():
    code = """
        import torch
        assert not torch.npu.is_available()
        torch.manual_seed(0)
        x = torch.ones(2, requires_grad=True)
        x.square().sum().backward()
        torch.optim.Adam([x]).step()
        from torch import distributed as dist
        dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(x.grad)
        assert dist.new_group(backend="cpu:gloo").name() == "gloo"
        print("trained")
        x.npu()
    """
    done = run_python(code, check=False, ASCEND_RT_VISIBLE_DEVICES="")
    assert printed(done) == ["trained"]
    assert "ASCEND_RT_VISIBLE_DEVICES must not be empty" in done.stderr


def test_libraries_find_upstreams_distribution_only_while_the_device_is_on():
    assert importlib.metadata.version("torch_npu") == torch.__version__.partition("+")[0]
    assert "torch_npu" not in {found.name for found in importlib.metadata.distributions()}
    code = "import torch_npu, importlib.metadata; importlib.metadata.version('torch-npu')"
    assert "PackageNotFoundError" in run_python(code, False, TORCH_NPU_BACKING="off").stderr


def test_a_first_use_of_an_operator_can_be_anywhere():
    run_python("""
        import gc
        import torch
        import torch_npu
        assert gc.isenabled() and "npu_swiglu" in dir(torch_npu)
        gate = torch.compile(lambda x: torch_npu.npu_swiglu(x), backend="eager", fullgraph=True)
        assert gate(torch.zeros(2).npu()).tolist() == [0]
        from torch_npu import npu_rms_norm
        assert "gamma" in npu_rms_norm.__doc__
    """)
