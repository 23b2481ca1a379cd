import copy
import io

import pytest
import torch

import torch_npu
from torch_npu import Format, get_npu_format, get_storage_size, npu_format_cast


@pytest.fixture(autouse=True)
def _internal_formats(monkeypatch):
    monkeypatch.setattr(torch.npu.config, "allow_internal_format", True)


def randn(*shape):
    return torch.randn(shape, device="npu")


def test_new_tensors_go_by_rank_and_views_by_their_storage():
    assert [get_npu_format(randn(*[1] * rank) + 1) for rank in range(7)] == [2, 2, 2, 2, 0, 30, 2]
    assert get_npu_format(randn(1, 2, 3, 4).view(-1)) == Format.NCHW


def test_a_cast_between_base_formats_returns_its_input():
    x = randn(1, 2, 3, 4)
    assert npu_format_cast(x, Format.NHWC) is x
    assert get_npu_format(x) == Format.NHWC
    assert get_npu_format(x.clone()) == Format.NCHW


@pytest.mark.parametrize(
    ("wanted", "shape", "dtype", "stored"),
    [
        (Format.NC1HWC0, (2, 17, 3, 5), torch.float16, (2, 2, 3, 5, 16)),
        (Format.NC1HWC0, (10, 4), torch.float32, (1, 1, 4, 1, 16)),
        (Format.FRACTAL_Z, (17, 3, 2, 5), torch.float16, (10, 2, 16, 16)),
        (Format.FRACTAL_NZ, (3, 17, 33), torch.float32, (3, 3, 2, 16, 16)),
        (Format.FRACTAL_NZ, (17, 33), torch.int8, (2, 2, 16, 32)),
        (Format.FRACTAL_NZ_C0_4, (3, 5), torch.float32, (2, 1, 16, 4)),
        (Format.NDHWC, (1, 2, 3, 4, 5), torch.float16, (1, 3, 4, 5, 2)),
        (Format.NDC1HWC0, (2, 17, 3, 4, 5), torch.float16, (2, 3, 2, 4, 5, 16)),
        (Format.FRACTAL_Z_3D, (2, 17, 3, 4, 5), torch.float16, (120, 1, 16, 16)),
    ],
)
def test_internal_formats_copy_and_are_padded(wanted, shape, dtype, stored):
    x = randn(*shape).to(dtype)
    cast = npu_format_cast(x, wanted)
    assert get_npu_format(cast) == wanted != get_npu_format(x)
    assert torch.equal(cast, x)
    assert get_storage_size(cast) == get_storage_size(cast[0]) == torch.Size(stored).numel()
    assert get_storage_size(x[0]) == x.numel()


def reload(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("duplicate", [torch.clone, torch.empty_like, copy.deepcopy, reload])
def test_copies_keep_an_internal_format(duplicate):
    result = duplicate(npu_format_cast(randn(3, 5), Format.FRACTAL_NZ))
    assert (get_npu_format(result), get_storage_size(result)) == (Format.FRACTAL_NZ, 256)
    assert get_npu_format(duplicate(randn(1, 2, 3, 4))) == Format.NCHW


def test_the_rank_settles_the_format():
    assert get_npu_format(npu_format_cast(randn(5), Format.FRACTAL_NZ)) == Format.ND
    tiled = npu_format_cast(randn(1, 2, 3, 4), Format.NC1HWC0)
    assert get_npu_format(npu_format_cast(tiled, Format.ND)) == Format.NCHW
    with pytest.raises(RuntimeError, match="5 dimensions"):
        npu_format_cast(randn(2, 3), Format.NDC1HWC0)
    with pytest.raises(RuntimeError, match="acl_format must be one of"):
        npu_format_cast(randn(2, 3), 7)


@pytest.mark.filterwarnings("ignore:Cannot create a tensor with an internal format")
def test_without_internal_formats_a_cast_gives_the_base():
    torch.npu.config.allow_internal_format = False
    assert get_npu_format(npu_format_cast(randn(2, 3), Format.FRACTAL_NZ)) == Format.ND


def test_the_950_casts_to_nz_without_the_switch(configure):
    torch.npu.config.allow_internal_format = False
    configure(TORCH_NPU_SOC="950DT_9582")
    assert get_npu_format(reload(npu_format_cast(randn(2, 3), 29))) == Format.FRACTAL_NZ


def test_the_other_overloads():
    tiled = torch_npu.empty_with_format([2, 3], device="npu", acl_format=29)
    x = randn(2, 3)
    assert get_npu_format(npu_format_cast(x, tiled, customize_dtype=5)) == Format.FRACTAL_NZ
    assert torch_npu.npu_format_cast_(tiled, x) is tiled
    assert torch.equal(tiled, x) and get_npu_format(tiled) == Format.FRACTAL_NZ
    assert torch_npu.npu_format_cast_(x, Format.FRACTAL_Z) is x
    assert get_npu_format(x) == Format.FRACTAL_Z


def test_copy_memory_ignores_shapes_but_not_sizes():
    source = torch.arange(7.0, device="npu")
    assert torch_npu.copy_memory_(randn(2, 3), source).tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(RuntimeError, match="at least"):
        torch_npu.copy_memory_(randn(8), source)
