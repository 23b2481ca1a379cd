"""Prints each rule's examples as JSON, for a machine with a chip, where this package is absent."""

import json
from typing import Any

from torch_npu._chip.examples import PRELUDE
from torch_npu._chip.verdicts import all_rules


def examples() -> dict[str, dict[str, Any]]:
    return {
        rule.id: {"kind": rule.kind, "chips": list(rule.chips)}
        | {name: PRELUDE + code for name, code in rule.example._asdict().items()}
        for rule in all_rules().values()
    }


if __name__ == "__main__":
    print(json.dumps(examples(), indent=1))
