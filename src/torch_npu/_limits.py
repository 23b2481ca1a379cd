"""What happens when code meets one of the chosen chip's rules."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from torch_npu._chip import chosen_chip
from torch_npu._chip.rules import Rule
from torch_npu._runtime.settings import settings

#: Takes every finding in place of raising or warning, while `torch-npu check` runs the program.
recorder: Callable[[Rule, Sequence[Any]], None] | None = None

_warned: set[Rule] = set()


class ChipLimitError(RuntimeError):
    """The code runs here, but would fail on the chip that TORCH_NPU_SOC names."""


def report(rule: Rule, arguments: Sequence[Any] = ()) -> None:
    """Raise, warn or carry on, as the rule's kind and TORCH_NPU_LIMITS say."""
    chip, mode = chosen_chip(), settings().limits
    if chip.family not in rule.families:
        return
    if recorder:
        recorder(rule, arguments)
    elif mode != "off" and rule.kind == "refused":
        message = f"{chip.name} refuses {rule.what} ({rule.source}). {rule.fix}"
        if mode == "error":
            raise ChipLimitError(f"{message} To run it anyway, set TORCH_NPU_LIMITS=warn or off.")
        warnings.warn(message, stacklevel=3)
    elif mode != "off" and rule.kind == "differs" and rule not in _warned:
        _warned.add(rule)
        message = f"On {chip.name}, {rule.what}. {rule.fix} TORCH_NPU_LIMITS=off turns this off."
        warnings.warn(message, stacklevel=3)


def refuse(
    what: str, way_round: str, source: str = "upstream's source", arguments: Sequence[Any] = ()
) -> None:
    """Report a refusal that the calling code has established for the chosen chip."""
    report(Rule("refused", what, way_round, source), arguments)
