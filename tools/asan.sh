#!/bin/sh
# Runs tests with the core and the kernels built under AddressSanitizer. Needs g++.
#
#     tools/asan.sh [pytest arguments]     (by default, tests/device and tests/kernels)
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- tests/device tests/kernels

export TORCH_NPU_CXXFLAGS="-fsanitize=address -fno-omit-frame-pointer -O1 -g1"
"${PYTHON:-python}" -c "import _torch_npu_entry; _torch_npu_entry.main()" build

# Python itself is not instrumented, so the runtime must be preloaded, and libstdc++ with it or
# the first C++ exception aborts. Python and PyTorch leak at exit on purpose.
library() { "${CXX:-g++}" -print-file-name="$1"; }
LD_PRELOAD="$(library libasan.so) $(library libstdc++.so)" \
    ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1" \
    exec "${PYTHON:-python}" -m pytest -q --capture=sys "$@"
