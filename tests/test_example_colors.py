import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image


def test_output_image_has_16_colors_and_reported_rms_error(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["colors.py", str(tmp_path / "out.png")])
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "colors.py"))
    with Image.open(tmp_path / "out.png") as image:
        assert len(image.getcolors()) == 16
        residuals = np.asarray(image, float) - load_sample_image("china.jpg")
    reported_error = float(re.search(r"RMS error ([\d.]+)", capsys.readouterr().out)[1])
    assert np.sqrt(np.mean(residuals**2)) == pytest.approx(reported_error, abs=0.1)
    assert reported_error < 12
