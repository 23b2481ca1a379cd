"""Shows calls to the rules, and acts on what they find."""

import collections
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from torch_npu._chip import chosen_chip
from torch_npu._chip.binding import Binding, bindings_of
from torch_npu._chip.declaration import ANY, EVENTS, RULES, Rule, When
from torch_npu._chip.scope import is_judged, predicates, unjudged
from torch_npu._chip.tensors import is_traced, tensors_in
from torch_npu._runtime.deferred import Deferred
from torch_npu._runtime.discovery import import_all
from torch_npu._runtime.native import core
from torch_npu._runtime.settings import settings


class ChipLimitError(RuntimeError):
    """The code runs here, but would fail on the chip that TORCH_NPU_SOC names."""

    __module__ = "torch_npu"


class Breach(NamedTuple):
    rule: Rule
    what: str
    arguments: Sequence[Any] = ()
    operator: str = ""


#: Takes every breach in place of raising or warning, while `torch-npu check` runs the program.
#: It returns True if the user ignores that one.
recorder: Callable[[Breach], bool | None] | None = None

#: How many refusals the recorder has been given.
refusals = 0

#: What a predicate raises for arguments that make no sense, which the operator reports better.
MALFORMED: tuple[type[Exception], ...] = (ArithmeticError, AttributeError, LookupError, ValueError)

#: What rules keep from earlier calls. Each run that is checked starts with nothing.
remembered: dict[str, Any] = {}

_bindings: dict[str, list[Binding]] = {}
_warned: set[Rule] = set()
_arming = Deferred()


def all_rules() -> dict[str, Rule]:
    import_all("torch_npu._chip.rules")
    return RULES


def holds(rule: Rule) -> bool:
    """Whether this run looks for breaches of the rule."""
    if chosen_chip().family not in rule.chips:
        return False
    return recorder is not None or _holds_unchecked(rule)


def _holds_unchecked(rule: Rule) -> bool:
    if rule.kind == "refused" and settings().limits == "strict":
        return True
    return rule.always and settings().limits != "off"


def arm(new_recorder: Callable[[Breach], bool | None] | None = None) -> None:
    """Put the rules that hold in front of their operators."""
    global recorder, _bindings
    recorder, bindings = new_recorder, collections.defaultdict(list)
    for rule in filter(holds, all_rules().values()):
        for binding in bindings_of(rule):
            bindings[binding.operator].append(binding)
    _bindings = dict(bindings)
    _warned.clear()
    remembered.clear()
    screens = {name: _screen(found) for name, found in bindings.items() if name not in EVENTS}
    core().set_screens(_judge_for_core, screens)


def arm_when_needed() -> Callable[[], None]:
    """Put `arm` off, since it imports every rule, until a verdict or the result is called for."""
    _arming.steps.append(lambda: None if _bindings else arm(recorder))  # `check` arms at once
    return _arming.finish


def _screen(bindings: list[Binding]) -> Any:
    whens = [binding.rule.when or When() for binding in bindings]
    return core().Screen(
        every_call=any(binding.rule.when is None for binding in bindings),
        dtypes=[dtype for when in whens for dtype in when.dtypes],
        rank_above=min(when.rank_above for when in whens),
        casts_to=[dtype for when in whens for dtype in when.casts_to],
        channels_last=any(when.channels_last for when in whens),
        sparse=any(when.sparse for when in whens),
        formats=[format for when in whens for format in when.formats],
    )


def is_armed(event: str) -> bool:
    return event in _bindings


def judge(operator: str, arguments: Mapping[str, Any], computes: bool = False) -> list[Rule]:
    """Report and return the rules that an event, or a call of one overload, breaks."""
    _arming.finish()
    bindings = _bindings.get(operator, []) + (_bindings.get(ANY, []) if computes else [])
    if not (bindings and is_judged()):
        return []
    breaches = []
    with unjudged, predicates, torch._C.DisableTorchFunction():
        # A rule that is new may read values and sizes, which a tracer does not have.
        traced = any(map(is_traced, tensors_in(arguments.values())))
        for binding in bindings:
            try:
                found = (binding.rule.always or not traced) and binding(operator, arguments)
            except MALFORMED:
                continue
            if found:
                what = found if isinstance(found, str) else binding.rule.what
                inputs = [value for name, value in arguments.items() if name != "result"]
                breaches.append(Breach(binding.rule, what, inputs, operator))
    if any(breach.rule.kind == "refused" for breach in breaches):
        breaches = [breach for breach in breaches if breach.rule.kind != "unverified"]
    for breach in sorted(breaches, key=lambda breach: not breach.rule.always):
        try:
            _act_on(breach)
        except ChipLimitError as refusal:
            if not breach.rule.always and operator not in EVENTS:
                _raise_own_error(operator, arguments, refusal)
            raise
    return [breach.rule for breach in breaches]


def _judge_for_core(operator: str, arguments: dict[str, Any], computes: bool) -> Any:
    broken, verdicts = judge(operator, arguments, computes), core().Verdict
    if RULES["float64-cast"] in broken:
        return verdicts.casts_to_float
    return verdicts.refused if any(rule.kind == "refused" for rule in broken) else verdicts.passed


def _raise_own_error(operator: str, arguments: Mapping[str, Any], refusal: ChipLimitError) -> None:
    """Being strict adds errors and hides none, since programs match an error's type and text.

    The only way to learn whether the operator has one is to call it, on copies of what it writes.
    """
    namespace, name, overload = re.split(r"::|\.", f"{operator}.default")[:3]
    op = getattr(getattr(getattr(torch.ops, namespace), name), overload)
    written = {a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write}
    with unjudged, torch._C.DisableTorchFunction(), torch.no_grad():
        copies = {key: tree_map_only(torch.Tensor, torch.clone, arguments[key]) for key in written}
        try:
            op(**{**arguments, **copies})
        except RuntimeError as own:
            if type(own) is not RuntimeError:
                raise
            raise ChipLimitError(f"{own}\n{refusal}") from None


def report(id: str, what: str = "", arguments: Sequence[Any] = ()) -> None:
    """For a rule without a predicate: the calling code has seen it broken."""
    if holds(rule := RULES.get(id) or all_rules()[id]):
        _act_on(Breach(rule, what or rule.what, arguments, what))


def _act_on(breach: Breach) -> None:
    global refusals
    rule, chip = breach.rule, chosen_chip().name
    if recorder:
        refusals += rule.kind == "refused"
        # An ignored refusal does what it would without the check, so that a fallback is taken.
        is_ignored = recorder(breach)
        if not (is_ignored and rule.kind == "refused" and _holds_unchecked(rule)):
            return
    if rule.kind == "refused":
        message = f"{chip} refuses {breach.what} ({rule.id}; {rule.source}). {rule.fix}"
        if settings().limits != "warn":
            lenient = "warn or off" if rule.always else "error"
            raise ChipLimitError(f"{message} To run it anyway, set TORCH_NPU_LIMITS={lenient}.")
        warnings.warn(message, stacklevel=4)
    elif rule not in _warned:
        _warned.add(rule)
        message = f"On {chip}, {breach.what}. {rule.fix} TORCH_NPU_LIMITS=off turns this off."
        warnings.warn(message, stacklevel=4)
