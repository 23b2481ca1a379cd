.PHONY: project-deepspeed
projects: project-deepspeed

DEEPSPEED := $(CURDIR)/.venv-deepspeed
IN_DEEPSPEED := cd $(DEEPSPEED) && PATH="$(DEEPSPEED)/bin:$$PATH" GLOO_SOCKET_IFNAME=lo torch-npu run

project-deepspeed: $(DEEPSPEED)/.installed
	$(IN_DEEPSPEED) torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29511 \
	  $(CURDIR)/projects/deepspeed/zero.py checkpoints

# DeepSpeed's setup.py looks for the accelerator, and so for CANN.
$(DEEPSPEED)/.installed:
	$(PYTHON) -m venv $(DEEPSPEED)
	$(DEEPSPEED)/bin/pip install -q torch==2.13.0 transformers==5.27.1 wheel -e .
	$(IN_DEEPSPEED) pip install -q --no-build-isolation deepspeed==0.20.3
	touch $@
