import os
import subprocess
import sys


def test_two_ranks_that_each_see_one_npu(tmp_path):
    command = [sys.executable, "-m", "tests.cuda_host.rank", tmp_path / "rendezvous"]
    ranks = [
        subprocess.Popen(
            command, env={**os.environ, "RANK": rank, "ASCEND_RT_VISIBLE_DEVICES": rank}
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
