import math

import pytest
import torch
from torch.testing import assert_close

import torch_npu

CHANCES = torch.tensor([[0.1, 0.4, 0.2, 0.3]])


def npu(values, dtype=None):
    return None if values is None else torch.tensor(values, dtype=dtype).npu()


@pytest.mark.parametrize(
    ("p", "k", "kept"),
    [
        (None, [3], [1, 2, 3]),
        ([0.65], None, [1, 3]),
        ([0.75], None, [1, 2, 3]),
        ([0.75], [3], [1, 3]),
        ([0.0], [4], [1]),
        ([1.0], [4], [0, 1, 2, 3]),
    ],
)
def test_top_k_top_p(p, k, kept):
    expected = torch.full((1, 4), -math.inf)
    expected[:, kept] = CHANCES.log()[:, kept]
    assert_close(torch_npu.npu_top_k_top_p(CHANCES.log().npu(), npu(p), npu(k)).cpu(), expected)
    _, filtered = torch_npu.npu_top_k_top_p_sample(
        CHANCES.log().npu(), npu(k or [0]), npu(p or [1.0]), is_need_logits=True
    )
    assert_close(filtered.cpu(), expected)


def test_top_k_keeps_ties_and_refuses_a_k_outside_the_row():
    logits = npu([[1.0, 2, 2]])
    assert torch_npu.npu_top_k_top_p(logits, k=npu([1])).tolist() == [[-math.inf, 2, 2]]
    for k in (0, 4):
        with pytest.raises(RuntimeError, match=r"k must hold values in \[1, 4\)"):
            torch_npu.npu_top_k_top_p(logits, k=npu([k]))


@pytest.mark.parametrize(("k", "token"), [(3, 3), (0, 1)])
def test_noise_columns_follow_the_tokens_that_are_left(k, token):
    q = npu([[1, 0.01, 1, 1]])
    assert (
        torch_npu.npu_top_k_top_p_sample(CHANCES.log().npu(), npu([k]), npu([1.0]), q)[0] == token
    )


def test_multinomial_draws_from_what_min_p_leaves():
    rows = 4000
    tokens, _ = torch_npu.npu_top_k_top_p_sample(
        CHANCES.expand(rows, 4).npu(),
        npu([0] * rows),
        npu([1.0] * rows),
        min_ps=npu([0.6] * rows),
        input_is_logits=False,
        post_sample="multiNomial",
    )
    assert_close(
        tokens.cpu().bincount() / rows, torch.tensor([0, 4 / 7, 0, 3 / 7]), atol=0.03, rtol=0
    )


def test_exponential_has_the_mean_of_its_rate():
    x = torch.empty(10000, device="npu")
    assert torch_npu.npu_sim_exponential_(x, 4.0).mean().item() == pytest.approx(0.25, rel=0.05)
    with pytest.raises(RuntimeError, match="lambd > 0"):
        torch_npu.npu_sim_exponential_(x, 0.0)


def test_advance_step_pads_the_idle_sequences():
    tokens, positions, lengths, slots = npu([1, 1]), npu([4, 4]), npu([5, 5]), npu([0, 0])
    args = tokens, npu([[9]]), positions, lengths, slots, npu([[3, 7], [0, 0]]), 2, 1
    torch_npu.npu_advance_step_flashattn(*args, 4)
    assert [t.tolist() for t in (tokens, positions, lengths, slots)] == [
        [9, 0],
        [5, 0],
        [6, 5],
        [29, -1],
    ]
    with pytest.raises(RuntimeError, match="seq_lens must hold"):
        torch_npu.npu_advance_step_flashattn(*args, 3)


def test_advance_step_with_speculation():
    tokens, positions, lengths, slots = npu([0, 0]), npu([2, 3]), npu([3, 4]), npu([0, 0])
    torch_npu.npu_advance_step_flashattn(
        tokens,
        npu([[9, -1]]),
        positions,
        lengths,
        slots,
        npu([[3, 7]]),
        1,
        1,
        4,
        spec_token=npu([[8]]),
        accepted_num=npu([0]),
    )
    assert [t.tolist() for t in (tokens, positions, lengths, slots)] == [
        [9, 8],
        [3, 4],
        [4, 5],
        [15, 28],
    ]
