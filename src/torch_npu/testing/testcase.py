"""A `unittest.TestCase` whose assertions understand tensors on any device."""

import functools
import os
import random
import unittest
from collections.abc import Iterator
from typing import Any

import torch

from torch_npu.testing._compare import beyond_absolute, beyond_relative, differences
from torch_npu.testing.common_utils import set_npu_device

__all__ = ["TestCase", "run_tests"]


def run_tests() -> None:
    unittest.main()


class TestCase(unittest.TestCase):
    """Assertions take tensors, arrays, numbers, and sequences and mappings of them."""

    precision = 1e-5
    exact_dtype = False
    npu_device: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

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
        in absolute and in relative terms.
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
        """Require every value to be within `prec`. Equal infinities and NaNs always match."""
        if isinstance(prec, str):
            prec, message = None, prec
        self._fail_on(self._absolute_differences(x, y, prec, exact_dtype), message or msg)

    def assertAlmostEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: str | None = None,
        delta: float | None = None,
        allow_inf: bool | None = None,
    ) -> None:
        self.assertEqual(x, y, delta if places is None else 10.0**-places, msg)

    def assertNotEqual(
        self, x: Any, y: Any, prec: float | str | None = None, message: str | None = ""
    ) -> None:
        if isinstance(prec, str):
            message, prec = prec, None
        if next(self._absolute_differences(x, y, prec, False), None) is None:
            self.fail(message or f"{x!r} == {y!r}")

    def _absolute_differences(
        self, x: Any, y: Any, tolerance: float | None, exact_dtype: bool | None
    ) -> Iterator[str]:
        compare = functools.partial(
            beyond_absolute,
            tolerance=self.precision if tolerance is None else tolerance,
            exact_dtype=self.exact_dtype if exact_dtype is None else exact_dtype,
        )
        return differences(x, y, compare)

    def _fail_on(self, found: Iterator[str], message: str | None) -> None:
        for difference in found:
            self.fail(f"{difference} : {message}" if message else difference)
