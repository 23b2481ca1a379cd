"""Backends for `torch.compile`, and the replacements that users register with them.

A graph goes to Inductor, like any other on npu. But Inductor would take apart the operators that a
replacement or a pass put in on purpose, so a graph that they changed runs operator by operator.
"""

import copy
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import pattern_matcher
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from torch_npu._compile.air.config import Config, NpuGraphExConfig, TorchairConfig, apply_options

Function = Callable[..., Any]

_replacements = pattern_matcher.PatternMatcherPass()


def register_replacement(
    search_fn: Function,
    replace_fn: Function,
    example_inputs: Iterable[Any],
    trace_fn: Any = pattern_matcher.fwd_only,
    extra_check: Callable[[Any], bool] = lambda match: True,
    search_fn_pattern: Any = None,
    scalar_workaround: dict[str, float] | None = None,
    skip_duplicates: bool = False,
) -> Any:
    """From now on, put `replace_fn` wherever a compiled graph does what `search_fn` does."""
    if trace_fn is pattern_matcher.fwd_only:
        trace_fn = _trace_whole_operators
    return pattern_matcher.register_replacement(
        search_fn,
        replace_fn,
        list(example_inputs),
        trace_fn,
        _replacements,
        extra_check=extra_check,
        scalar_workaround=scalar_workaround,
        search_fn_pattern=search_fn_pattern,
        skip_duplicates=skip_duplicates,
    )


def _trace_whole_operators(function: Function, arguments: Sequence[Any], **_: Any) -> GraphModule:
    """`fwd_only` without Inductor's decompositions, which the graphs searched have not had."""
    with torch.no_grad(), enable_python_dispatcher():
        module: GraphModule = make_fx(function)(*arguments)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def torchair_backend(
    *, compiler_config: Config | None = None, custom_decompositions: dict[Any, Any] | None = None
) -> Function:
    """A backend for `torch.compile`."""
    return functools.partial(_compile, compiler_config or TorchairConfig(), custom_decompositions)


def npugraph_ex_backend(
    *, compiler_config: Config | None = None, custom_decompositions: dict[Any, Any] | None = None
) -> Function:
    """A backend for `torch.compile`, which takes that function's `options` too."""
    return functools.partial(_compile, compiler_config or NpuGraphExConfig(), custom_decompositions)


def _compile(
    config: Config,
    decompositions: dict[Any, Any] | None,
    graph: GraphModule,
    inputs: Sequence[Any],
    **keywords: Any,
) -> Any:
    config = copy.copy(config)
    apply_options(config, keywords)
    plan = config._plan()
    if plan.dumps:
        warnings.warn(
            f"{', '.join(plan.dumps)} will write nothing, since no graph is built for a chip. "
            "TORCH_LOGS=graph_code prints the graph that runs.",
            stacklevel=1,
        )
    changed = bool(decompositions or plan.before or plan.after)

    def rewrite(module: GraphModule, examples: Sequence[Any]) -> Any:
        nonlocal changed
        if plan.before:
            plan.before(module, examples, config)
        if plan.replaces and _replacements.apply(module):
            changed = True
            pattern_matcher.stable_topological_sort(module.graph)
        if plan.after:
            plan.after(module, examples, config)
        module.recompile()
        return make_boxed_func(module.forward)

    if changed or (plan.replaces and _replacements.patterns):
        with torch._functorch.config.patch(enable_autograd_cache=False):
            rewritten = aot_autograd(
                fw_compiler=rewrite,
                bw_compiler=lambda module, _: make_boxed_func(module.forward),
                decompositions=decompositions,
                keep_inference_input_mutations=True,
            )(graph, inputs)
        if changed:
            return rewritten
    # Dynamo's own graph still writes in place, where a functional one would copy a whole cache.
    return graph.forward if plan.eager else torch._inductor.compile(graph, list(inputs))


def cache_compile(
    func: Function,
    *,
    config: Config | None = None,
    backend: Function | None = None,
    dynamic: bool = True,
    custom_decompositions: dict[Any, Any] | None = None,
    options: dict[str, Any] | None = None,
    **where_to_cache: Any,
) -> Function:
    """Compile `func` as one graph. Inductor's own cache keeps the code between runs."""
    backend = backend or npugraph_ex_backend(
        compiler_config=config, custom_decompositions=custom_decompositions
    )
    return torch.compile(func, backend=backend, dynamic=dynamic, fullgraph=True, options=options)
