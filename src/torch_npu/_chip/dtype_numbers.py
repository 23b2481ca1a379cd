"""Where a schema says `int`, a dtype arrives as a number: c10::ScalarType's, or upstream's own."""

import torch

from torch_npu._chip import dtypes

# PyTorch keeps its numbers fixed, because saved models hold them.
NAMES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32",
    7: "float64", 11: "bool", 12: "qint8", 13: "quint8", 14: "qint32", 15: "bfloat16",
    16: "quint4x2", 23: "float8_e5m2", 24: "float8_e4m3fn", 29: "uint64", 40: "int4",
    44: "float8_e8m0fnu", 45: "float4_e2m1fn_x2",
    **{getattr(dtypes, name): name for name in dtypes.__all__},
}  # fmt: skip

INT8 = tuple(number for number, name in NAMES.items() if name == "int8")
FLOATS: dict[int, torch.dtype] = {
    number: getattr(torch, name)
    for number, name in NAMES.items()
    if name in ("float16", "bfloat16", "float32")
}
