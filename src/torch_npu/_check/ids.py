"""Rule ids as people type them."""

import difflib
import re
from collections.abc import Iterable

from torch_npu._check.errors import CheckError
from torch_npu._chip.verdicts import all_rules

_SUGGESTIONS = 5
_LONGEST_COMPARED = 200


def ids_in(text: str) -> list[str]:
    """From a list with commas or spaces, in any letter case."""
    return re.findall(r"[^,\s]+", text.lower())


def known_ids(ids: Iterable[str], origin: str) -> frozenset[str]:
    """`origin` says where the user wrote them."""
    typed = frozenset(ids)
    if unknown := sorted(id for id in typed if id not in all_rules()):
        raise CheckError(f"{origin}: {no_such_rule(unknown[0])}")
    return typed


def no_such_rule(text: str) -> str:
    slug, ids = text[:_LONGEST_COMPARED].lower().replace("_", "-"), all_rules()
    close = difflib.get_close_matches(slug, ids, _SUGGESTIONS, cutoff=0.7)
    longer = sorted((id for id in ids if slug in id), key=len)
    near = list(dict.fromkeys(close + longer))[:_SUGGESTIONS]
    return f"there is no rule {text!r}." + (f" Did you mean {', '.join(near)}?" if near else "")
