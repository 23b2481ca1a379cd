"""Shows calls to the rules, and acts on what they find."""

from collections.abc import Mapping
from typing import Any


def judge(operator: str, arguments: Mapping[str, Any], computes: bool = False) -> None: ...
