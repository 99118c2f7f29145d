"""A progress bar for long calls."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

type ProgressCallback = Callable[[float], None]
"""Receives the fraction of the whole job that was completed since the previous call."""

_DISPLAY_DELAY = 2.0  # seconds before the bar appears when progress=None. Display only.


@contextmanager
def show_progress_bar(progress: bool | None, description: str) -> Iterator[ProgressCallback]:
    """Yield a function that advances a bar on standard error by a fraction of its length.

    `progress=True` shows the bar and False hides it. None shows it only in a terminal or a
    notebook, after `_DISPLAY_DELAY` seconds.
    """
    if progress not in (None, True, False):
        raise TypeError(f"progress must be True, False or None, got {progress!r}.")
    if not (_is_interactive() if progress is None else progress):
        yield ignore_progress
        return

    with tqdm(
        total=1.0,
        desc=description,
        delay=0.0 if progress else _DISPLAY_DELAY,
        leave=bool(progress),
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
    ) as bar:

        def report_progress(fraction: float) -> None:
            # Worker threads call this, and their rounded fractions may sum to slightly over 1.
            with bar.get_lock():
                bar.update(min(fraction, 1.0 - bar.n))

        yield report_progress


def ignore_progress(fraction: float) -> None:
    """Discard a progress report."""


def scale_progress(report_progress: ProgressCallback, step_fraction: float) -> ProgressCallback:
    """Return the callback for a step that is the fraction `step_fraction` of the job."""
    return lambda fraction: report_progress(step_fraction * fraction)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
