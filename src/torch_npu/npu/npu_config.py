"""Runtime switches. Those that steer only a chip's own software are checked and stored."""

import enum
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch_npu._backing import backing
from torch_npu._chip import chosen_chip
from torch_npu._chip.options import options
from torch_npu._runtime.observers import set_observer
from torch_npu._tuning.dump import Dumper
from torch_npu._tuning.online import tune_new_convolutions
from torch_npu.npu._core_limits import *  # noqa: F403
from torch_npu.npu.devices import init, is_available
from torch_npu.utils._path_manager import PathManager

__all__ = [
    "CubeMathType",
    "are_compatible_impl_enabled",
    "config",
    "conv",
    "get_mm_bmm_format_nd",
    "is_jit_compile_false",
    "matmul",
    "set_aoe",
    "set_compile_mode",
    "set_mm_bmm_format_nd",
    "set_op_timeout_ms",
    "set_option",
    "use_compatible_impl",
]

_ON_OFF = ("enable", "disable")
#: Each option's values. An empty list allows any text.
_OPTIONS: dict[str, Sequence[str]] = {
    "ACL_AICORE_NUM": [str(count) for count in range(1, 33)],
    "ACL_DEBUG_DIR": (),
    "ACL_OP_COMPILER_CACHE_DIR": (),
    "ACL_OP_COMPILER_CACHE_MODE": (*_ON_OFF, "force"),
    "ACL_OP_DEBUG_LEVEL": ("0", "1", "2", "3", "4"),
    "ACL_OP_DEBUG_OPTION": (),
    "ACL_OP_SELECT_IMPL_MODE": ("high_performance", "high_precision"),
    "ACL_OPTYPELIST_FOR_IMPLMODE": (),
    "ACL_PRECISION_MODE": ("allow_fp32_to_fp16", "must_keep_origin_dtype"),
    "ALLOW_CONV_HF32": _ON_OFF,
    "ALLOW_INTERNAL_FORMAT": _ON_OFF,
    "ALLOW_MATMUL_HF32": _ON_OFF,
    "CUBE_MATH_TYPE": ("0", "1", "2", "3", "4"),
    "FORCE_ACLNN_OP_LIST": (),
    "MM_BMM_ND_ENABLE": _ON_OFF,
    "NPU_FUZZY_COMPILE_BLACKLIST": (),
    "STRONG_CONSISTENCY": (),
    "TORCH_NPU_USE_COMPATIBLE_IMPL": ("0", "1"),
    "bmmv2_enable": (),
    "jitCompile": _ON_OFF,
}
_DEFAULTS = {"ALLOW_CONV_HF32": "enable", "MM_BMM_ND_ENABLE": "enable"}
_FIELDS = {"ALLOW_INTERNAL_FORMAT": "allow_internal_format", "jitCompile": "jit_compile"}


def set_option(option: dict[str, Any]) -> None:
    """Set options by upstream's names. If one of them is wrong, none is set."""
    if not isinstance(option, dict):
        raise TypeError(f"npu option must be a dict, but got {option!r}")
    for name, value in [_checked(name, value) for name, value in option.items()]:
        if name in _FIELDS:
            if value == "enable" and not chosen_chip().has_jit_compile:
                warnings.warn(f"{chosen_chip().name} keeps {_FIELDS[name]} off", stacklevel=3)
            else:
                setattr(options, _FIELDS[name], value == "enable")
            if name == "jitCompile" and is_available():
                tune_new_convolutions(options.jit_compile)
            continue
        options.stored[name] = value
        if name in ("ALLOW_MATMUL_HF32", "ALLOW_CONV_HF32"):  # HF32 is Ascend's TF32
            backing().allow_short_float32("conv" if "CONV" in name else "matmul", value == "enable")


def get_option(name: str) -> str | None:
    if name in _FIELDS:
        return _on_off(getattr(options, _FIELDS[name]))
    return options.stored.get(name, _DEFAULTS.get(name))


