"""`pytest --option-evidence`: nearly every option that we implement is set by a test.

An option is an operator's argument that has a default. It has evidence if a passing test, of those
that work out the expected values for themselves, gives it another value in a call that returns.
"""

import contextlib
import sys
from fnmatch import fnmatch

import pytest
import torch
from torch._ops import OpOverload, OpOverloadPacket

from torch_npu._ops import OPERATORS

MOST_WITHOUT_EVIDENCE = 39
WITNESSES = (
    "tests.ops.test_*",
    "tests.distributed.test_expert_parallel",
    "tests.distributed.test_fused_matmul",
    "tests.distributed.test_operator_options",
)
#: These compare a reference with itself, or with nothing.
GENERATED = ("tests.ops.test_bad_arguments", "tests.ops.test_declarations")

#: What the running test has set, here or on its ranks.
recorded = set()


def options_of(op):
    return {f"{op.base_name}.{name}": name for name in op.implemented if name in op.defaults}


def options_set(function, args, kwargs):
    if isinstance(function, OpOverloadPacket):
        overload, *others = function.overloads()
        if others:
            overload = torch._C._jit_resolve_packet(function._qualified_op_name, *args, **kwargs)
        function = getattr(function, overload)
    op = OPERATORS[function.name().removeprefix("npu::")]
    given = {n: list(v) if isinstance(v, tuple) else v for n, v in op.bind(args, kwargs).items()}
    return {key for key, name in options_of(op).items() if not op.is_default(name, given[name])}


def is_a_test(frame):
    """Looks through public wrappers. All else in `_ops` runs beneath its `_core`."""
    module = frame.f_globals.get("__name__", "")
    if module.startswith("torch_npu._ops.") and not module.startswith("torch_npu._ops._core."):
        return is_a_test(frame.f_back)
    return module.startswith("tests.")


def spy_on(original):
    def call(function, /, *args, **kwargs):
        results = original(function, *args, **kwargs)
        if str(function).startswith("npu.") and is_a_test(sys._getframe(1)):
            recorded.update(options_set(function, args, kwargs))
        return results

    return call


@contextlib.contextmanager
def recording(module):
    """Fills `recorded` while a test of `module` runs."""
    recorded.clear()
    with pytest.MonkeyPatch.context() as patch:
        if module not in GENERATED and any(fnmatch(module, pattern) for pattern in WITNESSES):
            for kind in (OpOverload, OpOverloadPacket):
                patch.setattr(kind, "__call__", spy_on(kind.__call__))
        yield


class Check:
    """The plugin. A worker's records reach the main process in its reports."""

    def __init__(self):
        self.options = {option for op in OPERATORS.values() for option in options_of(op)}
        self.missing = set(self.options)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        with recording(item.module.__name__):
            result = yield
        item.user_properties.append(("options", sorted(recorded)))
        return result

    def pytest_runtest_logreport(self, report):
        if report.passed:
            self.missing.difference_update(dict(report.user_properties).get("options", ()))

    def pytest_sessionfinish(self, session):
        is_worker = hasattr(session.config, "workerinput")
        if len(self.missing) > MOST_WITHOUT_EVIDENCE and not is_worker:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        too_many = len(self.missing) > MOST_WITHOUT_EVIDENCE
        count = f"{len(self.missing)} of {len(self.options)} options have no evidence"
        terminalreporter.section(f"{count}, and {MOST_WITHOUT_EVIDENCE} may", red=too_many)
        if too_many or terminalreporter.verbosity >= 0:
            terminalreporter.line("\n".join(sorted(self.missing)))
