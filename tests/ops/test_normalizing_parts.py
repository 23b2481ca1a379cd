import pytest
import torch
import torch.nn.functional as F

import torch_npu
from tests.ops.quantized import call, nearly_equal
from tests.support import move


def test_statistics_gathered_from_ranks():
    parts = torch.randn(2, 3, 5), torch.randn(4, 3, 5)
    sums, squares = (torch.stack([(x**power).sum((0, 2)) for x in parts]) for power in (1, 2))
    running = torch.ones(2, 3).npu()
    terms = move((parts[0], sums, squares), "npu")
    actual = torch_npu.batch_norm_gather_stats_update(
        *terms, *running, 0.25, 0.1, torch.tensor([10, 20]).npu()
    )
    variance, mean = torch.var_mean(torch.cat(parts), (0, 2), correction=0)
    torch.testing.assert_close(move(actual, "cpu"), (mean, (variance + 0.1).rsqrt()))
    torch.testing.assert_close(running.cpu(), 0.75 + 0.25 * torch.stack([mean, variance]))


@pytest.mark.parametrize(("normalize_type", "dims"), [(0, 1), (1, (0, 1))])
def test_padding_plays_no_part_in_the_statistics(normalize_type, dims):
    x, lengths = torch.randn(2, 3, 6), [6, 4]
    actual = call("npu_normalize_batch", x, torch.tensor(lengths).int(), normalize_type)
    for got, features, length in zip(actual, x, lengths, strict=True):
        std, mean = torch.std_mean(features[:, :length], dims, keepdim=True)
        torch.testing.assert_close(got, (features - mean) / (std + 1e-5))


@pytest.mark.parametrize("suffix", ["", "_functional"])
def test_qkv_is_normalized_rotated_and_cached(suffix):
    qkv, gammas, angles = torch.randn(3, 6, 4), torch.randn(2, 4), torch.rand(3, 2)
    scales, offsets = torch.rand(2, 2, 4) / 10 + 0.1, torch.randn(2, 2, 4)
    tables = angles.cos().repeat(1, 2), angles.sin().repeat(1, 2)
    written = [torch.empty(3, 8).npu(), *(torch.zeros(2, 2, 3, 4).char().npu() for _ in "kv")]
    options = {"k_scale": scales[0], "v_scale": scales[1], "k_offset": offsets[0]}
    options |= {"v_offset": offsets[1], "epsilon": 0.5}
    inputs = move((qkv.flatten(1), *gammas, *tables, torch.tensor([4, -1, 0])), "npu")
    results = getattr(torch_npu, f"npu_qkv_rms_norm_rope_cache{suffix}")(
        *inputs, *written, [1, 3, 6, 4], [2, 2, 2], **move(options, "npu")
    )
    q_out, *caches = move(results[3:] or written, "cpu")

    expected = list(qkv.chunk(3, 1))
    for i, gamma in enumerate(gammas):
        pairs = torch.complex(*F.rms_norm(expected[i], [4], gamma, 0.5).chunk(2, -1))
        expected[i] = torch.view_as_real(pairs * torch.exp(1j * angles[:, None])).mT.flatten(2)
    torch.testing.assert_close(move(results[:3], "cpu"), [heads.flatten(1) for heads in expected])
    torch.testing.assert_close(q_out, expected[0].flatten(1))
    for cache, heads, scale, offset in zip(caches, expected[1:], scales, offsets, strict=True):
        exact = torch.zeros(6, 2, 4)
        exact[[4, 0]] = (heads / scale + offset)[[0, 2]]
        assert nearly_equal(cache.transpose(1, 2).flatten(0, 1), exact)
