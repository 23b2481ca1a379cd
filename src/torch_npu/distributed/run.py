"""`torch_npu_run`: torchrun, which also takes the options of upstream's store for large jobs."""

import argparse
from collections.abc import Sequence

from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.errors import record

__all__ = ["parse_args"]


def parse_args(args: Sequence[str] | None) -> argparse.Namespace:
    parser = torchrun.get_args_parser()
    parser.add_argument(
        "--enable_tiered_parallel_tcpstore",
        default="false",
        help="Has no effect: every rank connects to PyTorch's TCPStore itself.",
    )
    return parser.parse_args(args)


def main(args: Sequence[str] | None = None) -> None:
    options = parse_args(args)
    if options.rdzv_backend == "parallel":  # upstream's faster twin of "static"
        options.rdzv_backend = "static"
    record(torchrun.run)(options)


if __name__ == "__main__":
    main()
