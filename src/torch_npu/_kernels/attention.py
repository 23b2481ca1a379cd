"""The one problem that every attention operator is translated into.

Kernels for it are declared under the names `FORWARD` and `BACKWARD`, so one kernel speeds up all
of those operators. `_ops/attention/_core.py` holds its reference.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torch_npu._kernels.dropout import Dropout

FORWARD = "attention"
BACKWARD = "attention_backward"

#: Further than any two positions are apart.
FAR = 2**40


class Span(NamedTuple):
    """One sequence. Its query i sees its key j where low <= j - i <= high, or where j < prefix."""

    batch: int
    query_start: int
    query_length: int
    key_start: int
    key_length: int
    low: int = -FAR
    high: int = FAR
    prefix: int = 0
    #: Where the sequence's first query and first key are in `mask` and `bias`.
    mask_row: int = 0
    mask_column: int = 0


class Attention(NamedTuple):
    """softmax(scale * query @ key.T + bias_scale * bias) @ value, for each span and head.

    Tensors may have any strides. Consecutive query heads share a key head. Spans do not overlap,
    and a query that is in none, or that sees no key, gives zeros.
    """

    query: Tensor  #: [batch, queries, heads, size]
    key: Tensor  #: [batch, keys, key heads, size], or [blocks, block size, ...] with a block table
    value: Tensor  #: like `key`, but for its last size
    spans: Sequence[Span]
    scale: float
    #: [spans, blocks]: which blocks hold each span's keys. Only entries in use are valid.
    block_table: Tensor | None = None
    #: Further channels of `query` and `key`, which latent attention keeps in separate tensors.
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    #: [spans, heads, rows, columns], where sizes of 1 broadcast. Nonzero hides a key.
    mask: Tensor | None = None
    #: How many rows and columns of the scores each element of `mask` stands for.
    mask_block: tuple[int, int] = (1, 1)
    bias: Tensor | None = None  #: [spans, heads, rows, columns] too
    bias_scale: float = 1.0
    #: `bias` is only the last row of a matrix that is constant along its diagonals, as ALiBi's is.
    bias_by_distance: bool = False
    sink: Tensor | None = None  #: [heads]: one more score, whose value is zero
    #: Of the probabilities, whose positions count in [span][head][query][key] order.
    dropout: Dropout | None = None
    bias_is_constant: bool = False  #: backward need not find its gradient


class Attended(NamedTuple):
    """The result. A query that sees nothing has the lowest finite maximum and a sum of zero."""

    output: Tensor  #: [batch, queries, heads, value size], in the query's dtype
    maximum: Tensor  #: [batch, queries, heads]: the largest score
    total: Tensor  #: [batch, queries, heads]: the sum of exp(score - maximum)

    @property
    def logsumexp(self) -> Tensor:
        return self.maximum + self.total.log()


class Gradients(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None = None
