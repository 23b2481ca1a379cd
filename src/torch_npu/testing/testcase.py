"""A `unittest.TestCase` whose assertions understand tensors on any device."""

import contextlib
import functools
import os
import random
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_npu.testing._compare import beyond_absolute, beyond_relative, differences
from torch_npu.testing.common_utils import set_npu_device

__all__ = ["TestCase", "run_tests"]


def run_tests() -> None:
    unittest.main()


@contextlib.contextmanager
def _recorded_warnings() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


class TestCase(unittest.TestCase):
    """Assertions take tensors, arrays, numbers, and sequences and mappings of them."""

    precision = 1e-5
    exact_dtype = False
    maxDiff = None
    npu_device: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)  # create_common_tensor draws from it

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Require equal shapes and dtypes, and values within `prec` (`prec16` for half types).

        It fails when the share of values beyond the tolerance exceeds the tolerance itself, both
        in absolute and in relative terms. In bfloat16 every value must be close.
        """
        compare = functools.partial(
            beyond_relative, tolerance=prec, half_tolerance=prec16, convert=auto_trans_dtype
        )
        self._fail_on(differences(x, y, compare), message)

    def assertEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        message: str | None = "",
        allow_inf: bool | None = False,
        exact_dtype: bool | None = None,
        msg: str | None = None,
    ) -> None:
        """Require every value to be within `prec`. NaNs match; infinities need `allow_inf`."""
        if isinstance(prec, str):
            prec, message = None, prec
        self._fail_on(
            self._absolute_differences(x, y, prec, exact_dtype, allow_inf), message or msg
        )

    def assertAlmostEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: str | None = None,
        delta: float | None = None,
        allow_inf: bool | None = None,
    ) -> None:
        self.assertEqual(x, y, delta if places is None else 10.0**-places, msg, allow_inf)

    def assertNotEqual(
        self, x: Any, y: Any, prec: float | str | None = None, message: str | None = ""
    ) -> None:
        if isinstance(prec, str):
            message, prec = prec, None
        if next(self._absolute_differences(x, y, prec, False, True), None) is None:
            self.fail(message or f"{x!r} == {y!r}")

    def assertTensorsSlowEqual(
        self, x: Tensor, y: Tensor, prec: float | None = None, message: str = ""
    ) -> None:
        self.assertEqual(x, y, prec, message, exact_dtype=True)

    def assertObjectIn(self, obj: Any, iterable: Iterable[Any]) -> None:
        self.assertTrue(any(item is obj for item in iterable), f"{obj!r} is not among the items")

    def assertExpectedInline(self, actual: str, expect: str) -> None:
        self.assertMultiLineEqual(expect, actual)

    def assertWarns(self, call_fn: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Require `call_fn()` to warn. Given a warning class, it is unittest's `assertWarns`."""
        if isinstance(call_fn, type | tuple):
            return super().assertWarns(call_fn, *args, **kwargs)
        with _recorded_warnings() as caught:
            call_fn()
        return self.assertTrue(caught, *args, **kwargs)

    def assertNotWarn(self, call_fn: Callable[[], Any], msg: str = "") -> None:
        with _recorded_warnings() as caught:
            call_fn()
        self._fail_on((f"warned: {warning.message}" for warning in caught), msg)

    @contextlib.contextmanager
    def maybeWarnsRegex(self, category: type[Warning], regex: str = "") -> Iterator[None]:
        """Let the block give this warning, or none, and fail on any other."""
        with _recorded_warnings() as caught:
            warnings.filterwarnings("ignore", regex, category)
            yield
        self._fail_on((f"warned: {warning.message}" for warning in caught), None)

    def genSparseTensor(
        self, size: Any, sparse_dim: int, nnz: int, is_uncoalesced: bool, device: str = "cpu"
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A random COO tensor with up to `nnz` places filled, and its indices and values."""
        indices = torch.stack(
            [torch.randint(max(n, nnz == 0), (nnz,), device=device) for n in size[:sparse_dim]]
        ).repeat(1, 2 if is_uncoalesced else 1)
        values = torch.randn(indices.size(1), *size[sparse_dim:], device=device)
        sparse = torch.sparse_coo_tensor(indices, values, size, check_invariants=True)
        sparse = sparse if is_uncoalesced else sparse.coalesce()
        return sparse, sparse._indices().clone(), sparse._values().clone()

    def safeCoalesce(self, t: Tensor) -> Tensor:
        """`t.coalesce()`, checked against the CPU's."""
        coalesced, expected = t.coalesce(), t.cpu().coalesce()
        self.assertEqual(coalesced.indices(), expected.indices())
        self.assertEqual(coalesced.values(), expected.values())
        return coalesced

    def safeToDense(self, t: Tensor) -> Tensor:
        return self.safeCoalesce(t).to_dense()

    def _absolute_differences(
        self,
        x: Any,
        y: Any,
        tolerance: float | None,
        exact_dtype: bool | None,
        allow_inf: bool | None,
    ) -> Iterator[str]:
        compare = functools.partial(
            beyond_absolute,
            tolerance=self.precision if tolerance is None else tolerance,
            exact_dtype=self.exact_dtype if exact_dtype is None else exact_dtype,
            allow_inf=bool(allow_inf),
        )
        return differences(x, y, compare)

    def _fail_on(self, found: Iterator[str], message: str | None) -> None:
        for difference in found:
            self.fail(f"{difference} : {message}" if message else difference)
