import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest


@pytest.mark.parametrize(("scenario", "ids"), [("with_a_gpu_each", "01"), ("on_one_gpu", "11")])
def test_two_ranks_that_each_see_one_npu(scenario, ids, tmp_path):
    def start(rank):
        command = [sys.executable, "-m", "tests.cuda_host.rank", scenario, tmp_path / "rendezvous"]
        own = {"RANK": str(rank), "ASCEND_RT_VISIBLE_DEVICES": ids[rank]}
        return subprocess.Popen(command, env={**os.environ, **own, "GLOO_SOCKET_IFNAME": "lo"})

    ranks = [start(0), start(1)]
    with ThreadPoolExecutor() as pool:
        try:
            for ended in as_completed([pool.submit(rank.wait) for rank in ranks]):
                assert ended.result() == 0
        finally:  # a rank would wait for one that has failed
            for rank in ranks:
                rank.kill()
