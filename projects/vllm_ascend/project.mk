.PHONY: project-vllm-ascend project-vllm-ascend-tests
projects: project-vllm-ascend

VLLM := $(CURDIR)/.venv-vllm-ascend
VLLM_CASES ?= eager graph moe serve
# Without these, vllm reports its usage and probes an outside address to learn its own.
IN_VLLM := cd $(VLLM) && export PATH="$(VLLM)/bin:$$PATH" VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 \
  VLLM_HOST_IP=127.0.0.1 HCCL_IF_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo &&

project-vllm-ascend: $(VLLM)/.installed
	$(IN_VLLM) for case in $(VLLM_CASES); do \
	  torch-npu run $(CURDIR)/projects/vllm_ascend/generate.py $$case || exit; done

# Not part of `projects`, since some of these need Huawei's own extensions.
project-vllm-ascend-tests: $(VLLM)/.installed
	$(IN_VLLM) $(CURDIR)/projects/vllm_ascend/unit_tests.sh

$(VLLM)/.installed: projects/vllm_ascend/install.sh projects/vllm_ascend/requirements.txt
	$(PYTHON) -m venv $(VLLM)
	$(VLLM)/bin/pip install -q torch==2.13.0 -e .
	$(IN_VLLM) $(CURDIR)/$<
	touch $@
