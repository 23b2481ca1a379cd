"""Flash attention and paged decoding, for every attention operator."""

import itertools

import torch
from torch import Tensor

from torch_npu._kernels.attention import BACKWARD, FORWARD, Attended, Attention, Gradients
from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable

#: A whole number of vectors on every CPU.
ALIGNMENT = 16


def _is_row_major(tensor: Tensor) -> bool:
    return tensor.stride(-1) == 1 or tensor.shape[-1] == 1


def _has_rows(matrix: Tensor | None) -> bool:
    return matrix is None or (matrix.stride(-1) == 1 and matrix.shape[-1] > 1)


def _applies(problem: Attention) -> bool:
    caches = [t for t in (problem.key, problem.value, problem.key_rope) if t is not None]
    tensors = caches + [t for t in (problem.query_rope, problem.bias) if t is not None]
    return (
        vectorizable(problem.query, *tensors)
        and all(tensor.numel() for tensor in tensors)
        and (problem.dropout is None or problem.dropout.given is None)
        and not problem.bias_by_distance
        and problem.mask_block == (1, 1)
        and _has_rows(problem.mask)
        and _has_rows(problem.bias)
        # A cache is not worth copying: the reference reads only the blocks in use.
        and (problem.block_table is None or all(map(_is_row_major, caches)))
    )


def _rows(tensor: Tensor | None) -> Tensor | None:
    return tensor if tensor is None or _is_row_major(tensor) else tensor.contiguous()


def _common_arguments(problem: Attention) -> tuple[object, ...]:
    inputs = (_rows(problem.query), _rows(problem.key), _rows(problem.value))
    spans = list(itertools.chain(*problem.spans))
    dropout = (problem.dropout.keep_prob, problem.dropout.stream) if problem.dropout else (1.0, 0)
    return *inputs, spans, problem.scale, problem.mask, problem.bias, problem.bias_scale, *dropout


def _for_each_query(problem: Attention, *size: int, dtype: torch.dtype, fill: float = 0) -> Tensor:
    """A result in the query's own layout, filled where no span will write it."""
    query = problem.query
    order = sorted(range(3), key=query.stride, reverse=True) + [3] * len(size)
    result = torch.empty_permuted((*query.shape[:3], *size), order, dtype=dtype, device="cpu")
    covered = sum(span.query_length for span in problem.spans) == query.shape[0] * query.shape[1]
    return result if covered else result.fill_(fill)


@cpu_kernel(FORWARD, applies=_applies)
def attend(problem: Attention) -> Attended:
    attended = Attended(
        _for_each_query(problem, problem.value.shape[-1], dtype=problem.query.dtype),
        _for_each_query(problem, dtype=torch.float32, fill=torch.finfo(torch.float32).min),
        _for_each_query(problem, dtype=torch.float32),
    )
    simd("attention", "attention")(
        *_common_arguments(problem),
        None if problem.block_table is None else problem.block_table.long(),
        _rows(problem.query_rope),
        _rows(problem.key_rope),
        None if problem.sink is None else problem.sink.float(),
        *attended,
    )
    return attended


@cpu_kernel(BACKWARD, applies=_applies)
def attend_backward(problem: Attention, attended: Attended, grad: Tensor) -> Gradients:
    batch, keys, heads, _ = problem.key.shape
    # Each sequence and key head is one task. With too few for the threads, queries are split too.
    parts = min(-(-torch.get_num_threads() // (len(problem.spans) * heads)), 8)
    dbias = None
    if problem.bias is not None and not problem.bias_is_constant:
        dbias, parts = attended.total.new_zeros(problem.bias.shape), 1
    sizes = (problem.key.shape[-1], problem.value.shape[-1])
    sums = [
        attended.total.new_zeros(parts, batch, heads, keys, size + -size % ALIGNMENT).transpose(
            2, 3
        )
        for size in sizes
    ]
    dquery = _for_each_query(problem, sizes[0], dtype=problem.query.dtype)
    simd("attention", "attention_backward")(
        *_common_arguments(problem),
        _rows(attended.output),
        attended.maximum,
        attended.total,
        _rows(grad),
        dquery,
        *sums,
        dbias,
    )
    dkey, dvalue = (
        (part.sum(0) if parts > 1 else part[0])[..., :size].to(dquery.dtype)
        for part, size in zip(sums, sizes, strict=True)
    )
    return Gradients(dquery, dkey, dvalue, None if dbias is None else dbias.to(dquery.dtype))
