import runpy
from pathlib import Path

import pandas as pd


def test_example_writes_one_label_per_topic(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "embeddings.py"))
    example["run_example"](tmp_path, "1GB", n_files=5, rows_per_file=130)
    labels = pd.read_parquet(tmp_path / "labels")
    assert sorted(labels["id"]) == list(range(650))
    pairs = set(zip(labels["id"] % 20, labels["label"], strict=True))
    assert len(pairs) == labels["label"].nunique() == 20
