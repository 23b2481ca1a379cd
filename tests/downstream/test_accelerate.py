"""`accelerate launch`, which finds the npus by itself."""

import os
import subprocess
import sys

import pytest
import torch

from tests.downstream import accelerate_script


def losses_on_the_cpu():
    model, optimizer, loader = accelerate_script.problem(accelerate_script.BATCH)
    for inputs, targets in [*loader, *loader]:
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def test_two_ranks_train_like_one_process_and_resume(tmp_path):
    launch = [sys.executable, "-m", "accelerate.commands.launch"]
    launch += ["--main_process_ip=127.0.0.1", "--main_process_port=0"]
    environment = {
        **os.environ,
        "ASCEND_RT_VISIBLE_DEVICES": "0,1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HOME": str(tmp_path),  # away from the developer's own accelerate configuration
    }
    command = [*launch, accelerate_script.__file__, tmp_path]
    subprocess.run(command, env=environment, check=True, timeout=600)

    expected = list(losses_on_the_cpu())
    for rank in range(2):
        seen = torch.load(tmp_path / f"{rank}.pt")
        assert seen["setup"] == (f"npu:{rank}", "MULTI_NPU")
        assert seen["backend"] == "hccl"
        assert seen["losses"] == pytest.approx(expected, rel=1e-4)
        assert seen["resumed"] == seen["losses"][len(expected) // 2 :]
