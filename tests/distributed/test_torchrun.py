"""The example, as a job of two nodes: two torchrun agents that meet on loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "sharded_llama.py"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_nodes_train_like_one_process():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    del environment["ASCEND_RT_VISIBLE_DEVICES"]
    agents = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", EXAMPLE],
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    try:
        outputs = [agent.communicate(timeout=600)[0] for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()
    assert [agent.returncode for agent in agents] == [0, 0]

    rows = re.findall(r"on 2 npus (\S+), on one (\S+)", outputs[0])
    together, alone = (list(map(float, column)) for column in zip(*rows, strict=True))
    assert len(alone) == 5 and alone[-1] < alone[0] - 0.5
    assert together == pytest.approx(alone, abs=1e-3)
