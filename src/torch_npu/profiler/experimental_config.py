"""What a chip's profiler can be asked to collect. Only the mstx settings have an effect here."""

import dataclasses
import warnings

__all__ = [
    "AiCMetrics",
    "ExportType",
    "HostSystem",
    "ProfilerLevel",
    "supported_ai_core_metrics",
    "supported_export_type",
    "supported_profiler_level",
]


class ProfilerLevel:
    Level0 = "Level0"
    Level1 = "Level1"
    Level2 = "Level2"
    Level_none = "Level_none"


class AiCMetrics:
    PipeUtilization = "ACL_AICORE_PIPE_UTILIZATION"
    ArithmeticUtilization = "ACL_AICORE_ARITHMETIC_UTILIZATION"
    Memory = "ACL_AICORE_MEMORY_BANDWIDTH"
    MemoryL0 = "ACL_AICORE_L0B_AND_WIDTH"
    MemoryUB = "ACL_AICORE_MEMORY_UB"
    ResourceConflictRatio = "ACL_AICORE_RESOURCE_CONFLICT_RATIO"
    L2Cache = "ACL_AICORE_L2_CACHE"
    MemoryAccess = "ACL_AICORE_MEMORY_ACCESS"
    AiCoreNone = "ACL_AICORE_NONE"


class ExportType:
    Db = "db"
    Text = "text"


class HostSystem:
    CPU = "cpu"
    MEM = "mem"
    DISK = "disk"
    NETWORK = "network"
    OSRT = "osrt"
    NUMA = "numa"


def _values_of(constants: type) -> set[str]:
    return {value for name, value in vars(constants).items() if not name.startswith("_")}


def supported_profiler_level() -> set[str]:
    return _values_of(ProfilerLevel)


def supported_ai_core_metrics() -> set[str]:
    return _values_of(AiCMetrics)


def supported_export_type() -> set[str]:
    return _values_of(ExportType)


@dataclasses.dataclass
class _ExperimentalConfig:
    profiler_level: str = ProfilerLevel.Level0
    aic_metrics: str = AiCMetrics.PipeUtilization
    l2_cache: bool = False
    msprof_tx: bool = False
    mstx: bool = False
    data_simplification: bool = True
    record_op_args: bool = False
    op_attr: bool = False
    gc_detect_threshold: float | None = None
    export_type: str | list[str] = ExportType.Text
    host_sys: list[str] | None = None
    mstx_domain_include: list[str] | None = None
    mstx_domain_exclude: list[str] | None = None
    sys_io: bool = False
    sys_interconnection: bool = False

    def __post_init__(self) -> None:
        exports = [self.export_type] if isinstance(self.export_type, str) else self.export_type
        for name, values, known in (
            ("profiler_level", [self.profiler_level], supported_profiler_level()),
            ("aic_metrics", [self.aic_metrics], supported_ai_core_metrics()),
            ("export_type", exports or [], supported_export_type()),
        ):
            if not known.issuperset(values):
                warnings.warn(
                    f"{name} must be among {sorted(known)}, but got {values}", stacklevel=3
                )
        if ExportType.Db in (exports or []):
            warnings.warn(
                "ExportType.Db is not available: the text files are written", stacklevel=3
            )

    def shows_mstx_domain(self, domain: str) -> bool:
        if self.mstx_domain_include:
            return (self.mstx or self.msprof_tx) and domain in self.mstx_domain_include
        return (self.mstx or self.msprof_tx) and domain not in (self.mstx_domain_exclude or ())
