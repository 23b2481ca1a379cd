"""Saving a checkpoint while training goes on."""

import io
import os
import pickle
import threading
from typing import IO, Any

import torch
from torch import load

__all__ = ["load", "save_async"]


def save_async(
    obj: object,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
    model: torch.nn.Module | None = None,
) -> None:
    """`torch.save` to the host's memory, from where a thread writes it before the program ends.

    The values are taken before this returns, so `model` needs no hooks that hold back its updates.
    """
    if not _use_new_zipfile_serialization:
        raise RuntimeError("save_async writes only the zip format. Use torch.save for the old one.")
    contents = io.BytesIO()
    torch.save(obj, contents, pickle_module, pickle_protocol, True, _disable_byteorder_record)
    # Opened here, so that the caller hears of a bad path.
    file = open(f, "wb") if isinstance(f, str | os.PathLike) else f  # noqa: SIM115

    def write() -> None:
        file.write(contents.getbuffer())
        file.flush() if file is f else file.close()

    threading.Thread(target=write, name="save_async", daemon=False).start()
