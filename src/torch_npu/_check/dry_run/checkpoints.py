"""Keeps stand-ins out of files, earlier checkpoints whole, and large ones out of memory."""

import contextlib
import io
import os
import pickle
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_npu._check.dry_run import notes
from torch_npu._check.dry_run.patches import Patches
from torch_npu._runtime.native import core

Function = Callable[..., Any]

#: Written in a checkpoint's place, since programs go on to rename or measure the file.
PLACEHOLDER = b"Not a checkpoint: `torch-npu check --dry-run` had only stand-ins to save.\n"
_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".distcp", ".pkl", ".npy", ".npz")
#: These say which files make up a checkpoint.
_INDEXES = (".index.json", ".metadata")
_ZIP_MAGIC = b"PK\x03\x04"
_open, _remove = io.open, os.remove


def protect(patches: Patches, noted: notes.Notes) -> None:
    files = _Files(noted)
    patches.callback(files.remove_placeholders)
    wrappers: dict[str, Callable[..., Any]] = {
        "torch:save torch.serialization:save": files.torch_save,
        "torch:load torch.serialization:load": _torch_load,
        "torch.jit:save": files.torch_jit_save,
        "torch.jit._script:RecursiveScriptModule.save": files.torch_jit_save,
        "safetensors.torch:save_file": files.safetensors_save_file,
        "safetensors.torch:save": files.safetensors_save,
        "torch.distributed.checkpoint.state_dict_saver:_save_state_dict": files.distributed_save,
        "builtins:open io:open": files.open,
        "os:replace os:rename": files.rename,
        "os:remove os:unlink": files.remove,
        "shutil:rmtree": files.remove_tree,
    }
    for targets, wrapper in wrappers.items():
        for target in targets.split():
            patches.wrap(target, wrapper, with_aliases=target.startswith("safetensors"))


class _Files:
    def __init__(self, noted: notes.Notes) -> None:
        self._notes = noted
        self._start = time.time()
        self._written: set[str] = set()
        self._placeholders: set[str] = set()

    def torch_save(self, save: Function, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        sizes = _stand_in_sizes(obj, kwargs.get("pickle_module", pickle))
        # Ranks send each other their losses as pickles.
        if not sizes or (isinstance(f, io.BytesIO) and max(sizes) <= torch.float64.itemsize):
            save(obj, f, *args, **kwargs)
        else:
            self._leave_placeholder(f)

    def torch_jit_save(self, save: Function, m: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if _stand_in_sizes([*m.parameters(), *m.buffers()]):
            self._leave_placeholder(f)
        else:
            save(m, f, *args, **kwargs)

    def safetensors_save_file(
        self, save: Function, tensors: Any, filename: Any, *args: Any, **kwargs: Any
    ) -> None:
        if _stand_in_sizes(tensors):
            self._leave_placeholder(filename)
        else:
            save(tensors, filename, *args, **kwargs)

    def safetensors_save(self, save: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not _stand_in_sizes(tensors):
            return save(tensors, *args, **kwargs)
        self._notes.add(notes.NOT_SAVED)
        return PLACEHOLDER

    def distributed_save(self, save: Function, *args: Any, **kwargs: Any) -> Any:
        """Even with real values, the other ranks' shards would be missing."""
        from torch.distributed.checkpoint import Metadata

        self._notes.add(notes.NOT_SAVED)
        return Metadata({})

    def open(self, original: Function, file: Any, mode: str = "r", *args: Any, **kw: Any) -> Any:
        if "w" in mode and self._keeps(file):
            file = os.devnull
        elif "w" in mode and _is_path(file):
            self._written.add(os.path.abspath(os.fsdecode(file)))
        return original(file, mode, *args, **kw)

    def rename(self, original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        if self._keeps(src):  # a program that rotates its checkpoints
            return
        if self._keeps(dst) or (_is_placeholder(src) and os.path.isfile(dst) and self._old(dst)):
            _remove(src)
            return
        original(src, dst, **kwargs)
        old, new = (os.path.abspath(os.fsdecode(path)) for path in (src, dst))
        self._placeholders |= {new + p[len(old) :] for p in self._placeholders if p.startswith(old)}

    def remove(self, original: Function, path: Any, **kwargs: Any) -> None:
        if kwargs.get("dir_fd") is not None or not self._keeps(path):
            original(path, **kwargs)

    def remove_tree(self, original: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        if not any(map(self._keeps, Path(os.fsdecode(path)).rglob("*"))):
            original(path, *args, **kwargs)

    def remove_placeholders(self) -> None:
        for path in filter(_is_placeholder, self._placeholders):
            _remove(path)

    def _leave_placeholder(self, file: Any) -> None:
        self._notes.add(notes.NOT_SAVED)
        if _is_path(file):
            with contextlib.suppress(FileExistsError), _open(file, "xb") as opened:
                opened.write(PLACEHOLDER)
        else:
            file.write(PLACEHOLDER)
            file = getattr(file, "name", None)
        if _is_path(file):
            self._placeholders.add(os.path.abspath(os.fsdecode(file)))

    def _old(self, path: Any) -> bool:
        is_ours = os.path.abspath(os.fsdecode(path)) in self._written
        return not is_ours and os.path.getmtime(path) < self._start and not _is_placeholder(path)

    def _keeps(self, path: Any) -> bool:
        """Whether it is a checkpoint from before the run. If so, the report says that it stays."""
        if not (_is_path(path) and os.path.isfile(path) and self._old(path)):
            return False
        named_so = os.fsdecode(path).lower().endswith(_SUFFIXES + _INDEXES)
        if kept := named_so or _starts_with(path, _ZIP_MAGIC):
            self._notes.add(notes.KEPT)
        return kept


def _torch_load(load: Function, f: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_placeholder(f):
        raise RuntimeError(f"{f} cannot be loaded: a dry run saves no checkpoint of stand-ins")
    if _is_path(f) and zipfile.is_zipfile(f) and _starts_with(f, _ZIP_MAGIC):
        kwargs["mmap"] = True  # and nobody will read the large tensors' pages
    return load(f, *args, **kwargs)


def _stand_in_sizes(saved: Any, pickle_module: Any = pickle) -> list[int]:
    """The bytes of each stand-in that pickling would reach."""
    sizes: list[int] = []

    class Finder(pickle_module.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            if isinstance(value, torch.TypedStorage):
                value = value._untyped_storage
            if isinstance(value, torch.UntypedStorage):
                value = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
            elif not (isinstance(value, Tensor) and type(value) is Tensor):
                return None  # a subclass pickles as the plain tensors inside it
            if core().is_stand_in(value):
                sizes.append(value.untyped_storage().nbytes())
            return 0

    with _open(os.devnull, "wb") as nowhere:
        Finder(nowhere).dump(saved)
    return sizes


def _is_path(file: Any) -> bool:
    return isinstance(file, str | bytes | os.PathLike)


def _is_placeholder(file: Any) -> bool:
    return _is_path(file) and os.path.isfile(file) and _starts_with(file, PLACEHOLDER)


def _starts_with(path: Any, start: bytes) -> bool:
    with contextlib.suppress(OSError), _open(path, "rb") as opened:
        return opened.read(len(start)) == start
    return False
