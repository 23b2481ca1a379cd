"""`torch.npu`: the device's runtime, laid out like `torch.cuda`."""

from torch_npu.npu.devices import *  # noqa: F403
from torch_npu.npu.devices import _is_in_bad_fork as _is_in_bad_fork
from torch_npu.npu.devices import _lazy_call as _lazy_call
from torch_npu.npu.memory import *  # noqa: F403
from torch_npu.npu.npu_config import *  # noqa: F403
from torch_npu.npu.random import *  # noqa: F403
