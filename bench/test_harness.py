"""Check the benchmark's own rules. These tests time nothing."""

import operator
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import measurement
import numpy as np
import pytest
from matplotlib.colors import to_hex
from operation import summarize_centers
from report import LOSS_COLOR, WIN_COLOR, draw_chart
from results import group_records
from tables import build_means_table, build_speed_cells
from worker import WorkerPool


def make_record(library, role, seconds, inertia, workload="first"):
    return {
        **dict.fromkeys(["workload", "dataset"], workload),
        **dict.fromkeys(["library", "library_title"], library),
        **dict.fromkeys(["n_samples", "n_features", "k", "target"], 2),
        **{"suite": "main", "operation": "fit", "title": "fit", "dtype": "float64"},
        **{"role": role, "seconds": seconds, "summary": {"inertia": inertia}, "tolerance": 0.1},
    }


def test_fit_with_over_two_percent_more_inertia_is_a_loss():
    rows = group_records(
        [
            make_record("fastk", "fastk", 1, 101.9),
            make_record("peer", "peer", 9, 100),
            make_record("fastk", "fastk", 1, 102.1, "second"),
            make_record("peer", "peer", 9, 100, "second"),
        ]
    )
    win, loss = (build_speed_cells(row) for row in rows)
    assert (win["ratio"], win["target"]) == ("9.00x", "2x")
    assert (loss["ratio"], loss["target"]) == ("0.979x (loss: inertia)", "2x MISSED")

    (means,) = build_means_table(rows)
    assert (means["losses"], means["worst"], means["geometric mean"]) == (1, "0.979x", "2.97x")

    bars = draw_chart(rows, {"CPU": "any", "threads": 2}).axes[0].patches
    assert [to_hex(bar.get_facecolor()) for bar in bars] == [WIN_COLOR, LOSS_COLOR]


def test_baseline_is_a_column_and_not_a_peer():
    records = [("fastk", "fastk", 1), ("abc1234", "baseline", 2), ("peer", "peer", 9)]
    (row,) = group_records([make_record(*record, inertia=1) for record in records])
    cells = build_speed_cells(row)
    assert (cells["fastest peer"], cells["ratio"], cells["other peers, ms"]) == (
        "peer",
        "9.00x",
        "",
    )
    assert (cells["abc1234, ms"], cells["ratio to abc1234"]) == ("2,000", "2.00x")


def test_inertia_uses_sample_weight():
    X, weights = np.array([[0.0], [3.0]]), np.array([5.0, 2.0])
    inputs = SimpleNamespace(X_float=X, n_samples=2, sample_weight=weights)
    assert summarize_centers(inputs, np.array([[1.0]])) == {"inertia": pytest.approx(13)}


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="needs a virtual environment")
def test_worker_persists_after_an_exception_and_restarts_after_a_crash():
    environment = Path(sys.prefix)
    pool = WorkerPool(environment.parent)
    try:
        process_id = pool.call_function(environment.name, os.getpid)
        assert process_id != os.getpid()
        assert pool.call_function(environment.name, os.write, 1, b"output") == 6
        with pytest.raises(ChildProcessError, match="ZeroDivisionError"):
            pool.call_function(environment.name, operator.truediv, 1, 0)
        assert pool.call_function(environment.name, os.getpid) == process_id
        with pytest.raises(EOFError):
            pool.call_function(environment.name, os._exit, 3)
        assert pool.call_function(environment.name, os.getpid) != process_id
    finally:
        pool.close()


@pytest.mark.parametrize(("long_round_seconds", "expected_calls"), [(0, 1), (3600, 2)])
def test_only_a_short_round_is_repeated_after_an_import(
    monkeypatch, long_round_seconds, expected_calls
):
    monkeypatch.setattr(measurement, "LONG_ROUND_SECONDS", long_round_seconds)
    calls = []

    def run_round():
        calls.append(None)
        monkeypatch.setitem(sys.modules, "imported_in_round", sys)

    measurement.time_rounds(run_round, timeout=0)
    assert len(calls) == expected_calls
