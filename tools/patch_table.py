"""Prints docs/patches.md from the declarations in torch_npu/_patches."""

import itertools
import sys

from torch_npu._patches import PATCHES

HEADER = """\
# Patches

<!-- Made by `python tools/patch_table.py > docs/patches.md`. -->

Most of npu reaches PyTorch through its extension points. This page lists every change that
`torch_npu` makes where there is none. A patch applies once its module is imported, by anyone, and
none applies while the device is off. `torch_npu.contrib.transfer_to_npu` changes more, but only in
a program that imports it.
"""


def page() -> str:
    lines = [HEADER]
    patches = sorted(PATCHES, key=lambda patch: patch.declaration.__module__)
    for module, group in itertools.groupby(patches, lambda patch: patch.declaration.__module__):
        subject = str(sys.modules[module].__doc__).splitlines()[0].rstrip(".")
        lines += [f"## {subject}\n", "| Target | What changes, and why |", "|---|---|"]
        for patch in group:
            reason = " ".join(str(patch.declaration.__doc__).split())
            lines.append(f"| `{patch.target.replace(':', '.')}` | {reason} |")
        lines.append("")
    return "\n".join(lines).rstrip()


if __name__ == "__main__":
    print(page())
