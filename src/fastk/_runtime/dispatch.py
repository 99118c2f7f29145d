"""Loads the build of the kernels for the best CPU path, or for the one in FASTK_ISA.

Callers write `dispatch.core.Name` at each use, so that tests can swap one build for another.
"""

import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING

from fastk._cpu import get_supported_paths


def load_core(path: str) -> ModuleType:
    """Import the `_core` extension module that was compiled for the CPU path `path`."""
    if path not in get_supported_paths():
        raise ValueError(
            f"FASTK_ISA is {path!r}, but this CPU supports only {get_supported_paths()}."
        )
    return importlib.import_module(f"fastk._builds.{path}._core")


cpu_path = os.environ.get("FASTK_ISA", "").lower() or get_supported_paths()[-1]

if TYPE_CHECKING:
    from fastk import _core

    core = _core
else:
    core = load_core(cpu_path)
