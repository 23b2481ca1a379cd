#!/bin/sh
# Checks the CUDA backing on a machine with an NVIDIA GPU: the tests, upstream's acceptance files,
# and each speed target. Needs this package, requirements-dev.txt and liger-kernel.
#
#     tools/gpu.sh FOLDER     (FOLDER holds upstream's test_*.py files)
set -u
if [ $# -ne 1 ] || ! ls "$1"/test_*.py >/dev/null 2>&1; then
    echo "usage: $0 FOLDER, where FOLDER holds upstream's test_*.py files" >&2
    exit 2
fi
folder=$(cd "$1" && pwd)
cd "$(dirname "$0")/.." || exit 2
python=${PYTHON:-python}
export TORCH_NPU_BACKING=cuda
"$python" -c "import torch_npu, liger_kernel" || exit 2

# The files write beside themselves, so they run from a copy.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp "$folder"/test_*.py "$copy"

# A skipped test makes the last line "OK (skipped=1)", which does not pass.
upstream_file() (
    cd "$copy" || exit
    case $1 in
        test_aoe.py) export TORCH_NPU_SOC=Ascend910A ;; # it skips itself on other chips
        *) export TORCH_NPU_SOC=Ascend910B3 ;;
    esac
    "$python" "$1" 2>&1 | tee output
    grep -qx OK output
)

summary="" status=0
step() {
    name=$1
    shift
    if "$@"; then verdict=passed; else verdict=FAILED status=1; fi
    summary="$summary$verdict  $name
"
}
step "the project's tests" "$python" -m pytest -q
for file in "$copy"/test_*.py; do
    step "${file##*/}" upstream_file "${file##*/}"
done
step "speed targets" "$python" -m benchmarks.gpu
printf '\n%s' "$summary"
exit $status
