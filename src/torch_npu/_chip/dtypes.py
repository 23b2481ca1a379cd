"""Upstream's dtype constants, which also name the formats that PyTorch has no dtype for.

Each is 256 plus the format's number in CANN. An operator's `int` dtype argument takes one of these
or a `torch.dtype`.
"""

float32 = 256
float16 = 257
int8 = 258
int32 = 259
uint8 = 260
int16 = 262
uint16 = 263
uint32 = 264
int64 = 265
uint64 = 266
float64 = 267
bool = 268
string = 269
complex64 = 272
complex128 = 273
bfloat16 = 283
int4 = 285
uint1 = 286
complex32 = 289
hifloat8 = 290
float8_e5m2 = 291
float8_e4m3fn = 292
float8_e8m0fnu = 293
float6_e3m2 = 294
float6_e2m3 = 295
float4_e2m1fn_x2 = 296
float4_e1m2fn_x2 = 297

__all__ = [
    "bfloat16", "bool", "complex32", "complex64", "complex128", "float4_e1m2fn_x2",
    "float4_e2m1fn_x2", "float6_e2m3", "float6_e3m2", "float8_e4m3fn", "float8_e5m2",
    "float8_e8m0fnu", "float16", "float32", "float64", "hifloat8", "int4", "int8", "int16", "int32",
    "int64", "string", "uint1", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip
