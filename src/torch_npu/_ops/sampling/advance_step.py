"""The bookkeeping between two decoding steps over a paged cache."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_counts,
    check_in_range,
    check_indices,
    check_shape,
    check_values,
    fail,
)


@operator(
    "npu_advance_step_flashattn(Tensor(a!) input_tokens, Tensor sampled_token_ids,"
    " Tensor(b!) input_positions, Tensor(c!) seq_lens, Tensor(d!) slot_mapping,"
    " Tensor block_tables, int num_seqs, int num_queries, int block_size, *,"
    " Tensor? spec_token=None, Tensor? accepted_num=None) -> ()"
)
def npu_advance_step_flashattn(
    input_tokens: Tensor,
    sampled_token_ids: Tensor,
    input_positions: Tensor,
    seq_lens: Tensor,
    slot_mapping: Tensor,
    block_tables: Tensor,
    num_seqs: int,
    num_queries: int,
    block_size: int,
    spec_token: Tensor | None,
    accepted_num: Tensor | None,
) -> None:
    """Move tokens, positions, lengths and cache slots on to the next step, in place.

    Each of the first `num_queries` sequences takes its sampled token and grows by one. Sequence i
    at position p gets slot (block_tables[0, p // block_size] + i * table_width) * block_size
    + p % block_size. The other sequences are padding: token 0, position 0 and slot -1.

    With `spec_token`, a sequence has one entry for its last sampled token that is not -1 and one
    for each speculated token. Positions advance by `accepted_num` + 1, and slots come from each
    sequence's own row of `block_tables`.
    """
    check_counts(block_size=block_size, positive=True)
    if not 0 < num_queries <= num_seqs:
        fail(f"num_queries must be in [1, {num_seqs}], but got {num_queries}")
    if (spec_token is None) != (accepted_num is None):
        fail("spec_token and accepted_num must be given together")
    entries = 1
    if spec_token is not None and accepted_num is not None:
        check_choice("num_queries", num_queries, [num_seqs])
        check_shape("spec_token", spec_token, (num_seqs, *spec_token.shape[-1:]))
        check_shape("accepted_num", accepted_num, (num_seqs,))
        entries += spec_token.shape[1]
    check_indices(
        (num_seqs * entries,),
        input_tokens=input_tokens,
        input_positions=input_positions,
        seq_lens=seq_lens,
        slot_mapping=slot_mapping,
    )
    check_indices((num_queries, entries), sampled_token_ids=sampled_token_ids)
    check_indices((num_seqs, *block_tables.shape[-1:]), block_tables=block_tables)

    width = block_tables.shape[1]
    if spec_token is not None and accepted_num is not None:
        positions = input_positions.reshape(num_seqs, -1) + accepted_num[:, None] + 1
        check_in_range("the next input_positions", positions, 0, width * block_size)
        blocks = block_tables.gather(1, positions.long() // block_size)
        last = (sampled_token_ids >= 0).cumprod(1).sum(1, keepdim=True) - 1
        check_values(last >= 0, "each row of sampled_token_ids must start with a token")
        input_tokens.copy_(torch.cat([sampled_token_ids.gather(1, last), spec_token], 1).flatten())
        input_positions.copy_(positions.flatten())
        seq_lens.copy_(positions.flatten() + 1)
        slot_mapping.copy_((blocks * block_size + positions % block_size).flatten())
        return
    positions = seq_lens[:num_queries].clone()
    check_in_range("seq_lens", positions, 0, width * block_size)
    blocks = block_tables[0, positions // block_size] + width * torch.arange(
        num_queries, device=positions.device
    )
    padding = (0, num_seqs - num_queries)
    input_tokens.copy_(F.pad(sampled_token_ids[:, 0], padding))
    input_positions.copy_(F.pad(positions, padding))
    seq_lens[:num_queries] += 1
    slot_mapping.copy_(F.pad(blocks * block_size + positions % block_size, padding, value=-1))


@npu_advance_step_flashattn.samples
def _(make: Make) -> Samples:
    def ids(*shape: int) -> Tensor:
        return make.integers(*shape, high=4, dtype=torch.int64)

    yield Sample(ids(3), ids(2, 1), ids(3), ids(3), ids(3), ids(3, 4), 3, 2, 2)
    speculation = {"spec_token": ids(2, 2), "accepted_num": ids(2)}
    yield Sample(ids(6), ids(2, 3), ids(6), ids(6), ids(6), ids(2, 4), 2, 2, 2, **speculation)
