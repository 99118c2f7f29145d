"""Runs code in a new interpreter, to isolate forks, signals and memory limits."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or /proc")
# The sanitizer reserves terabytes of address space, and quarantines freed memory.
needs_default_allocator = pytest.mark.skipif(
    "ASAN_OPTIONS" in os.environ, reason="measures or caps the memory of the process"
)


def run_isolated(code, **environment):
    """Return the stdout of `code`, which may import test helpers and must exit with status 0."""
    paths = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), str(Path(__file__).parents[1])]
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stderr}"
    return result.stdout.strip()
