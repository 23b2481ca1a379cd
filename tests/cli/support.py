import json
import linecache
import textwrap
from pathlib import Path

from click.testing import CliRunner

from torch_npu.cli import cli

#: On a 910A, by kind. The script's first two lines define `x`.
REFUSED, DIFFERS, UNVERIFIED = "x.bfloat16()", "x.double()", "x.view([2] * 9).sin()"


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(textwrap.dedent(text).lstrip(" \n").encode())
    linecache.clearcache()


def script(*lines, name="train.py"):
    write(name, "\n".join(["import torch", "x = torch.ones(512).npu()", *lines, ""]))


def check(*arguments):
    return CliRunner().invoke(cli, ["check", *arguments], catch_exceptions=False)


def check_910a(*options):
    return check("--soc=910A", *options, "train.py")


def read_json(name):
    return json.loads(Path(name).read_text())
