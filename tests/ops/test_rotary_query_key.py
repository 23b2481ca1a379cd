import pytest
import torch
from torch.testing import assert_close

import torch_npu
from tests.support import move


def turned(x, angles, interleaved=False):
    """Rotation as a product of complex numbers."""
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    z = torch.complex(a, b) * torch.exp(1j * angles)
    return torch.view_as_real(z).flatten(-2) if interleaved else torch.cat([z.real, z.imag], -1)


def tables(angles):
    return angles.cos().tile(2).npu(), angles.sin().tile(2).npu()


def test_query_and_key_turn_in_place():
    query, key, angles = torch.randn(1, 3, 2, 8), torch.randn(1, 3, 1, 8), torch.randn(1, 3, 1, 4)
    inputs = move((query, key), "npu")
    results = torch_npu.npu_apply_rotary_pos_emb(*inputs, *tables(angles))
    assert results[0] is inputs[0]
    assert_close(move(inputs, "cpu"), (turned(query, angles), turned(key, angles)))


def test_quarter_mode_turns_each_half():
    x = torch.tensor([[[1.0, 2, 3, 4, 5]]]).npu()
    sin = torch.ones(1, 1, 4).npu()
    torch_npu.npu_apply_rotary_pos_emb(x, x.clone(), sin * 0, sin, "TND", "quarter")
    assert x.flatten().tolist() == [-2, 1, -4, 3, 5]


def test_interleave_rope_separates_the_pairs():
    x, angles = torch.randn(1, 2, 3, 8), torch.randn(1, 1, 3, 4)
    got = torch_npu.npu_interleave_rope(x.npu(), *tables(angles)).cpu()
    assert_close(got[..., [0, 4, 1, 5, 2, 6, 3, 7]], turned(x, angles, interleaved=True))


@pytest.mark.parametrize("mode", ["half", "interleave"])
@pytest.mark.parametrize(
    ("cache_mode", "rows"), [("default", [0, 0, 0, 1, 2]), ("interleave", [0, 1, 2, 0, 0])]
)
def test_mrope_takes_each_frequency_from_its_section(mode, cache_mode, rows):
    frequencies, positions, x = torch.rand(5), torch.randint(9, (3, 4)), torch.randn(4, 2, 12)
    angles = torch.arange(9)[:, None] * frequencies
    args = move(
        (positions, x.flatten(1), x[:, 0], torch.cat([angles.cos(), angles.sin()], 1)), "npu"
    )
    settings = {"mrope_section": [3, 1, 1], "rotary_mode": mode, "cache_mode": cache_mode}
    rotated = turned(x[..., :10], (positions[rows].T * frequencies)[:, None], mode == "interleave")
    expected = torch.cat([rotated, x[..., 10:]], -1)
    assert_close(
        move(torch_npu.npu_mrope(*args, 12, **settings), "cpu"),
        (expected.flatten(1), expected[:, 0]),
    )
    with pytest.raises(RuntimeError, match="positions must hold"):
        torch_npu.npu_mrope(args[0] + 9, *args[1:], 12, **settings)
