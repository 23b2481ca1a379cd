"""Decides, call by call, whether the kernel runs or stand-ins take the place of its results."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_npu._aten import policy
from torch_npu._check.dry_run import notes
from torch_npu._check.dry_run.patches import Patches
from torch_npu._check.dry_run.shapes import Arguments, Shapes, Written, overload_of, shapes_of
from torch_npu._check.dry_run.sizes import SMALL, is_hollow, lies_in_large
from torch_npu._check.dry_run.values import Values, keep_finite
from torch_npu._chip.scope import UnknownValueError, predicates
from torch_npu._chip.tensors import tensors_in
from torch_npu._runtime.native import core

Results = list[Any]
#: The results, or None to run the kernel, or what to call with the kernel's results or error.
Plan = Results | Callable[[Results | str], Results | None] | None

#: They compute nothing, so they run at any size.
_BOOKKEEPING = re.compile(r"empty|_empty|resize_|set_$|is_pinned|record_stream|_fused_sdp_choice")
#: What they write does not depend on what was there.
_OVERWRITES = frozenset(["copy_", "fill_", "zero_", "normal_", "uniform_", "random_"])
_READS = frozenset(["_local_scalar_dense", "equal"])
_VERDICTS = frozenset(["aten::all", "aten::any"])
#: Their meta kernels let operands of different dtypes pass.
_PRODUCTS = frozenset(["mm", "bmm", "addmm", "baddbmm", "_convolution"])
_BAD_VALUES = re.compile(r"probability|multinomial distribution|out of (range|bounds)|linalg")


class _Operator(NamedTuple):
    name: str
    base: str
    written: list[str]
    overwritten: list[str]
    only_keeps_books: bool
    shape_needs_values: bool


@functools.cache
def _operator(name: str) -> _Operator:
    overload = overload_of(name)
    schema = overload._schema
    base = schema.name.partition("::")[2]
    written = [argument for argument in schema.arguments if argument.is_write]
    is_view = any(r.alias_info and not r.alias_info.is_write for r in schema.returns)
    return _Operator(
        name,
        base,
        written=[argument.name for argument in written],
        overwritten=[a.name for a in written if a.is_out or base in _OVERWRITES],
        only_keeps_books=is_view or bool(_BOOKKEEPING.match(base)),
        shape_needs_values=torch.Tag.dynamic_output_shape in overload.tags,
    )


@functools.cache
def host_operators() -> list[str]:
    """The operators that compute on CPU tensors: those that npu forwards, too."""
    traits = policy.traits("cpu")
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    names += [name for name, found in traits.items() if "forwarded_whole" in found]
    return [
        name
        for name in dict.fromkeys(names)
        if name.startswith("aten::")
        and "metadata_only" not in traits.get(name, ())
        and not _BOOKKEEPING.match(name.removeprefix("aten::").partition(".")[0])
    ]


class Kernels:
    def __init__(self, noted: notes.Notes) -> None:
        self._notes = noted
        self._values = Values()
        self._mark = core().set_stand_in

    def watch_reads(self, patches: Patches) -> None:
        """These read memory without calling an operator."""

        def read(original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            # A function mode calls it again, once it has stepped aside.
            if not torch.overrides.has_torch_function_unary(tensor) and core().is_stand_in(tensor):
                _refuse_in_predicate()
                self._notes.add(notes.READ)
            return original(tensor, *args, **kwargs)

        patches.wrap("torch:Tensor.tolist", read)
        patches.wrap("torch:Tensor.numpy", read)

    def plan(self, name: str, arguments: Arguments, takes_stand_in: bool) -> Plan:
        """The core asks this for each call, with CPU tensors."""
        operator = _operator(name)
        if operator.only_keeps_books:
            return None
        if predicates.running:
            if takes_stand_in:
                raise UnknownValueError
            return None
        with torch._C.DisableTorchFunction():
            return self._plan(operator, arguments, takes_stand_in)

    def _plan(self, operator: _Operator, arguments: Arguments, takes_stand_in: bool) -> Plan:
        tensors = tensors_in(arguments.values())
        if not all(map(_is_dense, tensors)):
            return None
        if operator.base in _READS:
            return self._read(operator, tensors, takes_stand_in)
        if takes_stand_in and operator.base == "_assert_async":
            return []
        if takes_stand_in and _shape_depends_on_stand_in(operator, arguments):
            self._notes.add(notes.SHAPE)
        hollow = any(map(is_hollow, tensors))
        hollow |= takes_stand_in and operator.name in _VERDICTS and tensors[0].numel() > SMALL
        shapes = None
        if not _kernel_would_refuse(operator, arguments, tensors if hollow else []):
            shapes = shapes_of(operator.name, arguments, operator.written)
        if shapes and (hollow or shapes.has_large):
            return self._skip(operator, arguments, shapes)
        if not takes_stand_in:
            return None

        def then(outcome: Results | str) -> Results | None:
            with torch._C.DisableTorchFunction():
                if not isinstance(outcome, str):
                    self._pass_on(operator, arguments, outcome)
                elif shapes and _BAD_VALUES.search(outcome):
                    return self._skip(operator, arguments, shapes)
            return None

        return then

    def _read(self, operator: _Operator, tensors: list[Tensor], takes_stand_in: bool) -> Plan:
        if not takes_stand_in:
            return None
        compares = operator.base == "equal"
        self._notes.add(notes.BRANCH if compares or tensors[0].dtype == torch.bool else notes.READ)
        if compares and any(map(is_hollow, tensors)):
            return [tensors[0].shape == tensors[1].shape]
        return None

    def _skip(self, operator: _Operator, arguments: Arguments, shapes: Shapes) -> Results:
        written = tensors_in(arguments[name] for name in operator.written)
        for tensor, wanted in zip(written, shapes.written, strict=True):
            if tensor.shape != wanted.shape:
                tensor.resize_(wanted.shape)
            self._mark(tensor, True)
        for tensor in tensors_in(arguments[name] for name in operator.overwritten):
            self._values.fill(tensor, operator.base, arguments)

        def stand_in(like: Any) -> Any:
            if isinstance(like, Written):
                return written[like]
            if isinstance(like, list | tuple):
                return list(map(stand_in, like))
            if not isinstance(like, Tensor):
                return like
            made = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu")
            self._mark(made, True)
            self._values.fill(made, operator.base, arguments)
            return made

        return list(map(stand_in, shapes.results))

    def _pass_on(self, operator: _Operator, arguments: Arguments, results: Results) -> None:
        """What a kernel computed from a stand-in is one too."""
        written = tensors_in(arguments[name] for name in operator.written)
        read = tensors_in(v for name, v in arguments.items() if name not in operator.overwritten)
        if not any(map(core().is_stand_in, read)):
            for tensor in written:
                if tensor.nbytes == tensor.untyped_storage().nbytes():
                    self._mark(tensor, False)
            return
        for tensor in filter(_is_dense, {id(t): t for t in written + tensors_in(results)}.values()):
            self._mark(tensor, True)
            keep_finite(tensor)


def _refuse_in_predicate() -> None:
    if predicates.running:
        raise UnknownValueError


def _is_dense(tensor: Tensor) -> bool:
    is_strided = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_strided and tensor.is_cpu


def _shape_depends_on_stand_in(operator: _Operator, arguments: Arguments) -> bool:
    if operator.base == "index":
        masks = [index for index in tensors_in([arguments["indices"]]) if index.dtype == torch.bool]
        return any(map(core().is_stand_in, masks))
    if operator.base == "masked_select":
        return bool(core().is_stand_in(arguments["mask"]))
    return operator.shape_needs_values


def _kernel_would_refuse(operator: _Operator, arguments: Arguments, tensors: list[Tensor]) -> bool:
    """Mistakes that a meta kernel misses. The real one raises for them before it does much."""
    if not tensors:
        return False
    if operator.base in _PRODUCTS:
        return len({tensor.dtype for tensor in tensors}) > 1
    if operator.base in ("index_select", "gather"):
        index, source, dim = arguments["index"], arguments["self"], arguments["dim"]
        count = source.shape[dim] if -source.dim() <= dim < source.dim() else 1
    elif operator.base == "nll_loss_forward":
        index, count = arguments["target"], arguments["self"].shape[-1]
    else:
        return False
    if core().is_stand_in(index) or lies_in_large(index):
        return False
    outside = (index < 0) | (index >= count)
    return bool((outside & (index != arguments.get("ignore_index", 0))).any())
