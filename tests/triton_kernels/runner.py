"""Runs Triton kernels without a GPU. With the CUDA backing, tests/kernels runs them for real.

Each `cases_*.py` here has a `cases(make)` that yields an operator's name and a `Sample`.
`python -m tests.triton_kernels.runner` compiles every launch that they make for sm_90.
"""

import importlib
import sys
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

from tests.kernels.harness import written_by
from tests.triton_kernels.attention_problems import problems
from torch_npu._kernels import find_kernel
from torch_npu._kernels.attention import FORWARD
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.declaration import call_by_name
from torch_npu._ops._core.samples import Make
from torch_npu._stand_ins.triton.arithmetic import mend_loop_bounds

mend_loop_bounds()


def all_cases(dtype):
    for path in sorted(Path(__file__).parent.glob("cases_*.py")):
        yield from importlib.import_module(f"{__package__}.{path.stem}").cases(Make(dtype))


def call_kernel(op, args, kwargs):
    """The operator's CUDA kernel, on CPU tensors. Returns its results, and what it wrote to."""

    def copy(tensor):
        return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    written = {argument.name for argument in op.schema.arguments if argument.is_write}
    arguments = {
        name: tree_map_only(torch.Tensor, copy, value) if name in written else value
        for name, value in op.bind(args, kwargs).items()
    }
    kernel = find_kernel(op.name, "cuda")
    assert call_by_name(kernel.applies, arguments)
    return call_by_name(kernel.run, arguments), written_by(op, (), arguments)


def compile_all(dtype):
    """Returns the kernels that were compiled."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    target, compiled = GPUTarget("cuda", 90, 32), set()
    backend = make_backend(target)

    def compile_instead(function, grid, *args, **kwargs):
        # The steps of JITFunction.run, which specializes on ones, None and alignment.
        binder = create_function_from_signature(function.signature, function.params, backend)
        bound, specialization, options = binder(*args, **kwargs)
        options, *description = function._pack_args(backend, kwargs, bound, specialization, options)
        binary = triton.compile(ASTSource(function, *description), target, options.__dict__)
        assert ".target sm_90" in binary.asm["ptx"]
        compiled.add(function)

    find_kernel("", "cuda")
    for name, module in sys.modules.items():
        if name.startswith("torch_npu._kernels.triton"):
            module.launch = compile_instead
    for name, sample in all_cases(dtype):
        call_kernel(OPERATORS[name], sample.args, sample.kwargs)
    for problem in problems(Make(dtype)):
        find_kernel(FORWARD, "cuda").run(problem)
    counts = torch.tensor([1, 2])
    find_kernel("assert_in_range", "cuda").run(counts, 0, 3, "a message")
    for are_sizes in (False, True):
        find_kernel("assert_groups", "cuda").run(counts, are_sizes, 3, "a message")
    return compiled


if __name__ == "__main__":
    print(*sorted({function.fn.__module__ for function in compile_all(torch.bfloat16)}))
