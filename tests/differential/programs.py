"""The list of programs. Each returns what it computed, and none mentions npu."""

import functools
import inspect
import os

from tests.differential import library_programs, torch_programs

#: Adds Inductor, and every architecture of transformers that can be made tiny.
FULL = os.environ.get("DIFFERENTIAL", "").strip().lower() == "full"
SLOW = {"inductor"}


def all_programs():
    found = {
        name: function
        for module in (torch_programs, library_programs)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }
    programs = {name: function for name, function in found.items() if FULL or name not in SLOW}
    for kind in library_programs.ALL_ARCHITECTURES if FULL else library_programs.ARCHITECTURES:
        group = "transformers" if kind in library_programs.ARCHITECTURES else "sweep"
        programs[f"{group}-{kind}"] = functools.partial(library_programs._architecture, kind)
    return programs
