"""A stand-in for triton-ascend: stock Triton's interpreter, taught its dialect, and a compiler."""

import sys

import triton
from triton.language.extra import libdevice as portable_libdevice

from torch_npu._stand_ins import refusing
from torch_npu._stand_ins.triton import arithmetic, cann, dialect, driver, launch


def install() -> None:
    for part in (arithmetic, dialect, driver, launch):
        part.install()
    triton.language.extra.cann = cann
    for module in (cann, cann.extension, cann.libdevice):
        sys.modules[module.__name__.replace(__name__, "triton.language.extra")] = module
    # These are empty until a compiler fills them in, so the interpreter would get None from them.
    for name in dir(portable_libdevice):
        if not name.startswith("_"):
            function = getattr(cann.libdevice, name, refusing(f"libdevice.{name}"))
            setattr(portable_libdevice, name, function)
