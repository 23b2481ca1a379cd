"""The product of queries and keys."""

from torch_npu.contrib.function._matmul_transpose import MatmulApply

matmul_transpose = MatmulApply.apply
