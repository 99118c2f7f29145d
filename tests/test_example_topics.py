import re
import runpy
from pathlib import Path


def test_topic_purity_exceeds_70_percent(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "topics.py"))
    rows = re.findall(r"(\d+) of +(\d+) from (\S+)", capsys.readouterr().out)
    majority_counts, sizes, packages = zip(*rows, strict=True)
    assert len(rows) == 8
    assert len(set(packages)) >= 4
    assert sum(map(int, majority_counts)) > 0.7 * sum(map(int, sizes))
