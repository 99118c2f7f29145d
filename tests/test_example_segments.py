import runpy
from pathlib import Path

from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score


def test_example_names_three_stable_cultivars(capsys, tmp_path, monkeypatch, render_figures):
    monkeypatch.chdir(tmp_path)
    variables = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "segments.py"))
    assert len(set(variables["names"])) == 3
    assert adjusted_rand_score(load_wine().target, variables["segments"]) > 0.85
    output = capsys.readouterr().out
    assert "3 stable" in " ".join(output.split())
    assert "high proline" in output
    assert (tmp_path / "segments.png").stat().st_size > 0
