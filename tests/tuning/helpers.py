import torch
import torch.nn.functional as F

from torch_npu._runtime.observers import set_observer
from torch_npu._tuning.dump import read_dump


def dumped_calls(folder, program):
    """The tunable calls that `program` makes."""
    torch.npu.set_aoe(folder)
    program()
    set_observer("aoe", None)
    return [call for path in sorted(folder.iterdir()) if (call := read_dump(path))]


def convolve(channels=4, dtype=torch.float32, **options):
    x = torch.linspace(-1, 1, channels * 36).reshape(1, channels, 6, 6).to("npu", dtype)
    return F.conv2d(x, x.new_full((2, channels, 3, 3), 0.25), **options)


def operators_run_by(program):
    with torch.autograd.profiler.profile() as profile:
        program()
    return {event.name for event in profile.function_events}
