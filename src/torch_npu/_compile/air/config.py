"""The options of upstream's graph compilers. Most steer a chip's scheduler, and are only kept."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple


class Choice(tuple[Any, ...]):
    """The values that an option may have. The first is its default."""


class Plan(NamedTuple):
    """What the options mean here."""

    eager: bool
    replaces: bool
    before: Callable[..., Any] | None
    after: Callable[..., Any] | None
    #: Options that are set, and ask for files that describe a chip's graph.
    dumps: list[str]


class Options:
    """A tree of options that refuses unknown names and values."""

    def __init__(self, declared: Mapping[str, Any]) -> None:
        vars(self)["_declared"] = declared
        for name, value in declared.items():
            if isinstance(value, Mapping):
                value = Options(value)
            vars(self)[name] = value[0] if isinstance(value, Choice) else value

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The compiler has no option {name!r} here.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._declared:
            raise ValueError(f"{name!r} is not among the options {sorted(self._declared)}")
        allowed = self._declared[name]
        if isinstance(allowed, Choice) and value not in allowed:
            raise ValueError(f"{name} must be one of {list(allowed)}, but got {value!r}")
        vars(self)[name] = value


def _off(names: str) -> dict[str, Choice]:
    return dict.fromkeys(names.split(), Choice((False, True)))


def _on(names: str) -> dict[str, Choice]:
    return dict.fromkeys(names.split(), Choice((True, False)))


def _unset(names: str) -> dict[str, None]:
    return dict.fromkeys(names.split())


_PASSES = _unset("post_grad_custom_pre_pass post_grad_custom_post_pass")
_DUMP_STAGE = {"data_dump_stage": Choice(("optimized", "original"))}

_TORCHAIR = {
    "mode": Choice(("max-autotune", "reduce-overhead", "npugraph_ex")),
    **_PASSES,
    "debug": {
        **_off("run_eagerly deadlock_check"),
        "graph_dump": {"type": Choice((None, "txt", "pbtxt", "py")), "path": None},
        "data_dump": {"type": Choice((None, "npy")), **_unset("path filter")},
        "fx_summary": {"type": Choice((None, "csv")), "path": None, **_on("skip_compile")},
        "aclgraph": {
            **_off("disable_reinplace_inplaceable_ops_pass enable_output_clone"),
            **_off("disable_reinplace_input_mutated_ops_pass disable_mempool_reuse_in_same_fx"),
            **_on("clone_input remove_cat_ops"),
            "static_capture_size_limit": 64,
        },
    },
    "experimental_config": {
        **_off("cc_parallel_enable memory_efficiency frozen_parameter npu_fx_pass"),
        **_off("aot_config_enable_joint_graph enable_ref_data tiling_schedule_optimize"),
        **_on("keep_inference_input_mutations enable_view_optimize remove_noop_ops"),
        **_on("pattern_fusion_pass"),
        "static_model_ops_lower_limit": None,
        "jit_compile": Choice(("auto",)),
        "aot_config_output_loss_index": 0,
        "topology_sorting_strategy": Choice(("DFS", "BFS", "RDFS", "StableRDFS")),
        "aclgraph": {
            **_off("_aclnn_static_shape_kernel _super_kernel_optimize"),
            **_unset("_aclnn_static_shape_kernel_build_dir _super_kernel_optimize_options"),
            **_unset("_aclnn_static_shape_kernel_sym_value_range _super_kernel_debug_options"),
            "_aclnn_static_shape_kernel_sym_index": 0,
        },
    },
    "dump_config": {
        **_off("enable_dump quant_dumpable"),
        **_DUMP_STAGE,
        "dump_path": "./",
        "dump_mode": Choice(("all", "input", "output")),
        "dump_step": "",
        "dump_layer": "",
        "dump_data": Choice(("tensor", "stats")),
        "dump_config_path": None,
    },
    "ge_config": {
        **_off("enable_single_stream"),
        **_unset("oo_constant_folding oo_dead_code_elimination aicore_num optimization_switch"),
        "oo_level": Choice(("O3", "O1")),
        "export_compile_stat": Choice(("2", "0", "1")),
    },
    "aoe_config": {"aoe_mode": Choice((None, "2")), "work_path": "./", "aoe_config_file": None},
    "fusion_config": _unset("fusion_switch_file"),
    "inference_config": {"dynamic_gears_merge_policy": Choice(("zip", "product"))},
    "aclgraph_config": _unset("use_custom_pool"),
}

_NPUGRAPH_EX = {
    "mode": Choice(("npugraph_ex",)),
    **_PASSES,
    **_DUMP_STAGE,
    **_off("force_eager force_recapture clone_output frozen_parameter dump_tensor_data"),
    **_off("static_kernel_compile disable_static_kernel_compile_cache"),
    **_off("super_kernel_optimize deadlock_check"),
    **_on("reuse_graph_pool_in_same_fx clone_input remove_noop_ops remove_cat_ops"),
    **_on("inplace_pass input_inplace_pass pattern_fusion_pass"),
    **_unset("use_graph_pool super_kernel_optimize_options super_kernel_debug_options"),
    "_vllm_aclnn_static_kernel_sym_range": None,
    "_vllm_aclnn_static_kernel_sym_index": 0,
    "capture_limit": 64,
    "capture_error_mode": Choice(("global", "thread_local", "relaxed")),
    "data_dump_dir": "./",
}


class TorchairConfig(Options):
    """`torchair.CompilerConfig`."""

    def __init__(self) -> None:
        super().__init__(_TORCHAIR)

    def _plan(self) -> Plan:
        return Plan(
            self.debug.run_eagerly,
            self.experimental_config.pattern_fusion_pass,
            self.post_grad_custom_pre_pass,
            self.post_grad_custom_post_pass,
            list(self._dumps()),
        )

    def _dumps(self) -> Iterator[str]:
        for kind in ("graph_dump", "data_dump", "fx_summary"):
            if getattr(self.debug, kind).type:
                yield f"debug.{kind}"
        if self.dump_config.enable_dump:
            yield "dump_config"


class NpuGraphExConfig(Options):
    """`npugraph_ex.CompilerConfig`."""

    def __init__(self) -> None:
        super().__init__(_NPUGRAPH_EX)

    def _plan(self) -> Plan:
        return Plan(
            self.force_eager,
            self.pattern_fusion_pass,
            self.post_grad_custom_pre_pass,
            self.post_grad_custom_post_pass,
            ["dump_tensor_data"] * self.dump_tensor_data,
        )


Config = TorchairConfig | NpuGraphExConfig


def apply_options(config: Config, kwargs: Mapping[str, Any]) -> None:
    """Set the `options` among the keywords that `torch.compile` gives a backend."""
    for name, value in (kwargs.get("options") or {}).items():
        setattr(config, name, value)
