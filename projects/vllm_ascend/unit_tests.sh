#!/bin/sh
# Runs vllm-ascend's own unit tests, from its source archive, in the current folder.
set -eu

release=vllm_ascend-0.35.0rc1
# Its setup.py asks npu-smi for the chip.
[ -f $release.tar.gz ] || torch-npu run pip download -q --no-deps --no-build-isolation \
  --no-binary vllm-ascend vllm-ascend==0.35.0rc1
tar xzf $release.tar.gz $release/tests
cd $release
# Many of them read the package's source, which they expect beside them.
ln -sfn "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/vllm_ascend" vllm_ascend
# The test that is left out is for a file that install.sh removes.
torch-npu run -m pytest -q --continue-on-collection-errors --tb=line \
  --ignore tests/ut/ops/test_packaged_attention.py \
  tests/ut/compilation tests/ut/quantization tests/ut/ops "$@"
