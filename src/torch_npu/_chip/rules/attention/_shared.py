"""Facts and questions that several attention operators have in common."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch import Tensor

from torch_npu._chip.declaration import Predicate, Renamed
from torch_npu._chip.limits import Limits

A2_A3 = ("910B", "910_93")
FROM_910B = (*A2_A3, "950")
POWERS_OF_TWO = (1, 2, 4, 8, 16, 32, 64, 128)
#: In these sparse modes the mask is a fixed triangle of this many rows and columns.
COMPRESSED_MODES, TRIANGLE = (2, 3, 4), 2048

TRAINING = ("npu_fusion_attention", "npu_fusion_attention_v2", "npu_fusion_attention_v3")
INFERENCE = (
    "npu_fused_infer_attention_score",
    Renamed(
        "npu_fused_infer_attention_score_v2",
        {
            "num_heads": "num_query_heads",
            "actual_seq_lengths": "actual_seq_qlen",
            "actual_seq_lengths_kv": "actual_seq_kvlen",
            "key_antiquant_scale": "dequant_scale_key",
            "value_antiquant_scale": "dequant_scale_value",
            "key_antiquant_mode": "key_quant_mode",
            "value_antiquant_mode": "value_quant_mode",
        },
    ),
)
PROMPT = "npu_prompt_flash_attention"
INCREMENTAL = Renamed("npu_incre_flash_attention", {"actual_seq_lengths_kv": "actual_seq_lengths"})


def input_axes(layout: str) -> str:
    """What follows an underscore is the result's layout."""
    return layout.upper().partition("_")[0]


def is_packed(layout: str) -> bool:
    return "T" in input_axes(layout)


def along(tensor: Tensor, layout: str, axis: str) -> int:
    """The size of axis B, N or S. A packed layout is one batch of all its tokens."""
    axes = input_axes(layout).replace("T", "S")
    return tensor.shape[axes.index(axis)] if axis in axes else 1


def as_list(lengths: Tensor | Sequence[int] | None) -> list[int]:
    return lengths.flatten().tolist() if isinstance(lengths, Tensor) else list(lengths or ())


def falls(totals: Sequence[int]) -> bool:
    """Whether these cannot be running totals. Zeros at the end stand for unused sequences."""
    used = [*itertools.dropwhile(lambda total: total == 0, reversed(totals)), 0]
    return any(later < earlier for later, earlier in itertools.pairwise(used))


def same_dtype(limits: Limits, names: str, **options: Any) -> None:
    """The example casts the second argument."""
    wanted = names.split()

    def differ(arguments: Mapping[str, Any]) -> bool:
        return len({x.dtype for name in wanted if (x := arguments.get(name)) is not None}) > 1

    breaks = {wanted[1]: f"{limits.call.arguments[wanted[1]]}.float()"}
    what = f"different dtypes among {_quoted(wanted)}"
    _declare(limits, "mixed-dtypes", what, "Cast them to one dtype.", breaks, differ, options)


def size_among(
    limits: Limits, name: str, dim: int, allowed: Collection[int], meaning: str, **options: Any
) -> None:
    """The size along `dim` is one of a few. `meaning` names it, as in "head size"."""
    listed = ", ".join(map(str, allowed))

    def is_other(arguments: Mapping[str, Any]) -> bool:
        return arguments[name] is not None and arguments[name].shape[dim] not in allowed

    wrong = next(size for size in itertools.count(3) if size not in allowed)
    breaks = {name: f"{limits.call.arguments[name]}.index_select({dim}, ones({wrong}).long() * 0)"}
    id = f"{name} {meaning}".replace("_", "-").replace(" ", "-")
    what = f"a {meaning} other than {listed} for `{name}`"
    _declare(limits, id, what, f"Pad or split it to {listed}.", breaks, is_other, options)


def required(limits: Limits, names: str, **options: Any) -> None:
    """Arguments that the schema calls optional."""
    wanted = names.split()

    def is_missing(arguments: Mapping[str, Any]) -> bool:
        return any(arguments[name] is None for name in wanted)

    what = f"None for any of {_quoted(wanted)}"
    _declare(limits, "required", what, "Pass each.", {wanted[0]: None}, is_missing, options)


def on_host(limits: Limits, name: str, **options: Any) -> None:
    """A tensor of lengths that the host reads, to plan the kernel."""

    def is_on_device(arguments: Mapping[str, Any]) -> bool:
        return isinstance(arguments[name], Tensor) and not arguments[name].is_cpu

    id, what = f"{name.replace('_', '-')}-device", f"an npu tensor for `{name}`"
    breaks = {name: f"{limits.call.arguments[name]}.npu()"}
    _declare(limits, id, what, "Keep it on the CPU.", breaks, is_on_device, options)


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _declare(
    limits: Limits,
    id: str,
    what: str,
    fix: str,
    breaks: Mapping[str, object],
    predicate: Predicate,
    options: Mapping[str, Any],
) -> None:
    first = next(iter(options.get("operators", limits.options["operators"])))
    predicate.__doc__ = f"{what} of {first.operator if isinstance(first, Renamed) else first}"
    limits.rule(id, fix, breaks, **options)(predicate)
