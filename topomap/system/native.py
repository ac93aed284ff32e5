"""Finds topomap's own native libraries and programs."""

import ctypes
import functools
from pathlib import Path

from topomap.base.errors import TopomapError

NATIVE_DIR = Path(__file__).resolve().parent.parent / "_native"


def native_path(name: str) -> Path:
    """The installed file `name`, such as "topomap-exec"."""
    path = NATIVE_DIR / name
    if not path.exists():
        raise TopomapError(
            "this part of topomap was not built",
            hint="install with `pip install .`, or run scripts/build-native to work inside a checkout",
            path=path,
        )
    return path


@functools.cache
def native_library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(native_path(name)), use_errno=True)
