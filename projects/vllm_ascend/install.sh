#!/bin/sh
# Installs vllm and vllm-ascend into the active environment, which has torch and this package.
set -eu

# Their own requirements name torch-npu, CANN's libraries and CUDA's, so pip must not follow them.
pip install -q --no-deps --only-binary :all: -r "$(dirname "$0")/requirements.txt"
# vllm's wheel is for CUDA. Its source, built for no device, is Python alone.
VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=0.35.0 \
  pip install -q --no-deps --no-build-isolation --no-binary vllm vllm==0.35.0

# The CANN licence is only for use with Huawei's processors, so the files that are under it go.
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
grep -rlIZ 'CANN Open Software License' "$packages/vllm_ascend" | xargs -0r rm

# PyPI's torchvision is for CUDA too. Beside a CPU build of torch it imports only without the files
# that describe its compiled operators, which vllm does not call.
if ! python -c 'import torchvision' 2>/dev/null; then
  for part in meta autograd; do : > "$packages/torchvision/_${part}_registrations.py"; done
fi
