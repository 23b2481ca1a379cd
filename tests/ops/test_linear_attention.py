import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.support import move


def ints(*values):
    return torch.tensor(values, dtype=torch.int32).npu()


def delta_rule(state, q, k, v, beta, decay):
    """The paper's form: S = S diag(decay) (I - beta k k') + beta v k'. One state for each token."""
    outputs, states = [], []
    for t in range(len(q)):
        key, strength = k[t][:, None], beta[t][:, None, None]
        keep = torch.eye(k.shape[-1]) - strength * key.mT @ key
        state = state * decay[t][:, None] @ keep + strength * v[t][..., None] @ key
        outputs.append((state @ q[t][..., None]).squeeze(-1))
        states.append(state)
    return torch.stack(outputs), torch.stack(states)


def tokens(count):
    q, k = F.normalize(torch.randn(2, count, 2, 4), dim=-1)
    return q, k, torch.randn(count, 4, 3), torch.rand(count, 4), -torch.rand(count, 4)


@pytest.mark.parametrize("gate", [-0.5, -1e4, -1e9, -torch.inf])
def test_chunks_give_what_single_steps_do(gate):
    (q, k, v, beta, g), initial = tokens(75), torch.randn(2, 4, 3, 4)
    g[[0, 9, 30, 68], :3] = gate
    settings = move({"beta": beta, "g": g, "initial_state": initial, "scale": 0.5}, "npu")
    args = move((q, k, v), "npu")
    out, last = torch_npu.npu_chunk_gated_delta_rule(
        *args, actual_seq_lengths=ints(5, 70), **settings
    )
    inputs = q.repeat_interleave(2, 1) / 2, k.repeat_interleave(2, 1), v, beta, g.exp()[..., None]
    for sequence, span in enumerate([slice(5), slice(5, 75)]):
        outputs, states = delta_rule(initial[sequence], *(x[span] for x in inputs))
        assert_close(move((out[span], last[sequence]), "cpu"), (outputs, states[-1]))
    with pytest.raises(RuntimeError, match="add up to 75"):
        torch_npu.npu_chunk_gated_delta_rule(*args, actual_seq_lengths=ints(5, 71), **settings)


def test_decoding_starts_from_the_accepted_token_and_keeps_every_state():
    (q, k, v, beta, g), gk, cache = tokens(5), -torch.rand(5, 4, 4), torch.randn(6, 4, 3, 4)
    slots = [4, 0, 5, 1, 2]
    settings = move({"beta": beta, "g": g, "gk": gk, "scale": 0.5}, "npu")
    settings |= {"actual_seq_lengths": ints(2, 3), "num_accepted_tokens": ints(2, 1)}
    args = move((q, k, v, cache), "npu")
    copied = torch_npu.npu_recurrent_gated_delta_rule_functional(
        *args, ssm_state_indices=ints(*slots), **settings
    )
    with pytest.raises(RuntimeError, match="ssm_state_indices must hold"):
        torch_npu.npu_recurrent_gated_delta_rule(
            *args, ssm_state_indices=ints(*slots) + 1, **settings
        )
    out = torch_npu.npu_recurrent_gated_delta_rule(
        *args, ssm_state_indices=ints(*slots), **settings
    )
    assert_close(copied, (out, args[3]))
    inputs = (
        q.repeat_interleave(2, 1) / 2,
        k.repeat_interleave(2, 1),
        v,
        beta,
        (g[..., None] + gk).exp(),
    )
    for start, span in [(0, slice(2)), (5, slice(2, 5))]:
        expected = delta_rule(cache[start], *(x[span] for x in inputs))
        assert_close(move((out[span], args[3][slots[span]]), "cpu"), expected)


def causal_conv(x, weight):
    """Of (tokens, channels), after zeros."""
    return F.conv1d(F.pad(x.mT, (len(weight) - 1, 0)), weight.T[:, None], groups=x.shape[-1]).mT


def test_masked_convolution_and_its_gradients_match_conv1d():
    x, weight = (
        torch.randn(shape, device="npu", requires_grad=True) for shape in [(5, 2, 4), (3, 4)]
    )
    mask, grad = torch.rand(2, 5).npu() > 0.3, torch.randn_like(x)
    expected = (causal_conv(x.transpose(0, 1), weight) * mask[..., None]).transpose(0, 1)
    assert_close(torch_npu.npu_masked_causal_conv1d(x, weight, mask=mask), expected)
    assert_close(
        torch_npu.npu_masked_causal_conv1d_backward(grad, x, weight, mask=mask),
        torch.autograd.grad(expected, (x, weight), grad),
    )


def test_prefill_then_speculation_is_one_convolution():
    x, weight, cache = move((torch.randn(8, 4), torch.randn(3, 4), torch.randn(2, 3, 4)), "npu")
    expected, unused = causal_conv(x, weight), cache[0].clone()

    def step(new, **settings):
        """The second sequence is padding."""
        bounds, lines = ints(0, len(new), len(new) + 1), ints(1, -1)
        y = torch_npu.npu_fused_causal_conv1d(
            torch.cat([new, x[:1]]),
            weight,
            cache,
            query_start_loc=bounds,
            cache_indices=lines,
            **settings,
        )
        return y[:-1]

    assert_close(step(x[:4], num_computed_tokens=ints(0, 0)), expected[:4])
    guess = torch.stack([x[4], x[0]])
    assert_close(step(guess)[0], expected[4])
    assert_close(step(x[5:7], num_accepted_tokens=ints(1, 1)), expected[5:7])
    assert_close(
        step(x[7:], num_accepted_tokens=ints(2, 1), residual_connection=1), expected[7:] + x[7:]
    )
    assert_close(cache[0], unused)
    with pytest.raises(RuntimeError, match="num_accepted_tokens must hold"):
        step(x[:1], num_accepted_tokens=ints(3, 1))


def test_prefix_caching_saves_the_end_of_every_block():
    x, weight, cache = move((torch.randn(10, 4), torch.randn(3, 4), torch.zeros(3, 2, 4)), "npu")
    y = torch_npu.npu_fused_causal_conv1d(
        x[None],
        weight,
        cache,
        cache_indices=ints(2, 0, 1)[None],
        num_computed_tokens=ints(0),
        block_idx_first_scheduled_token=ints(0),
        block_idx_last_scheduled_token=ints(2),
        initial_state_idx=ints(0),
        block_size=4,
        conv_mode="pangu",
    )
    assert_close(y[0], F.pad(causal_conv(x, weight)[2:], (0, 0, 2, 0)))
    assert_close(cache, torch.stack([x[6:8], x[8:], x[2:4]]))