def _checked(name: str, value: object) -> tuple[str, str]:
    if name not in _OPTIONS:
        raise RuntimeError(f"invalid npu option name {name!r}: not one of {', '.join(_OPTIONS)}")
    if not _OPTIONS[name]:
        return name, str(value)
    if (text := str(value).strip().lower()) not in _OPTIONS[name]:
        raise ValueError(f"value of {name} should be in {list(_OPTIONS[name])}, but got {value!r}")
    return name, text


def _on_off(wanted: bool | bytes | None, name: str = "the value") -> str:
    if wanted in (b"enable", b"disable"):  # callers put back what _npu_getOption gave them
        wanted = wanted == b"enable"
    if wanted not in (True, False, None):
        raise TypeError(f"{name} must be a bool, but got {wanted!r}")
    return "enable" if wanted else "disable"


class _Switch:
    """An option that is "enable" or "disable", as a bool attribute."""

    def __init__(self, option: str) -> None:
        self.option = option

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> bool:
        return get_option(self.option) == "enable"

    def __set__(self, instance: object, wanted: bool) -> None:
        set_option({self.option: _on_off(wanted, self.name)})


class CubeMathType(enum.IntEnum):
    """The precision that a chip's matrix units may drop to."""

    KEEP_DTYPE = 0
    ALLOW_FP32_DOWN_PRECISION = 1
    USE_FP16 = 2
    USE_HF32 = 3
    FORCE_GRP_ACC_FOR_FP32 = 4
    USE_FP32_ADD = 4


class _Config:
    allow_internal_format = _Switch("ALLOW_INTERNAL_FORMAT")


class _Conv:
    allow_hf32 = _Switch("ALLOW_CONV_HF32")


class _Matmul:
    allow_hf32 = _Switch("ALLOW_MATMUL_HF32")
    # Code that was ported from torch.backends.cuda.matmul sets these. A chip ignores them too.
    allow_tf32: bool | None = None
    allow_bf16_reduced_precision_reduction: bool | None = None
    allow_fp16_reduced_precision_reduction: bool | None = None

    @property
    def cube_math_type(self) -> CubeMathType | None:
        number = get_option("CUBE_MATH_TYPE")
        return None if number is None else CubeMathType(int(number))

    @cube_math_type.setter
    def cube_math_type(self, wanted: CubeMathType) -> None:
        if not isinstance(wanted, CubeMathType):
            raise TypeError(f"cube_math_type must be a CubeMathType, but got {wanted!r}")
        set_option({"CUBE_MATH_TYPE": wanted.value})


config = _Config()
conv = _Conv()
matmul = _Matmul()


def set_compile_mode(jit_compile: bool = False) -> None:
    """With `jit_compile`, tune each new convolution shape when a chip would compile it.

    That is when it is first seen. The choices last for this process.
    """
    set_option({"jitCompile": _on_off(jit_compile, "jit_compile")})


def is_jit_compile_false() -> bool:
    return not options.jit_compile


def set_mm_bmm_format_nd(is_nd: bool = True) -> None:
    set_option({"MM_BMM_ND_ENABLE": _on_off(is_nd, "is_nd")})


def get_mm_bmm_format_nd() -> bool:
    return get_option("MM_BMM_ND_ENABLE") == "enable"


def use_compatible_impl(is_enable: bool) -> None:
    set_option({"TORCH_NPU_USE_COMPATIBLE_IMPL": int(bool(is_enable))})


def are_compatible_impl_enabled() -> bool:
    return get_option("TORCH_NPU_USE_COMPATIBLE_IMPL") == "1"


def set_op_timeout_ms(timeout: int) -> None:
    """Record how long a chip would let an operator run. Nothing is cut short here."""
    if not isinstance(timeout, int) or not 0 <= timeout < 2**32:
        raise ValueError(f"timeout must be from 0 to 2**32 - 1 milliseconds, but got {timeout!r}")
    options.stored["OP_TIMEOUT_MS"] = str(timeout)


def set_aoe(dump_path: str | os.PathLike[str]) -> None:
    """From now on, describe each distinct operator call in a JSON file under `dump_path`."""
    init()
    folder = Path(dump_path).absolute()
    PathManager.make_dir_safety(folder)
    set_observer("aoe", Dumper(folder))
