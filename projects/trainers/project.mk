.PHONY: project-trainers
projects: project-trainers

TRAINERS := $(CURDIR)/.venv-trainers

project-trainers: $(TRAINERS)/.installed
	for trainer in trl ms-swift verl; do \
	  GLOO_SOCKET_IFNAME=lo $(TRAINERS)/bin/torch-npu run projects/trainers/sft.py $$trainer || exit; done

$(TRAINERS)/.installed: projects/trainers/requirements.txt
	$(PYTHON) -m venv $(TRAINERS)
	$(TRAINERS)/bin/pip install -q torch==2.13.0 -e . -r $<
	touch $@
