import pytest
import torch

import torch_npu
from torch_npu._chip.options import options


@pytest.fixture(autouse=True)
def _own_options(monkeypatch):
    monkeypatch.setattr(options, "stored", {})
    for name in ("jit_compile", "allow_internal_format"):
        monkeypatch.setattr(options, name, False)


def test_options_are_read_back_however_they_were_typed():
    torch.npu.set_option({"ACL_OP_DEBUG_LEVEL": 2, "jitCompile": " Enable\n"})
    assert torch_npu._C._npu_getOption("ACL_OP_DEBUG_LEVEL") == b"2"
    assert torch_npu._C._npu_getOption("ACL_DEBUG_DIR") is None
    assert not torch.npu.is_jit_compile_false()
    torch.npu.set_compile_mode(jit_compile=False)
    assert torch.npu.is_jit_compile_false()


@pytest.mark.parametrize(
    ("bad", "error"), [({"ACL_AICORE_NUM": 33}, ValueError), ({"NO_SUCH": "1"}, RuntimeError)]
)
def test_one_bad_option_sets_none(bad, error):
    with pytest.raises(error, match=next(iter(bad))):
        torch.npu.set_option({"MM_BMM_ND_ENABLE": "disable", **bad})
    assert torch.npu.get_mm_bmm_format_nd()


def test_hf32_switches():
    assert (torch.npu.conv.allow_hf32, torch.npu.matmul.allow_hf32) == (True, False)
    with torch.npu.aclnn.flags(allow_hf32=False):
        assert not torch.npu.conv.allow_hf32 and not torch.npu.aclnn.allow_hf32
    assert torch.npu.aclnn.allow_hf32
    with pytest.raises(TypeError, match="allow_hf32 must be a bool"):
        torch.npu.matmul.allow_hf32 = "False"


@pytest.mark.parametrize("before", [True, False])
def test_a_switch_takes_back_what_was_read_from_it(before):
    torch.npu.config.allow_internal_format = before
    saved = torch_npu._C._npu_getOption("ALLOW_INTERNAL_FORMAT")
    torch.npu.config.allow_internal_format = not before
    torch.npu.config.allow_internal_format = saved
    assert torch.npu.config.allow_internal_format == before


def test_cube_math_type():
    assert torch.npu.matmul.cube_math_type is None
    torch.npu.matmul.cube_math_type = torch.npu.CubeMathType.USE_HF32
    assert torch.npu.matmul.cube_math_type is torch.npu.CubeMathType.USE_HF32


def test_a_streams_core_limits_outrank_its_devices():
    stream = torch.npu.Stream(1)
    torch.npu.set_device_limit(1, vector_num=24)
    torch.npu.set_stream_limit(stream, cube_num=3)
    assert torch.npu.get_stream_limit(stream) == {"cube_core_num": 3, "vector_core_num": 24}
    torch.npu.reset_stream_limit(stream)
    assert torch.npu.get_stream_limit(stream) == {"cube_core_num": 20, "vector_core_num": 24}
    with pytest.raises(ValueError, match="from 1 to 20"):
        torch.npu.set_device_limit(1, 21)
