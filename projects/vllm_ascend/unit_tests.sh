#!/bin/sh
# Runs vllm-ascend's own unit tests, from its source archive, in the current folder.
set -eu

release=vllm_ascend-0.35.0rc1
# Its setup.py asks npu-smi for the chip.
[ -f $release.tar.gz ] || torch-npu run pip download -q --no-deps --no-build-isolation \
  --no-binary vllm-ascend vllm-ascend==0.35.0rc1
tar xzf $release.tar.gz $release/tests
cd $release
torch-npu run -m pytest -q --continue-on-collection-errors --tb=line \
  tests/ut/compilation tests/ut/quantization tests/ut/ops "$@"
