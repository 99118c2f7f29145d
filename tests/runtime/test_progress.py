import sys

import pytest

from fastk._runtime import progress
from fastk._runtime.progress import scale_progress, show_progress_bar


def run_progress_bar(setting):
    with show_progress_bar(setting, "counting") as report_progress:
        for _ in range(9):
            report_progress(1 / 9)


def test_progress_true_reaches_100_percent(capsys):
    run_progress_bar(True)
    assert "counting: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("setting", [False, None])
def test_no_output_without_tty(setting, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_DISPLAY_DELAY", 0.0)
    run_progress_bar(setting)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("delay_seconds", "is_shown"), [(0.0, True), (1000.0, False)])
def test_tty_shows_bar_after_delay(delay_seconds, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_DISPLAY_DELAY", delay_seconds)
    run_progress_bar(None)
    assert ("counting" in capsys.readouterr().err) == is_shown


def test_scale_progress_multiplies_fraction():
    fractions = []
    scale_progress(fractions.append, 0.25)(0.5)
    assert fractions == [0.125]


def test_invalid_progress_setting_raises():
    with pytest.raises(TypeError, match="progress"):
        run_progress_bar("yes")
