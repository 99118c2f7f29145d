import re
import runpy
from pathlib import Path


def test_example_prints_expected_k_for_each_method(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "iris.py"))
    rows = re.findall(r"^([^\d\n]+?) +(\d) +[\d.]+ ms +2 +\d+ ms$", capsys.readouterr().out, re.M)
    assert dict(rows) == {
        "Elbow": "2",
        "Gap statistic, largest rise": "2",
        "Gap statistic, Tibshirani's rule": "5",
        "Silhouette": "2",
        "Canopy": "2",
    }
